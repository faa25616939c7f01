"""No work-item of a GPU's kernel gets enough work to trip a display's watchdog."""

import math

import numpy as np
import pytest

import gpuacc
from gpuacc import Network, TensorInfo
from gpuacc.backends.opencl.compiler import target
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import (
    ArgMinMax,
    BatchMatMul,
    Convolution2d,
    CumSum,
    DepthwiseConvolution2d,
    FullyConnected,
    LayerNormalization,
    Pooling2d,
    Reduce,
    RoiAlign,
    RoiPooling,
    ScatterNd,
    Softmax,
    TopK,
)
from tests.support.cases import U8, Cases
from tests.support.machine import exhaustive, gpu_profile
from tests.support.schedules import run_with

LONG = 2**24
ROW = TensorInfo((1, LONG))
IMAGE = TensorInfo((1, 1025, 1024, 1))
BOXES = [TensorInfo((1, 4)), TensorInfo((1,), "int32")]


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        *((TopK(k), [ROW]) for k in (1, 500, 100_000, LONG)),
        *((layer, [ROW]) for layer in (CumSum(), Softmax(), LayerNormalization())),
        *((layer, [ROW]) for layer in (Reduce("sum", (1,)), ArgMinMax("max"))),
        (Pooling2d("max", (4096, 4096)), [TensorInfo((1, 4096, 4096, 1))]),
        (BatchMatMul(transpose_b=True), [ROW, ROW]),
        (FullyConnected(), [ROW, ROW]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_long_axis_is_shared_among_work_items(layer, inputs):
    net = Network()
    node = net.add_node(layer, [net.input(str(i), info) for i, info in enumerate(inputs)])
    net.output("y", node.outputs[0])
    plan = Plan.of(net, Target(gpu_profile(), for_cpu=False))
    for group, kernel in zip(plan.lowered.groups, plan.kernels, strict=True):
        walked = max((anchor.inputs[-1].info.size for anchor in group.anchors), default=0)
        assert walked / math.prod(kernel.grid) <= 8192, kernel.name


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (CumSum(operation="mul"), [ROW]),
        (Softmax(), [TensorInfo((1, LONG), "uint8", U8)]),
        (Pooling2d("max", (1024, 1024)), [IMAGE]),
        (Convolution2d(), [IMAGE, TensorInfo((2, 1024, 1024, 1))]),
        (DepthwiseConvolution2d(), [IMAGE, TensorInfo((1, 1024, 1024, 1))]),
        (RoiPooling((1, 1)), [IMAGE, *BOXES]),
        (RoiAlign((1, 1)), [IMAGE, *BOXES]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_shared_is_left_to_the_next_backend(layer, inputs):
    (reason,) = gpuacc.layer_support("GpuAcc", gpu_profile()).is_supported(layer, inputs).reasons
    assert "watchdog" in reason


@pytest.fixture
def t(monkeypatch):
    """With a low limit, so that small tensors are split."""
    monkeypatch.setattr(target, "_MOST_STEPS", 2**14)
    return Cases()


def with_ties(t, shape):
    values = t.random.integers(-300, 300, shape).astype(np.float32)
    values.flat[::1001] = np.nan
    return t.fed(values)


@pytest.mark.large
def test_top_k_in_rounds(t):
    t.case(TopK(100), with_ties(t, (2, 30_011)))
    t.case(TopK(700, 0, largest=False), with_ties(t, (5003, 2)))
    t.case(TopK(2051), t.input((2051,), "uint8", U8))
    t.check("GpuAcc")


@pytest.mark.large
def test_scans_in_pieces(t):
    t.case(CumSum(1), t.input((2, 20_011, 3)))
    t.case(CumSum(reverse=True, exclusive=True), t.input((9216,), "int8"))
    t.case(CumSum(operation="mul", reverse=True), t.fed(t.random.integers(0, 99, 9001) * 2 + 1))
    t.check("GpuAcc")


@pytest.mark.large
def test_rows_in_pieces(t):
    t.case(Reduce("mean", (0, 2)), t.input((7, 2, 10_007), "uint8", U8))
    t.case(Reduce("max", (0,)), t.fed(t.random.integers(-(2**60), -5, (70_001, 3))))
    t.case(Softmax(beta=0.5), t.input((2, 70_001)))
    t.case(LayerNormalization(), t.input((2, 70_001)))
    t.check("GpuAcc")


@pytest.mark.large
def test_products_and_scatters_in_pieces(t):
    t.case(BatchMatMul(), t.input((2, 3, 2100)), t.input((2100, 5)))
    t.weighted(FullyConnected, t.input((2, 17_000)), (3, 17_000), clamp=(0, np.inf))
    places = t.fed(t.random.integers(-8, 8, (9001, 2)))
    t.case(ScatterNd(), t.input((8, 9)), places, t.input((9001,)))
    places = t.fed(t.random.integers(-8, 8, (2, 9001, 1)))
    t.case(ScatterNd(batch_dims=1), t.input((2, 9)), places, t.input((2, 9001)))
    t.check("GpuAcc")


@pytest.mark.large
@pytest.mark.parametrize("layer", [*map(exhaustive, (TopK(5), TopK(3000), CumSum(), Softmax()))])
def test_at_full_length(layer):
    t = Cases()
    t.case(layer, t.input((LONG,)))
    t.check("GpuAcc")


def test_a_few_long_rows_are_spread_over_many_work_groups():
    t = Cases()
    t.case(Reduce("min", (0, 1)), t.input((129, 1023)))
    first, _ = run_with(t, "GpuAcc")
    assert math.prod(first.grid) >= 8 * math.prod(first.schedule.work_group)
