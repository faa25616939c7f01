"""A dynamic model is compiled once for all sizes, and faster variants come while runs go on."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.devices import DeviceType
from gpuacc.devices.cache import private_folder
from gpuacc.module.format import Generality, constants_of
from gpuacc.runtime import background, demand, model_file
from gpuacc.runtime.compiler import Compiler
from tests.support.machine import OPENCL_BACKENDS, exhaustive, gpu_profile, load
from tests.support.node_cases import REFUSED_CASES, node_cases
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs, parsed
from tests.support.variants import (
    general_variant,
    serves,
    with_constant_operands,
    with_one_axis_resized,
)

CACHING = """(float[b, 2, t, 8] x, float[b, 2, p, 8] past, float[r, 8] rows)
    => (float[b, 2, t, 8] y, float[b, 2, ?, 8] present, int64[2, ?] marks, float[?, 8] sums) {
    present = Concat<axis = 2>(past, x)
    keys = Transpose<perm = [0, 1, 3, 2]>(present)
    scores = MatMul(x, keys)  weights = Softmax(scores)  y = MatMul(weights, present)
    zero = Constant<value_float = 0.0>()  one = Constant<value_ints = [1]>()
    columns = ReduceSum(rows, one)  above = Greater(columns, zero)  marks = NonZero(above)
    doubled = Add(rows, rows)  sums = Concat<axis = 0>(doubled, rows)
}"""


def cached_feeds(batch, tokens, past, rows, sign=1):
    random = np.random.default_rng(0)
    x, cache = (random.standard_normal((batch, 2, n, 8), np.float32) for n in (tokens, past))
    return {"x": x, "past": cache, "rows": sign * random.random((rows, 8), np.float32)}


def assert_right(model, content, feeds):
    for actual, expected in zip(
        model.run(feeds).values(), onnx_runtime_outputs(content, feeds), strict=True
    ):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def compiled(monkeypatch):
    networks, variant = [], Compiler.variant
    monkeypatch.setattr(Compiler, "variant", lambda *a: networks.append(a[1]) or variant(*a))
    return networks


@pytest.mark.parametrize(
    ("backend", "first"), [*zip(OPENCL_BACKENDS, [(1, 1, 0, 1, -1), (3, 9, 9, 9, 1)], strict=True)]
)
def test_one_variant_serves_every_size(backend, first, compiled):
    model = load(content := parsed(CACHING), backend)
    for sizes in [
        first,
        (1, 1, 0, 1),
        (1, 1, 1, 4, -1),
        (2, 5, 0, 33),
        (4, 40, 70, 2),
        (1, 1, 9, 1),
    ]:
        assert_right(model, content, cached_feeds(*sizes))
    assert model.run(cached_feeds(0, 2, 3, 1))["y"].shape == (0, 2, 2, 8)
    assert len(compiled) == 1


def test_a_first_run_may_be_empty_where_a_layer_s_parts_may_not(backend):
    model = load(
        content := parsed(
            "(float[1, c, 2, 2] x) => (float[1, c, 2, 2] y) { y = LRN<size = 3>(x) }"
        ),
        backend,
    )
    assert model.run(np.ones((1, 0, 2, 2), "f"))["y"].shape == (1, 0, 2, 2)
    assert_right(model, content, {"x": np.ones((1, 5, 2, 2), "f")})


RESIZES = """(float[2, n] x, uint8[1, h, w, 3] picture)
    => (float[2, ?] few, float[2, ?] cubic, float[2, ?] smooth, uint8[1, ?, ?, 3] near) {
    small = Constant<value_floats = [1.0, 0.0033333334]>()
    odd = Constant<value_floats = [1.0, 0.7]>()
    both = Constant<value_floats = [1.0, 1.3, 2.5, 1.0]>()
    few = Resize<mode = "linear">(x, , small)
    cubic = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, , odd)
    smooth = Resize<mode = "linear", antialias = 1>(x, , odd)
    near = Resize(picture, , both)
}"""


def test_resizing_by_any_scale_is_compiled_once(backend, compiled):
    model, random = load(content := parsed(RESIZES), backend), np.random.default_rng(0)
    for n, h, w in [(900, 10, 7), (310, 1, 2), (1230, 31, 16)]:
        picture = random.integers(0, 256, (1, h, w, 3), np.uint8)
        x = np.sin(np.arange(2 * n, dtype="f") / 40).reshape(2, n)
        assert_right(model, content, {"x": x, "picture": picture})
    assert len(compiled) == 1


# Each of these has kernels or tables for every size of that axis, so an export cannot cover it.
SIZES_OF_THEIR_OWN = {
    "Attention": "the channels of a head",
    "DFT": "the length of the transform",
    "RotaryEmbedding": "the channels of a head",
    "Unique": "the size of a row that is compared",
    "ConstantOfShape": "the rank",
    "ConvTranspose": "an input for a given `output_shape`",
    "Resize": "an image whose aspect ratio is kept",
}


@pytest.mark.parametrize("kind", [DeviceType.GPU, exhaustive(DeviceType.CPU)])
def test_no_operator_compiles_for_each_size(kind):
    """A variant for one size must serve another."""
    name = "CpuAcc" if kind is DeviceType.CPU else "GpuAcc"
    backend = OpenClBackend(name, gpu_profile(type=kind, float64=True, vector_width=8))
    by_operator, pinned, tried = {}, set(), 0
    for title, case in node_cases().items():
        is_plain = len(case.model.graph.node) == 1 and case.model.graph.input
        if is_plain and title.removeprefix("test_") not in REFUSED_CASES:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    for operator, cases in by_operator.items():
        step = 2 if operator in ("Resize", "LpPool", "MaxPool") else 40
        for case in cases[(kind is DeviceType.GPU) * (len(cases) > 1) :: step]:
            arrays = case.data_sets[0][0]
            if not all(isinstance(x, np.ndarray | np.generic) and x.size for x in arrays):
                continue
            source, feeds = with_constant_operands(case.model, arrays)
            by_axis = {}
            for axis, _, resized in with_one_axis_resized(source, feeds, (40, 100)):
                by_axis.setdefault(axis, []).append(resized)
            for first, second in (pair for pair in by_axis.values() if len(pair) == 2):
                tried += 1
                if not serves(general_variant(source, first, backend), source, second):
                    pinned.add((operator, case.name))
    assert tried > 400
    assert {pair for pair in pinned if pair[0] not in SIZES_OF_THEIR_OWN} == set()
    assert all("_not_" in case for operator, case in pinned if operator == "Resize")


def two_layers():
    m, random = OnnxModel(), np.random.default_rng(0)
    x = m.fed(np.ones((1, 4, 128), np.float32), ("batch", "tokens", 128))
    m.case("MatMul", x, m.constant(random.standard_normal((128, 512)), np.float32))
    m.case("Softmax", x)
    m.case("Relu", x)
    return m.proto()


@pytest.fixture
def eager(monkeypatch, tmp_path):
    """Makes three runs seem as slow as compiling, and gives the test a module cache."""
    monkeypatch.setattr(model_file, "private_folder", lambda name: private_folder(name, tmp_path))
    add = demand.Demand.add
    monkeypatch.setattr(demand.Demand, "add", lambda d, call, v, _: add(d, call, v, 0.4 * cost(v)))
    monkeypatch.setattr(background, "can_afford_helper", lambda _: True)


def cost(variant):
    return max(variant.compile_seconds, demand.LEAST_SECONDS)


def run_at(model, content, tokens):
    x = np.random.default_rng(tokens).standard_normal((1, tokens, 128), np.float32)
    assert_right(model, content, dict.fromkeys(model.inputs, x))
    (variant,) = model._program.last.variants
    return variant.generality


@pytest.mark.parametrize("is_file", [True, False])
def test_faster_variants_come_from_another_process(tmp_path, eager, compiled, is_file):
    (path := tmp_path / "m.onnx").write_bytes(content := two_layers().SerializeToString())
    reports = []
    source = path if is_file else content
    model = load(source, "CpuAcc", progress=lambda *done: reports.append(done))
    assert run_at(model, content, 9) is Generality.GENERAL
    reports.clear()
    lengths, wanted = (
        ((10, 11, 12), Generality.BUCKET) if is_file else ((9, 9, 9), Generality.EXACT)
    )
    assert {run_at(model, content, n) for n in lengths} == {Generality.GENERAL}
    model._program.background.wait()
    assert run_at(model, content, 9) is wanted
    assert (len(compiled), reports) == (1, [])
    large = [c for c in constants_of(model._program.main) if c.nbytes > 2**16]
    assert len(large) == 2 and len(set(large)) == 1
    if is_file:
        assert run_at(load(path, "CpuAcc"), content, 30) is Generality.BUCKET


def test_a_replaced_file_gives_no_variant(tmp_path, eager):
    (path := tmp_path / "m.onnx").write_bytes(content := two_layers().SerializeToString())
    model = load(path, "CpuAcc")
    run_at(model, content, 9)
    other = two_layers()
    other.graph.node[-1].op_type = "Neg"
    (tmp_path / "new").write_bytes(other.SerializeToString())
    (tmp_path / "new").replace(path)
    for _ in range(3):
        run_at(model, content, 9)
    model._program.background.wait()
    assert model._program.background._process is not None
    assert run_at(model, content, 9) is Generality.GENERAL


def test_an_exit_does_not_wait_for_a_helper(tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx")
    script = """
        import sys, time
        import numpy as np
        import gpuacc
        from gpuacc.devices import helpers
        from gpuacc.runtime import background, demand

        helpers.helper_command = lambda _: [sys.executable, "-c", "import time; time.sleep(600)"]
        background.can_afford_helper = lambda _: True
        demand.Demand.wanted = lambda *_: demand.Generality.EXACT
        demand.LEAST_SECONDS = 0
        model = gpuacc.load(open(sys.argv[1], "rb").read(), backends=["CpuAcc"])
        while not model._program.background._process:
            model.run(np.ones((1, 9, 128), "f"))
        print(model._program.background._process.pid)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "m.onnx"]
    helper = int(subprocess.run(command, capture_output=True, timeout=300, check=True).stdout)
    if sys.platform == "linux":
        assert not Path(f"/proc/{helper}").exists()


def test_shapes_for_prepare_are_checked():
    model = load(two_layers().SerializeToString(), "CpuRef")
    with pytest.raises(gpuacc.InputError, match=r"shape \[1, 2, 3\]"):
        model.prepare([(1, 2, 3)])
