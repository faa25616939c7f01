"""Every template on Oclgrind, a simulator that reports races and out-of-bounds access."""

from pathlib import Path

import numpy as np
import pytest

from gpuacc import InputError, Quantization
from gpuacc.backends.opencl.compiler.codegen import templates, writer
from gpuacc.backends.opencl.compiler.families import ordering
from gpuacc.backends.opencl.compiler.families.gemm import winograd
from gpuacc.backends.opencl.compiler.families.gemm.gpu import (
    BlockReadingTiles,
    MatrixTiles,
    StagedTiles,
    SubGroupTiles,
    WaveTiles,
)
from gpuacc.layers import (
    Activation,
    Attention,
    BatchMatMul,
    Concat,
    Convolution2d,
    CumSum,
    DepthwiseConvolution2d,
    FullyConnected,
    Gather,
    Gru,
    LayerNormalization,
    Pad,
    Pooling2d,
    Reduce,
    Resize,
    ScatterNd,
    Softmax,
    TopK,
    Transpose,
)
from tests.backends.opencl.test_parts import split_and_joined
from tests.layers.test_suppression_kernels import COUNT, NMS, assert_agrees, crowd
from tests.support.cases import I8, U8, Cases
from tests.support.fused_cases import FUSIONS, merging_by, patches
from tests.support.kernel_cases import (
    attention_case,
    block_case,
    expansions,
    recurrent_case,
    reductions,
    summaries,
    wild_regions,
)
from tests.support.machine import OPENCL_BACKENDS, ROOT, missing, python
from tests.support.schedules import (
    ADRENO,
    EVERY_FEATURE,
    MATRIX_GPUS,
    HalvedCases,
    image_claims,
    preferring,
    run_with,
)

SAME = ((1, 1), (1, 1))


def attentions(t):
    attention_case(t, Attention(first_position=1, window=3), (1, 1, 2, 7, 9, 6, 5), bias=(7, 9))
    for new in (1, 2):
        x = t.input((1, 1, new, 4))
        caches = [t.case(Concat(2), t.input((1, 1, 129 if new == 1 else 3, 4)), x) for _ in "kv"]
        t.case(Attention(), t.input((1, 2, new, 4)), *caches)
    return t


def every_template():
    """Small and awkward: the simulator is slow, and tails are where kernels overrun."""
    t = Cases()
    for dtype, qparams in (("float32", None), ("uint8", U8)):
        x = t.input((1, 5, 3, 6), dtype, qparams)
        t.weighted(Convolution2d, x, (10, 3, 3, 3), groups=2, padding=SAME)
        t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 6), padding=SAME, stride=(2, 1))
        t.weighted(FullyConnected, t.input((1, 72), dtype, qparams), (5, 72))
        t.case(Pooling2d("average", (3, 3), padding=SAME), x)
        t.case(Reduce("mean", (1, 2)), x)
        t.case(Softmax(), t.input((3, 70), dtype, qparams))
        t.case(Resize("bilinear", (3, 4), coordinates="half_pixel"), x)
        t.case(TopK(3), x)
        t.case(
            ScatterNd(),
            x,
            t.fed(np.int32([[0, 4], [0, -1], [-1, 0]])),
            t.input((3, 3, 6), dtype, qparams),
        )
        t.case(Gather(1), x, t.fed(np.int32([-5, 4, 0])))
        t.case(BatchMatMul(transpose_a=True, output=qparams), x, x)
        t.case(Concat(3), x, t.add(Pad(((0, 0), (0, 0), (0, 0), (1, 2))), x))
    t.case(Softmax(), t.input((2, 9), "int16", Quantization(0.001)))
    t.weighted(Convolution2d, t.input((1, 2, 13, 3)), (5, 3, 3, 3), padding=SAME)
    t.weighted(Convolution2d, t.input((1, 2, 13, 3), "int8", I8), (5, 2, 3, 3), per_channel=True)
    wild_regions(t)
    recurrent_case(t, Gru(masked=True), steps=2, batch=3, units=5)
    t.case(CumSum(1), t.input((2, 3, 5)))
    t.case(LayerNormalization(), t.input((3, 70)))
    attentions(t)
    for rows in (1, 3):
        block_case(t, rows, 5, 2, zeros=True)
    return t


def fast_paths():
    """(cases, backend, a test for the schedules to prefer, what the device is to claim)."""

    def small(dtype, qparams=None, cases=Cases):
        t = cases()
        x = t.input((1, 2, 3, 72 if qparams else 24), dtype, qparams)
        t.weighted(Convolution2d, x, (5, 1, 2, x.shape[3]), padding=((0, 0), (1, 0)))
        return t

    for kind in (StagedTiles, SubGroupTiles):
        for t in (small("float32"), small("uint8", U8)):
            yield t, "GpuAcc", lambda s, kind=kind: type(s) is kind, EVERY_FEATURE
    yield (
        small("float32", cases=HalvedCases),
        "GpuAcc",
        lambda s: type(s) is MatrixTiles,
        EVERY_FEATURE,
    )
    for claims in MATRIX_GPUS.values():
        x = (t := HalvedCases()).input((1, 2, 3, 16))
        t.weighted(Convolution2d, x, (5, 1, 2, 16), padding=((0, 0), (1, 0)))
        t.weighted(FullyConnected, Cases.input(t, (3, 48), "uint8", U8), (5, 48))
        yield t, "GpuAcc", lambda s: type(s) is WaveTiles, claims
    blocks = MATRIX_GPUS["dpas16"] | {"float16": True}
    yield small("float32"), "GpuAcc", lambda s: type(s) is BlockReadingTiles, blocks
    yield small("float32"), "GpuAcc", bool, ADRENO
    for dtype, qparams in (("float32", None), ("uint8", U8)):
        x = (t := Cases()).input((1, 2, 3, 16), dtype, qparams)
        for size in (1, 2):
            t.weighted(Convolution2d, x, (5, size, size, 16), padding=((size - 1, 0),) * 2)
        t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 16), padding=SAME)
        yield t, "GpuAcc", lambda s: hasattr(s, "view"), image_claims(1)
    block_case(t := Cases(), 3, 5, 2)
    for axes in (2, 3):
        yield t, "GpuAcc", lambda s, axes=axes: len(s.work_group) == axes, EVERY_FEATURE
    block_case(t, 1, 5, 2)
    for path in ("staged_blocks", "block_matrix_dots"):
        yield t, "GpuAcc", lambda s, path=path: path in s.fast_paths, EVERY_FEATURE
    yield attentions(Cases()), "GpuAcc", lambda s: getattr(s, "stages", False), {}
    yield attentions(Cases()), "GpuAcc", lambda s: "shared_keys" in s.fast_paths, {}
    yield reductions(), "GpuAcc", bool, EVERY_FEATURE
    for backend in OPENCL_BACKENDS:
        yield summaries(), backend, bool, {}
    t = Cases()
    for shape in ((3, 350), (33, 35)):
        t.case(Transpose((1, 0)), t.input(shape))
    t.case(Concat(1), t.input((2, 3)), t.input((2, 37)))
    t.case(Activation("sigmoid"), t.input((21,), "int8", I8))
    yield t, "CpuAcc", bool, {"vector_width": 16}
    for dtype, qparams in (("float32", None), ("uint8", U8)):
        yield expansions(dtype, qparams, few=True), "CpuAcc", bool, {}


def check_every_template():
    rendered = set()

    def spy(name, **names):
        rendered.add(name)
        return templates.render_template(name, **names)

    writer.render_template = spy
    for backend in OPENCL_BACKENDS:
        t = every_template()
        model = t.check(backend)
        # The kernels after a failed check still run, and must stay within their buffers.
        indices = {n: x for n, x in t.feeds.items() if x.dtype == np.int32 and len(x) == 3}
        wild = {n: np.where(x < 0, np.int32(-7), 2**31 - 1) for n, x in indices.items()}
        with pytest.raises(InputError, match="is out of range"):
            model.run(t.feeds | wild)
    for t, backend, wanted, claims in fast_paths():
        run_with(t, backend, preferring(wanted), **claims)
    for path, (cases, _) in FUSIONS.items():
        run_with(
            patches("halved", few=True) if cases is patches else cases(), "GpuAcc", merging_by(path)
        )
    for t in (split_and_joined(), patches("uint8", few=True)):
        run_with(t, "GpuAcc", merging_by("gemm_depthwise"))
    ordering._LEAST_CHUNK, ordering._LARGEST_HEAP = 4, 2
    t = Cases()
    for k in (2, 5):
        t.case(TopK(k), t.input((2, 37)))
    t.check("GpuAcc")
    winograd._FEWEST_CHANNELS_ON_CPU = winograd._FEWEST_CHANNELS_ON_GPU = winograd._FEWEST_TILES = 1
    winograd._wins_on_gpu = lambda *_: True
    for backend in OPENCL_BACKENDS:
        t = Cases()
        t.weighted(Convolution2d, t.input((1, 7, 7, 19)), (3, 3, 3, 19), padding=SAME)
        t.check(backend)
        assert_agrees(NMS(limit=9, overlap=0.25), backend, *crowd(2, 1, COUNT))
    t = Cases()
    t.weighted(Convolution2d, t.input((1, 3, 7, 6), "uint8", U8), (3, 3, 3, 6), padding=SAME)
    run_with(t, "CpuAcc", vector_width=8, cpu_features=())
    print(*rendered)


@pytest.fixture
def oclgrind(tmp_path):
    library = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"), None)
    if library is None:
        missing("Oclgrind is not installed")
    (tmp_path / "oclgrind.icd").write_text(f"{library}\n")
    return {
        "OCL_ICD_VENDORS": str(tmp_path),
        "GPUACC_DEVICE": "oclgrind",
        "GPUACC_CACHE_DIR": str(tmp_path),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_WGSIZE": "64",
    }


def test_oclgrind_reports_nothing(oclgrind):
    done = python("-c", f"import {__name__} as test; test.check_every_template()", **oclgrind)
    assert (done.returncode, done.stderr) == (0, "")
    kernels = (p for p in (ROOT / "templates").rglob("*.mako") if "k.signature" in p.read_text())
    names = {f"{path.parent.name}/{path.name.removesuffix('.cl.mako')}" for path in kernels}
    assert set(done.stdout.split()) == names
