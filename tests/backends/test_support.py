"""The checker, and placement."""

import pytest

import gpuacc
from gpuacc import GpuAccWarning, Quantization, TensorInfo, UnsupportedError, layer_support
from gpuacc.layers import (
    Activation,
    Convolution2d,
    CumSum,
    ElementwiseBinary,
    FullyConnected,
    Reduce,
)
from tests.support.cases import U8, Cases, assert_close
from tests.support.machine import gpu_profile, limited_device

RELU = Activation("relu")


def reasons(layer, *infos, **limits):
    support = layer_support("GpuAcc", gpu_profile(**limits)).is_supported(layer, infos)
    assert bool(support) == (not support.reasons)
    return list(support.reasons)


def test_every_reason_is_given():
    infos = (
        TensorInfo((1, 4, 4, 3), "uint8", U8),
        TensorInfo((8, 5, 5, 2)),
        TensorInfo((8,), "int64"),
    )
    assert reasons(Convolution2d(), *infos, int64=False) == [
        "types differ: input QAsymmU8, weights float32",
        "the output needs a quantization",
        "a window that spans [5, 5] does not fit an image of [4, 4] with padding ((0, 0), (0, 0))",
        "input has 3 channels, but the weights take 2",
        "bias is int64, not float32, as the weights are float32",
        "input 0, QAsymmU8[1, 4, 4, 3], needs 64-bit integers, which the device lacks",
        "input 2, int64[8], needs 64-bit integers, which the device lacks",
    ]


@pytest.mark.parametrize(
    ("layer", "infos", "limits", "reason"),
    [
        (RELU, [TensorInfo((4,), "float64")], {}, "needs float64"),
        (
            RELU,
            [TensorInfo((300,))],
            {"max_allocation": 1000},
            "1,200 bytes, over the device's largest allocation of 1,000",
        ),
        (
            RELU,
            [TensorInfo((2**31,), "float16")],
            {"max_allocation": 2**40},
            "that a kernel addresses",
        ),
        (RELU, [TensorInfo((4,))], {"max_work_group_size": 0}, "no schedule fits"),
        (RELU, [TensorInfo((2,), "int8", Quantization([1, 2], 0, 0))], {}, "per tensor"),
        (RELU, [], {}, "takes 1 inputs, not 0"),
        (Activation("swirl"), [TensorInfo((4,))], {}, "function is 'swirl'"),
        (ElementwiseBinary("add"), [TensorInfo((2, 3)), TensorInfo((2,))], {}, "cannot broadcast"),
        (Reduce("sum", (2,)), [TensorInfo((2, 3))], {}, "axis 2 is outside rank 2"),
        (
            FullyConnected(),
            [TensorInfo((1, 250)), TensorInfo((1, 250))],
            {"max_allocation": 1000},
            "a working copy",
        ),
    ],
)
def test_refusals(layer, infos, limits, reason):
    assert reason in "\n".join(reasons(layer, *infos, **limits))


def test_a_loop_that_the_driver_would_cut_short_is_refused():
    long_row, profile = TensorInfo((100_000,)), gpu_profile(name="llvmpipe (LLVM 15.0.6, 256 bits)")
    product = CumSum(operation="mul")  # A running sum would be cut into pieces.
    for backend in ("GpuAcc", "CpuAcc"):
        (reason,) = layer_support(backend, profile).is_supported(product, [long_row]).reasons
        assert "100,000 times" in reason
    assert reasons(product, long_row) == []


def test_float16_is_no_refusal_without_the_extension():
    assert reasons(RELU, TensorInfo((4,), "float16"), float16=False) == []


def wide_in_the_middle():
    t = Cases()
    small = t.add(RELU, t.input((1, 1, 1, 400)), name="first")
    weights = t.add(RELU, t.constant((300, 1, 1, 400)), name="weights")
    wide = t.add(Convolution2d(), small, weights, name="wide")
    total = t.add(Reduce("sum", (3,), keep_dims=True), wide, name="sum")
    t.case(ElementwiseBinary("add"), small, total)
    return t


@pytest.mark.parametrize("limit", ["max_allocation", "global_memory"])
def test_a_refused_layer_goes_to_the_next_backend(limit):
    t = wide_in_the_middle()
    model = gpuacc.load(
        t.net, backends=["gpuacc", "CPUREF"], device=limited_device(**{limit: 100_000})
    )
    assert [row.name for row in model.placement if row.backend == "CpuRef"] == ["weights", "wide"]
    assert "100,000" in model.placement[2].refusals["GpuAcc"][0]
    assert_close(*model.run(t.feeds).values(), *t.expected().values())


def test_a_layer_that_fits_nowhere_is_named():
    with pytest.raises(UnsupportedError, match=r"'wide' on GpuAcc.*480,000 bytes"):
        gpuacc.load(
            wide_in_the_middle().net,
            backends=["GpuAcc"],
            device=limited_device(max_allocation=100_000),
        )


def test_the_default_warns_when_a_heavy_layer_falls_to_cpuref():
    with pytest.warns(GpuAccWarning, match="'wide'") as caught:
        gpuacc.load(wide_in_the_middle().net, device=limited_device(max_allocation=100_000))
    assert len(caught) == 1
