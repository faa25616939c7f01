import numpy as np
import pytest

from gpuacc import Quantization
from gpuacc.devices import DeviceType
from gpuacc.layers import (
    Activation,
    BatchNormalization,
    Cast,
    Comparison,
    Dequantize,
    ElementwiseBinary,
    ElementwiseUnary,
    LogicalBinary,
    Prelu,
    Quantize,
    Select,
    Stack,
)
from gpuacc.layers.activation import FUNCTIONS
from gpuacc.layers.arithmetic import OPERATIONS
from gpuacc.layers.logic import COMPARISONS
from gpuacc.layers.unary import FLOAT_FUNCTIONS, INTEGER_FUNCTIONS
from gpuacc.module.kernels import program_source
from tests.support.cases import I8, U8, Cases
from tests.support.machine import exhaustive, load
from tests.support.schedules import ADRENO, run_with

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-3, -30, 30], np.float32)


def test_activations_pass_nan_and_infinity(backend):
    t = Cases()
    x = t.fed(np.concatenate([SPECIAL, np.linspace(-7, 7, 29, dtype=np.float32)]))
    for function in FUNCTIONS:
        t.case(Activation(function, 0.3, 0.6), x)
    t.case(Activation("relu"), t.input((1, 7, 13, 3)))
    t.check(backend)


@pytest.mark.parametrize("dtype", ["float32", exhaustive("float16"), "int8", "int32", "uint64"])
def test_arithmetic(backend, dtype):
    t = Cases()
    a, b = t.input((3, 19), dtype), t.input((3, 19), dtype)
    if dtype.startswith("float"):
        t.feeds["x0"][0, :8], t.feeds["x1"][1, :8] = SPECIAL, SPECIAL
    else:
        t.feeds["x0"][0, :2], t.feeds["x1"][0, :2] = (
            np.iinfo(dtype).min,
            np.array([0, -1]).astype(dtype),
        )
    if not dtype.startswith("float"):
        t.feeds["x1"][2] = np.arange(-3, 16).astype(dtype)
    binary, unary = (
        map(ElementwiseBinary, OPERATIONS),
        map(ElementwiseUnary, FLOAT_FUNCTIONS | INTEGER_FUNCTIONS),
    )
    for layers, inputs in ((binary, (a, b)), (unary, (a,))):
        valid = [layer for layer in layers if not layer.problems([x.info for x in inputs])]
        for start in range(0, len(valid), 6):
            t.case(Stack(), *(t.add(layer, *inputs) for layer in valid[start : start + 6]))
    t.check(backend)


def test_broadcasting(backend):
    t = Cases()
    shapes = [
        ((), (5,)),
        ((2, 1, 3, 1, 2, 17), (4, 1, 5, 1, 1)),
        ((2, 3, 20), (20,)),
        ((1, 6), (6, 1)),
    ]
    for first, second in shapes:
        t.case(ElementwiseBinary("sub"), t.input(first), t.input(second))
    t.case(ElementwiseBinary("div"), t.constant(()), t.input((9,)))
    t.check(backend)


@pytest.mark.parametrize("width", [3, 5, 16])
def test_a_column_broadcasts_along_its_rows(backend, width):
    t = Cases()
    column = t.fed(np.arange(1, 9, dtype=np.float32)[:, None])
    ones = t.fed(np.ones((8, width), np.float32))
    t.case(ElementwiseBinary("mul"), column, ones)
    t.case(ElementwiseBinary("mul"), ones, column)
    for result in load(t.net, backend).run(t.feeds).values():
        assert result.tolist() == [[row] * width for row in range(1, 9)]


def test_casts(backend):
    t = Cases()
    floats = t.fed(
        np.concatenate([SPECIAL, np.float32([-1.9, 1.9, 300.5, -3e9, 3e9, 1e19, 0.1, 7, 65520])])
    )
    for dtype in ("bool", "uint8", "int16", "int32", "uint32", "int64", "float16"):
        t.case(Cast(dtype), floats)
    for source, dtype in (
        ("int32", "int8"),
        ("int8", "uint16"),
        ("int64", "bool"),
        ("bool", "float32"),
    ):
        t.case(Cast(dtype), t.input((18,), source))
    t.case(Cast("float32"), t.add(Cast("float16"), t.input((18,))))
    t.check(backend)


@pytest.mark.parametrize("ties", ["away", "even"])
def test_quantize_on_and_around_ties(backend, ties):
    t = Cases()
    for scale in (0.1, 1 / 3, 1e-30, 1e35):
        halves = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(scale)
        near = [np.nextafter(halves, np.float32(toward)) for toward in (-1e9, 1e9)]
        x = t.fed(np.concatenate([halves, *near, SPECIAL]))
        t.case(Quantize("int16", Quantization(scale), ties=ties), x)
        t.case(Quantize("uint8", Quantization(scale, 100), ties=ties), x)
    t.check(backend)
    if backend == "GpuAcc":  # Mesa's driver for Adreno cannot build `fma`.
        kernels = run_with(t, backend, type=DeviceType.GPU, **ADRENO)
        assert "fma(" not in program_source(kernel.code for kernel in kernels)


def test_conversions_per_axis(backend):
    t, qparams = Cases(), Quantization([0.01, 0.02, 0.5], [1, -2, 3], axis=1)
    t.case(Quantize("int8", qparams), t.input((2, 3, 17)))
    t.case(Dequantize(), t.input((2, 3, 17), "int8", qparams))
    t.case(Quantize("int8", I8), t.input((40,), "uint8", U8))
    t.case(Quantize("int8", Quantization(1e-12)), t.input((40,), "uint8", U8))
    t.check(backend)


def test_batch_normalization_with_statistics_at_run_time(backend):
    t = Cases()
    variance = t.fed(np.float32([0.5, 1, 2]))
    mean, scale, offset = (t.input((3,)) for _ in range(3))
    t.case(BatchNormalization(axis=1), t.input((2, 3, 4, 5)), mean, variance, scale, offset)
    t.check(backend)


def test_comparisons_and_selection(backend):
    t = Cases()
    a, b = t.fed(np.tile(SPECIAL, 3)), t.fed(SPECIAL[:3].repeat(8))
    t.case(Stack(), *(t.add(Comparison(operation), a, b) for operation in COMPARISONS))
    qparams = t.input((3, 20), "uint8", U8)
    less = t.case(Comparison("less"), qparams, t.input((20,), "uint8", Quantization(0.03, 99)))
    either = t.add(
        LogicalBinary("xor"), less, t.add(ElementwiseUnary("not"), t.input((3, 1), "bool"))
    )
    t.case(Select(), either, t.input((20,), "int64"), t.input((), "int64"))
    t.case(Prelu(), t.input((3, 20)), t.constant((20,)))
    t.case(Prelu(output=Quantization(0.1, 70)), qparams, t.constant((20,), "uint8", U8))
    t.case(ElementwiseUnary("exp"), qparams)
    t.check(backend)


def test_exp_erf_and_tanh_are_within_a_few_ulp(backend):
    t = Cases()
    tiny = np.geomspace(1e-30, 1, 1000)
    x = t.fed(
        np.concatenate(
            [np.linspace(-87, 88.7, 50_000), np.linspace(-4.5, 4.5, 50_000), tiny]
        ).astype(np.float32)
    )
    for function in ("exp", "erf"):
        t.case(ElementwiseUnary(function), x)
    t.case(Activation("tanh"), x)
    for actual, expected in zip(
        load(t.net, backend).run(t.feeds).values(), t.expected().values(), strict=True
    ):
        np.testing.assert_array_max_ulp(actual, expected, 3)


def test_a_sigmoid_adds_only_two_roundings_to_the_error_of_exp(backend):
    t, x = Cases(), np.linspace(-87, 200, 100_000, dtype=np.float32)
    t.case(Activation("sigmoid"), t.fed(x))
    (actual,) = load(t.net, backend).run(t.feeds).values()
    np.testing.assert_allclose(actual, 1 / (1 + np.exp(-x.astype("f8"))), (3 + 1) * 2.0**-23)


def test_a_vast_angle_leaves_its_neighbours_alone(backend):
    t = Cases()
    angles = np.geomspace(1e-8, 1e9, 256, dtype=np.float32)
    angles[::8], angles[4::8] = np.inf, 1e30
    x = t.fed(angles)
    t.case(Stack(), *(t.add(ElementwiseUnary(name), x) for name in ("sin", "cos", "tan")))
    (actual,), (expected,) = load(t.net, backend).run(t.feeds).values(), t.expected().values()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
