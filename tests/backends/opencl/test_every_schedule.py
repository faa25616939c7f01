"""All that the tuner can propose, against CpuRef. `make conformance` runs these."""

from dataclasses import replace
from itertools import product

import pytest

from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.families.gemm import gpu_ranking
from gpuacc.backends.opencl.compiler.families.gemm.cpu import CpuTiles
from gpuacc.backends.opencl.compiler.families.gemm.instructions import BYTE_DOTS
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.layers import BatchMatMul, Convolution2d, DepthwiseConvolution2d, Pooling2d
from tests.support.cases import Cases
from tests.support.fused_cases import APART, FUSIONS
from tests.support.kernel_cases import SAME, TYPES, expansions, gemms, reductions
from tests.support.machine import device_for
from tests.support.schedules import ADRENO, EVERY_FEATURE, run_every_candidate, run_with

pytestmark = pytest.mark.exhaustive
OPERANDS = {"float32": "floats", "uint8": "bytes", "halved": "halves"}


def grids():
    t = Cases()
    for dtype, qparams in TYPES.items():
        x = t.input((2, 7, 5, 19), dtype, qparams)
        t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 19), padding=SAME)
        t.case(Pooling2d("average", (3, 2), padding=SAME), x)
        t.case(BatchMatMul(transpose_b=True, output=qparams), x, x)
    t.weighted(Convolution2d, t.input((6, 16, 10, 67)), (70, 3, 3, 67), padding=SAME)
    t.weighted(Convolution2d, t.input((1, 7, 8, 139)), (65, 3, 3, 139), padding=SAME)
    return t


@pytest.mark.parametrize("cases", [grids, reductions])
def test_each_candidate_of_the_other_families(backend, cases):
    assert run_every_candidate(cases(), backend)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_candidate_of_a_pair(dtype):
    assert len(run_every_candidate(expansions(dtype, TYPES[dtype]), "CpuAcc")) > 8


@pytest.mark.parametrize("dtype", ["float32", "halved"])
@pytest.mark.parametrize("path", FUSIONS)
def test_each_candidate_of_a_merged_kernel(path, dtype):
    t, schedules = FUSIONS[path][0](dtype), set()
    for rank in range(9):

        def chooser(problem, candidates, rank=rank):
            own = [s for s in candidates if path in s.fast_paths]
            return own[rank % len(own)] if own else APART(problem, candidates)

        schedules.update(kernel.schedule for kernel in run_with(t, "GpuAcc", chooser))
    assert len(schedules) > 1


def vendors():
    """Sub-groups only where the device has them: PoCL is slow to compile their stand-in."""
    extensions = EVERY_FEATURE["extensions"][not device_for("GpuAcc").profile.sub_groups :]
    return EVERY_FEATURE | {"extensions": extensions}


@pytest.mark.parametrize("dtype", [*TYPES, "halved"])
@pytest.mark.parametrize("claims", [vendors, ADRENO.copy], ids=["vendors", "adreno"])
def test_each_candidate_of_a_product(claims, dtype):
    assert len(run_every_candidate(gemms(dtype), "GpuAcc", **claims())) >= 16


def run_each(schedules, dtype, backend, **claims):
    """Which of them a problem is offered depends on its sizes, so here each is forced."""
    for start in range(0, len(schedules), 16):
        batch, t = schedules[start : start + 16], gemms(dtype)
        layer = next(iter(t.net.outputs.values())).producer
        layer = layer.inputs[0].producer if dtype == "halved" else layer
        t.net.outputs.clear()
        for _ in batch:
            x = t.input(layer.inputs[0].shape, layer.inputs[0].info.dtype, TYPES.get(dtype))
            t.case(layer.layer, x, *layer.inputs[1:])
        turns = []

        @keeping_apart
        def chooser(problem, candidates, batch=batch, turns=turns):
            # At fp16 the network is lowered twice, first with no halves to multiply.
            if problem.get("operands") != OPERANDS[dtype]:
                return candidates[0]
            turns.append(problem)
            return batch[len(turns) - 1]

        assert {kernel.schedule for kernel in run_with(t, backend, chooser, **claims)} >= set(batch)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "halved"])
def test_every_gpu_tile_and_work_group(dtype):
    profile = replace(device_for("GpuAcc").profile, **vendors())
    p = Gemm(4096, 4096, 4096, 1, 1, 4, OPERANDS[dtype])
    usual = gpu_ranking._arithmetics(p, True, profile)[0]
    shapes = gpu_ranking._shapes(p, True, usual, profile)
    fitting = [s for s in shapes if profile.fits(s.work_group, s.local_bytes)]
    run_each(fitting, dtype, "GpuAcc", **vendors())


@pytest.mark.parametrize("dot", ["", *BYTE_DOTS])
def test_every_cpu_tile(dot):
    together, widths = 1, (4, 8, 16)
    if dot:
        together, features = BYTE_DOTS[dot].together, BYTE_DOTS[dot].features
        widths = [n for n in features if features[n] in device_for("CpuAcc").profile.cpu_features]
    if not widths:
        pytest.skip("the processor lacks the instruction")
    tiles = [
        CpuTiles(rows, vectors, width, (2, 2), together > 1 or rows % 2 == 0, together, dot=dot)
        for rows, vectors, width in product(range(1, 13), range(1, 9), widths)
        if (rows + 1) * vectors < 32
    ]
    run_each(tiles, "uint8" if dot else "float32", "CpuAcc")
