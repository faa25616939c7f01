import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.families.gemm import winograd
from gpuacc.backends.opencl.compiler.plan import LoweredGraph
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.devices.calibration import Calibration
from gpuacc.graph import Quantization, Tensor
from gpuacc.graph.symbols import Symbols
from gpuacc.layers import (
    Activation,
    Convolution2d,
    DepthwiseConvolution2d,
    FullyConnected,
    Transpose,
)
from gpuacc.layers.spatial import Window
from tests.support.cases import I8, U8, Cases, assert_close
from tests.support.machine import gpu_profile, load
from tests.support.schedules import has_cpu_kernels, run_with

SAME = ((1, 1), (1, 1))
TYPES = pytest.mark.parametrize(
    ("dtype", "qparams"),
    [("float32", None), ("uint8", U8), ("int8", I8)],
    ids=("float32", "uint8", "int8"),
)


@TYPES
def test_convolution_options(backend, dtype, qparams):
    t, each = Cases(), {"per_channel": dtype == "int8"}
    x = t.input((2, 9, 11, 12), dtype, qparams)
    t.weighted(Convolution2d, x, (21, 3, 3, 12), padding=SAME, clamp=(0, 6), **each)
    t.weighted(
        Convolution2d,
        x,
        (8, 2, 3, 12),
        stride=(2, 3),
        dilation=(3, 2),
        padding=((0, 2), (3, 1)),
        **each,
    )
    t.weighted(Convolution2d, x, (15, 3, 1, 4), groups=3, **each)
    t.weighted(
        Convolution2d, t.input((1, 5, 7, 6), dtype, qparams), (3, 5, 3, 3), layout="NCHW", **each
    )
    t.check(backend)


@TYPES
def test_depthwise_options(backend, dtype, qparams):
    t, each = Cases(), {"per_channel": dtype == "int8"}
    x = t.input((2, 9, 13, 19), dtype, qparams)
    t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 19), padding=SAME, clamp=(-1, 1), **each)
    t.weighted(
        DepthwiseConvolution2d,
        x,
        (1, 2, 3, 57),
        stride=(2, 2),
        dilation=(1, 2),
        padding=((0, 1), (4, 3)),
        **each,
    )
    t.weighted(
        Convolution2d,
        t.input((1, 4, 6, 6), dtype, qparams),
        (32, 1, 3, 3),
        groups=4,
        layout="NCHW",
        **each,
    )
    t.check(backend)


@TYPES
def test_fully_connected(backend, dtype, qparams):
    t = Cases()
    t.weighted(
        FullyConnected, t.input((1, 300), dtype, qparams), (37, 300), per_channel=dtype == "int8"
    )
    t.weighted(FullyConnected, t.input((2, 7, 5), dtype, qparams), (1, 5), clamp=(0, np.inf))
    t.check(backend)


@TYPES
def test_weights_given_at_run_time(backend, dtype, qparams):
    t = Cases()
    x = t.input((1, 5, 5, 6), dtype, qparams)
    t.weighted(
        Convolution2d, x, (10, 3, 3, 3), groups=2, as_inputs=True, per_channel=dtype == "int8"
    )
    t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 6), as_inputs=True)
    t.check(backend)


def test_float16_needs_no_extension(backend):
    t = Cases()
    x = t.input((1, 6, 6, 8), "float16")
    t.weighted(Convolution2d, x, (9, 3, 3, 8), padding=SAME)
    t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 8))
    t.check(backend)


@pytest.mark.large
def test_channel_tails(backend):
    t = Cases()
    x = t.input((1, 3, 231, 231))
    for stride, padding in (((1, 1), ((0, 0), (0, 0))), ((2, 2), SAME)):
        t.weighted(Convolution2d, x, (45, 3, 3, 3), stride=stride, padding=padding, layout="NCHW")
    t.check(backend)


def test_a_batch_equals_single_runs(backend):
    def network(images):
        t = Cases()
        weights = t.constant((7, 3, 3, 5))
        x = t.add(Transpose((0, 2, 3, 1)), t.fed(images))
        t.case(Activation("relu"), t.add(Convolution2d(padding=SAME), x, weights))
        return t.net

    images = np.random.default_rng(1).standard_normal((5, 5, 6, 7), np.float32)
    (together,) = load(network(images), backend).run(images).values()
    single = load(network(images[:1]), "CpuRef")
    assert_close(
        together, np.concatenate([y for x in images for y in single.run(x[None]).values()])
    )


@pytest.fixture
def _any_length(monkeypatch):
    monkeypatch.setattr(winograd, "_wins_on_gpu", lambda *_: True)


@pytest.mark.parametrize(
    ("gigabytes_per_second", "launch_microseconds", "is_used"),
    [(100, 10, True), (100, 500, False), (1, 10, False)],
)
def test_winograd_must_repay_its_launches_and_its_traffic(
    gigabytes_per_second, launch_microseconds, is_used
):
    t = Cases()
    t.weighted(Convolution2d, t.input((1, 56, 56, 64)), (64, 3, 3, 64))
    calibration = Calibration(500, gigabytes_per_second, launch_microseconds)
    target = Target(gpu_profile(compute_units=8, calibration=calibration), for_cpu=False)
    assert len(LoweredGraph(t.net, target).groups) == (5 if is_used else 1)


@pytest.mark.large
@pytest.mark.usefixtures("_any_length")
def test_winograd_agrees_also_on_nan_and_infinity(backend):
    t = Cases()
    x = t.input((6, 16, 10, 67))
    t.feeds["x0"][1, 5, 4, 3], t.feeds["x0"][1, 12, 0, 9] = np.nan, np.inf
    t.weighted(Convolution2d, x, (70, 3, 3, 67), padding=((1, 0), (1, 2)))
    assert t.check(backend).launches == (4 if backend == "CpuAcc" and has_cpu_kernels() else 5)


@pytest.mark.large
@pytest.mark.usefixtures("_any_length")
def test_winograd_keeps_each_error_small_against_its_own_window(backend):
    """The filters are dense, read few values, have a wide range, or cancel between channels."""
    random, shape = np.random.default_rng(0), (6, 16, 10, 67)
    weights = random.standard_normal((70, 3, 3, 67), np.float32)
    weights[16:32] *= random.random((16, 3, 3, 67)) < 0.005
    weights[32:48] *= 10 ** random.uniform(-6, 0, (16, 3, 3, 67))
    weights[48:, ..., 33:66], weights[48:, ..., 66] = -weights[48:, ..., :33], 0

    def model(filters, backend):
        t = Cases()
        t.net.output("y", t.add(layer, t.input(shape), t.net.constant(filters), bias))
        return load(t.net, backend)

    layer = Convolution2d(padding=((1, 0), (1, 2)))
    bias = Tensor.of(random.standard_normal(70, np.float32) * np.float32(1e-20))
    kernels, exact = model(weights, backend), model(weights, "CpuRef")
    sizes = model(abs(weights), "CpuRef")
    assert kernels.launches > 1
    values, is_lit = random.standard_normal(shape), random.random((*shape[:3], 1)) < 0.05
    for x in (
        np.broadcast_to(is_lit, shape),
        values * (random.random(shape) < 0.002),
        *(values * np.where(is_lit, 1, dim) for dim in (1e-2, 1e-4, 1e-6)),
    ):
        x = x.astype(np.float32)
        error = abs(kernels.run(x)["y"] - exact.run(x)["y"])
        assert (error <= 2e-4 * abs(sizes.run(abs(x))["y"] - bias.data)).all()


@pytest.mark.large
def test_winograd_holds_its_weights_once():
    t = Cases()
    t.weighted(Convolution2d, t.input((1, 7, 7, 150)), (160, 3, 3, 150), padding=SAME)
    model = t.check("CpuAcc")
    assert model.launches == (4 if has_cpu_kernels() else 1)
    assert model.device_bytes < 1.5 * 4 * 160 * 9 * 150


def exact_winograds(t):
    """How many of the cases take that way on a processor with AVX2 alone."""
    kernels = run_with(t, "CpuAcc", vector_width=8, cpu_features=())
    return sum(kernel.name.startswith("winograd_sums") for kernel in kernels)


@pytest.mark.large
def test_winograd_on_bytes_gives_the_references_bytes():
    t = Cases()
    t.weighted(Convolution2d, t.input((2, 7, 11, 34), "uint8", U8), (35, 3, 3, 34), padding=SAME)
    x = t.input((1, 9, 8, 70), "int8", I8)
    t.weighted(Convolution2d, x, (32, 3, 3, 70), per_channel=True, padding=((0, 1), (2, 0)))
    assert exact_winograds(t) == 2 * has_cpu_kernels()


@pytest.mark.large
def test_winograd_on_bytes_stops_where_a_sum_could_pass_26_bits():
    t = Cases()
    for channels in (114, 116):
        image = np.full((2, 8, 8, channels), 127, np.int8)
        image[1, ::2, ::2] = image[1, 1::2, 1::2] = -128
        x = t.input(image.shape, "int8", Quantization(1, -128))
        t.feeds[list(t.feeds)[-1]] = image
        weights = np.full((32, 3, 3, channels), 127, np.int8)
        weights[::2] *= -1
        layer = Convolution2d(padding=SAME, output=Quantization(3e5, 0))
        t.case(layer, x, t.net.constant(weights, Quantization(1, 0)))
    assert exact_winograds(t) == has_cpu_kernels()


@pytest.mark.usefixtures("_any_length")
def test_winograd_needs_room_for_its_filters_when_the_tiles_vary():
    x = gpuacc.Network().input("x", gpuacc.TensorInfo((1, Symbols([12]).symbol(0), 12, 64)))
    weights, needed = Tensor.of(np.zeros((64, 3, 3, 64), np.float32)), 36 * 64 * 64 * 4
    for room, is_used in ((2 * needed, True), (needed // 2, False)):
        target = Target(gpu_profile(max_allocation=room), for_cpu=False)
        assert winograd.suits(x, weights, Window((3, 3)), 1, target) == is_used
