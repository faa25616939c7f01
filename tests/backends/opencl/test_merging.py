"""A GPU's kernels that do the work of several, and the choice of them."""

import math
from dataclasses import replace

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler import choices
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.selftest import checks
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.layers import (
    Activation,
    Concat,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    InstanceNormalization,
    Reshape,
    Softmax,
    Transpose,
)
from tests.support.cases import Cases
from tests.support.faults import plant_where
from tests.support.fused_cases import (
    APART,
    FUSIONS,
    MERGING,
    merging_by,
    normalizations,
    patches,
    siblings,
)
from tests.support.kernel_cases import SAME
from tests.support.machine import device_for
from tests.support.onnx_models import OnnxModel, assert_agrees, parsed
from tests.support.schedules import ADRENO, EVERY_FEATURE, results_with, run_with
from tests.support.sweeps import ResizableNetwork, sweep

MALI = Target.of("GpuAcc", BUILT_IN["mali-g610"], "fp16")


def always_merge(monkeypatch):
    choose = Target.choose
    monkeypatch.setattr(choices, "_HOPELESS", math.inf)
    monkeypatch.setattr(
        Target, "choose", lambda self, *a, **k: choose(replace(self, chooser=MERGING), *a, **k)
    )


def launches_apart(t):
    target = Target.of("GpuAcc", device_for("GpuAcc").profile, getattr(t, "precision", "fp32"))
    return len(Plan.of(t.net, replace(target, chooser=APART)).kernels)


@pytest.mark.parametrize("dtype", ["float32", "halved"])
@pytest.mark.parametrize("path", FUSIONS)
def test_each_fusion_agrees_and_saves_its_launches(path, dtype):
    cases, saved = FUSIONS[path]
    t = cases(dtype)
    assert len(run_with(t, "GpuAcc", merging_by(path))) == launches_apart(t) - saved


@pytest.mark.parametrize(
    ("dtype", "claims"), [("uint8", {}), ("int8", EVERY_FEATURE), ("float32", ADRENO)]
)
def test_patches_take_bytes_dots_and_images(dtype, claims):
    kernels = run_with(patches(dtype, few=True), "GpuAcc", MERGING, **claims)
    assert sum("gemm_depthwise" in kernel.fast_paths for kernel in kernels) == 2


@pytest.mark.parametrize(
    "path", ["gemm_depthwise", "depthwise_gemm", "computed_input", "small_gemms"]
)
def test_what_a_merged_kernel_hands_on_is_rounded_as_memory_would(path):
    """A result may still round the other way, where its sums have another order."""
    t = FUSIONS[path][0]("halved")
    (_, merged), (_, apart) = (
        results_with(t, "GpuAcc", way, float16=False) for way in (merging_by(path), APART)
    )
    differences = np.concatenate([np.ravel(a != b) for a, b in zip(merged, apart, strict=True)])
    assert differences.mean() < 0.05


def test_nan_and_infinity_reach_only_their_windows():
    t = patches(few=True)
    t.feeds["x0"][0, 0, 0, 1], t.feeds["x0"][1, 3, 6, 2] = np.nan, np.inf
    run_with(t, "GpuAcc", MERGING)


def test_a_tensor_with_another_reader_stays_in_memory():
    t = Cases()
    x = t.add(Convolution2d(), t.input((1, 4, 4, 8)), t.constant((16, 1, 1, 8)))
    y = t.add(DepthwiseConvolution2d(padding=SAME), x, t.constant((1, 3, 3, 16)))
    t.case(ElementwiseBinary("add"), x, y)
    assert len(Plan.of(t.net, replace(MALI, chooser=MERGING)).kernels) == 2


def test_a_fusion_that_is_estimated_to_lose_is_not_the_default():
    """Many filters would each compute the depthwise layer again, and large GEMVs fill a GPU."""
    t = Cases()
    x = t.add(
        DepthwiseConvolution2d(padding=SAME), t.input((1, 56, 56, 64)), t.constant((1, 3, 3, 64))
    )
    t.case(Convolution2d(), x, t.constant((256, 1, 1, 64)))
    x = t.add(FullyConnected(), t.input((1, 1024)), t.constant((1024, 1024)))
    t.case(FullyConnected(), x, t.constant((1024, 1024)))
    assert len(Plan.of(t.net, MALI).kernels) == 4


@pytest.mark.parametrize(
    "name", ["mali-g52", "adreno-730", "intel-iris-xe", "rtx-3050-laptop", None]
)
def test_the_self_test_takes_every_fusion(name):
    offers = checks.offered("GpuAcc", BUILT_IN[name] if name else device_for("GpuAcc").profile)
    for path in FUSIONS:
        (offer,) = offers[path].values()
        chooser = checks._Like(offer.schedule)
        Plan.of(offer.case.network, replace(offer.target, chooser=chooser))
        assert any(chooser.found.values()), path


def test_a_fusion_that_fails_its_self_test_is_left_out():
    t = patches(few=True)
    target = replace(MALI, allows=lambda path: path != "gemm_depthwise")
    assert [len(Plan.of(t.net, each).kernels) for each in (MALI, target)] == [2, 4]


def test_merged_kernels_serve_every_size(monkeypatch):
    m = OnnxModel()
    x = m.fed(np.zeros((1, 3, 1, 1), np.float32), shape=("batch", 3, "height", "width"))
    x = m.node("Relu", m.node("Conv", x, m.weights(8, 3, 3, 3), pads=[1] * 4))
    x = m.node("Conv", m.node("Conv", x, m.weights(12, 8, 1, 1)), m.weights(12, 1, 3, 3), group=12)
    x = m.node("MaxPool", x, kernel_shape=[1, 1])
    x = m.node("Conv", x, m.weights(12, 1, 3, 3), pads=[1] * 4, group=12)
    m.case("Conv", x, m.weights(4, 12, 1, 1))
    random, shapes = np.random.default_rng(0), [(2, 3, 9, 11), (3, 3, 12, 10), (2, 3, 41, 8)]
    shapes += [(1, 3, 3, 3), (2, 3, 3, 37), (0, 3, 9, 9), (3, 3, 20, 35)]
    always_merge(monkeypatch)
    runs = ({next(iter(m.feeds)): random.random(shape, np.float32)} for shape in shapes)
    assert assert_agrees(m.content(), "GpuAcc", *runs).launches == 4


def test_merged_kernels_serve_sizes_that_are_computed(monkeypatch):
    """Such a size stays a symbol at 0 and 1, and its schedules are chosen for another size."""
    always_merge(monkeypatch)
    t = Cases()
    x = t.add(Transpose((0, 2, 3, 1)), t.input((2, 3, 9, 11)))
    x = t.add(Convolution2d(padding=SAME), x, t.constant((8, 3, 3, 3)))
    x = t.add(Convolution2d(), x, t.constant((12, 1, 1, 8)))
    x = t.case(DepthwiseConvolution2d(padding=SAME), x, t.constant((1, 3, 3, 12)))
    x = t.add(DepthwiseConvolution2d(padding=SAME), x, t.constant((1, 3, 3, 12)))
    x = t.case(Convolution2d(), x, t.constant((8, 1, 1, 12)))
    t.case(InstanceNormalization(), x)
    paths, plan = set(), Plan.of

    def spy(network, target):
        made = plan(network, target)
        paths.update(path for kernel in made.kernels for path in kernel.fast_paths)
        return made

    monkeypatch.setattr(Plan, "of", spy)
    compared = sweep(ResizableNetwork(t.net), t.feeds, "GpuAcc", "computed")
    assert compared.keys() == {"near", "far", "one", "zero"}
    assert paths >= {"computed_input", "gemm_depthwise", "depthwise_gemm"}


def test_dynamic_quantization_takes_three_launches():
    content = parsed("""(float[300, 64] x) => (float[300, 8] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        levels = Cast<to = 1>(q)  shift = Cast<to = 1>(zero)  centred = Sub(levels, shift)
        real = Mul(centred, scale)  start = Constant<value = int64[2] {0, 0}>()
        stop = Constant<value = int64[2] {300, 8}>()  y = Slice(real, start, stop)
    }""")
    random = np.random.default_rng(0)
    run = {"x": random.standard_normal((300, 64), np.float32)}
    assert assert_agrees(content, "GpuAcc", run).launches == 3


def test_a_number_that_its_readers_compute_may_be_concatenated_twice():
    t = Cases()
    number = t.add(Activation("tanh"), t.input((1,)))
    for length, function in ((3, "abs"), (5, "square")):
        row = t.add(Softmax(), t.input((length,)))
        t.case(Concat(0), t.add(Activation(function), number), row)
        t.case(Concat(1), t.add(Reshape((1, 1)), number), t.add(Softmax(), t.input((1, length))))
    t.check("GpuAcc")


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_compare_checks_the_moments_that_a_gemm_stores(monkeypatch, is_spoiled):
    always_merge(monkeypatch)
    if is_spoiled:
        has_moments = lambda kernel: "stored_moments" in kernel.fast_paths  # noqa: E731
        plant_where(monkeypatch, has_moments, lambda text: text.replace("total +=", "total -="))
    t = normalizations()
    report = gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc"))
    blamed = [row for row in report.layers if not row.ok]
    assert len(blamed) == 2 * is_spoiled
    assert all(any(name.startswith("faulty") for name in row.kernels) for row in blamed)


@pytest.mark.parametrize("is_only_merged", [False, True])
def test_compare_finds_the_layer_at_fault_within_a_merged_kernel(monkeypatch, is_only_merged):
    t = Cases()
    x = t.add(Convolution2d(), t.input((1, 5, 7, 8)), t.constant((4, 1, 1, 8)), name="first")
    t.net.output("y", t.add(DepthwiseConvolution2d(), x, t.constant((1, 3, 3, 4)), name="second"))
    wanted = {"first", "second"} if is_only_merged else {"first"}
    spoil = lambda source: source.replace("sum0_0 = 0", "sum0_0 = 9")  # noqa: E731
    plant_where(monkeypatch, lambda kernel: wanted <= set(kernel.origins), spoil)
    report = gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc"))
    assert set(report.culprit.layers) == wanted


def test_compare_has_a_row_for_each_joined_convolution():
    t = siblings()
    report = gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc"))
    kernels = [row.kernels for row in report.layers if row.kind == "Convolution2d"]
    names = {row.name for row in report.layers if row.kind == "Convolution2d"}
    assert (report.ok, len(names), len(set(kernels))) == (True, 4, 2)
