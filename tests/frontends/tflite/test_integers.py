"""int16x8, and the integer operators that have arithmetic of their own, against LiteRT."""

import itertools

import numpy as np
import pytest

from tests.support.cases import assert_close, random_array
from tests.support.machine import exhaustive, load
from tests.support.tflite_models import TfliteModel, litert_outputs, qparams, schema

RELU = 1
STRIDE = {"strideH": 1, "strideW": 1}


def every_value(dtype, lowest=None):
    limits = np.iinfo(dtype)
    return np.arange(limits.min if lowest is None else lowest, limits.max + 1).astype(dtype)


def scales(m, backend, low, high, count=20):
    """Many random scales for CpuRef. Kernels take scales as arguments, so a few serve."""
    return np.exp(m.random.uniform(np.log(low), np.log(high), count if backend == "CpuRef" else 2))


def weights_and_bias(m, shape, axis, input_scale, bias_type, dtype="int8"):
    own = m.random.uniform(0.005, 0.01, shape[axis] if dtype == "int8" else 1).astype(np.float32)
    weights = m.constant(random_array(m.random, shape, dtype).clip(min=-127), (own, 0, axis))
    bias = random_array(m.random, shape[axis], bias_type) * 64
    return [weights, m.constant(bias, (own * input_scale, 0))]


@pytest.mark.parametrize("bias", ["int64", exhaustive("int32")])
def test_16_bit_weighted_layers(any_backend, bias):
    m, out = TfliteModel(), (0.003, 0)
    x = m.input((2, 6, 5, 24), "int16", (0.0002, 0))
    declared = {"quantizedBiasType": getattr(schema.TensorType, bias.upper())}
    operands = weights_and_bias(m, (8, 3, 2, 24), 0, 0.0002, bias)
    m.op("CONV_2D", [x, *operands], "int16", out, "Conv2DOptions", **STRIDE, **declared)
    for last in ([], operands[1:]):
        inputs, stride = (
            [m.ints([2, 12, 9, 8]), operands[0], x, *last],
            {"strideH": 2, "strideW": 2},
        )
        m.op("TRANSPOSE_CONV", inputs, "int16", out, "TransposeConvOptions", **stride, **declared)
    operands = [x, *weights_and_bias(m, (1, 3, 3, 24), 3, 0.0002, "int64")]
    m.op("DEPTHWISE_CONV_2D", operands, "int16", out, "DepthwiseConv2DOptions", **STRIDE)
    operands = [x, *weights_and_bias(m, (7, 120), 0, 0.0002, bias)]
    options = {"fusedActivationFunction": RELU, **declared}
    m.op("FULLY_CONNECTED", operands, "int16", out, "FullyConnectedOptions", **options)
    m.check(any_backend)


def test_rarer_weighted_layers(reference):
    """int16 weights, int16 results from uint8, and groups."""
    m = TfliteModel()
    operands = [m.input((900, 8), "int16", (0.0002, 0)), m.input((5, 8), "int16", (1e-5, 0)), -1]
    m.op("FULLY_CONNECTED", operands, "int16", (0.0003, 0), "FullyConnectedOptions")
    operands = [m.input(shape, "uint8", (0.02, 131)) for shape in ((900, 8), (5, 8))]
    operands.append(m.input((5,), "int32", (0.0004, 0)))
    m.op("FULLY_CONNECTED", operands, "int16", (0.0024, 0), "FullyConnectedOptions")
    x = m.input((1, 9, 9, 8), "int8", (0.05, 3))
    weights, _ = weights_and_bias(m, (6, 3, 3, 4), 0, 0.05, "int32")
    operands = [x, weights, m.constant(np.zeros(6, np.int32))]
    m.op("CONV_2D", operands, "int8", (0.4, -2), "Conv2DOptions", **STRIDE)
    m.check(reference)


def test_sums_beyond_32_bits(any_backend):
    m = TfliteModel()
    values = m.random.integers(30000, 32768, (1, 1, 6, 1500)) * np.array([[1], [-1]] * 3)
    x = m.fed(values.astype(np.int16), (1, 0))
    weights = m.random.integers(100, 128, (4, 1, 1, 1500)).astype(np.int8)
    bias, out = m.constant(np.int64([0, 2**33, -(2**33), 7]), (1, 0)), (6e5, 0)
    m.op("CONV_2D", [x, m.constant(weights, (1, 0)), bias], "int16", out, "Conv2DOptions", **STRIDE)
    operands = [x, m.constant(weights[:, 0, 0], (1, 0)), bias]
    m.op("FULLY_CONNECTED", operands, "int16", out, "FullyConnectedOptions")
    m.op("BATCH_MATMUL", [x, x], "int16", (2**26, 0), "BatchMatMulOptions", adjY=True)
    m.check(any_backend)


def test_16_bit_products_that_land_on_ties(reference_and_kernels):
    m = TfliteModel()
    x = m.fed(np.arange(-300, 300, dtype=np.int16).reshape(1, 1, -1, 1), (1, 0))
    weights = np.int8([1, 2, 3, 5, 7, 9, 49, -1])
    for divisor, offset in itertools.product((2, 6, 10, 14, 98, 0.75), (0, 1)):
        bias, out = m.constant(np.full(8, offset * 147 * 2**2), (1, 0)), (divisor, 0)
        operands = [x, m.constant(weights.reshape(8, 1), (1, 0)), bias]
        m.op("FULLY_CONNECTED", operands, "int16", out, "FullyConnectedOptions")
        operands = [x, m.constant(weights.reshape(8, 1, 1, 1), (1, 0)), bias]
        m.op("CONV_2D", operands, "int16", out, "Conv2DOptions", **STRIDE)
    m.check(reference_and_kernels)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_batched_products(reference, dtype):
    m = TfliteModel()
    for scale, second in itertools.product(scales(m, reference, 0.01, 0.1), {dtype, "int8"}):
        a = m.input((2, 1, 30, 9), dtype, qparams(dtype, scale, 3))
        b = m.input((3, 40, 9), second, qparams(second, 0.013, -5 * (dtype == "int8")))
        m.op(
            "BATCH_MATMUL",
            [a, b],
            dtype,
            qparams(dtype, 5 * scale),
            "BatchMatMulOptions",
            adjY=True,
        )
    # A float32 product of the scales would put half of these sums on ties.
    for first, second in scales(m, "CpuRef", 0.01, 0.1, count=8).astype(np.float32).reshape(4, 2):
        small = [m.fed(m.random.integers(-5, 5, (9, 9), dtype), (s, 0)) for s in (first, second)]
        m.op("BATCH_MATMUL", small, dtype, (first * second * 2, 0), "BatchMatMulOptions")
    if dtype == "int8":
        symmetric = [m.input(shape, dtype, (0.1, 0)) for shape in ((2, 1, 30, 9), (3, 40, 9))]
        m.op("BATCH_MATMUL", symmetric, "int32", None, "BatchMatMulOptions", adjY=True)
    m.check(reference)


def test_batched_sums_of_values_with_zero_points():
    """LiteRT refuses this, so NumPy is the measure."""
    m = TfliteModel()
    operands = [m.input((2, 30, 9), "int8", (0.1, 3)), m.input((9, 40), "int8", (0.013, -5))]
    m.op("BATCH_MATMUL", operands, "int32", None, "BatchMatMulOptions")
    (actual,) = load(m.content(), "CpuRef").run(m.feeds).values()
    assert_close(actual, (np.int32(m.feeds[0]) - 3) @ (np.int32(m.feeds[1]) + 5))


def test_batched_product_with_a_scale_for_each_column():
    """LiteRT's reference kernel gives zeros for this, so its fully connected one is the measure."""
    ours, measure = TfliteModel(), TfliteModel()
    weights, own = random_array(ours.random, (9, 3), "int8"), [0.01, 0.02, 0.03]
    x = random_array(ours.random, (50, 9), "int8")
    operands = [ours.fed(x, (0.1, 2)), ours.constant(weights, (own, 0, 1))]
    ours.op("BATCH_MATMUL", operands, "int8", (1, 0), "BatchMatMulOptions")
    operands = [measure.fed(x, (0.1, 2)), measure.constant(weights.T, (own, 0)), -1]
    measure.op("FULLY_CONNECTED", operands, "int8", (1, 0), "FullyConnectedOptions")
    (actual,) = load(ours.content(), "CpuRef").run(x).values()
    assert_close(actual, *litert_outputs(measure.content(), [x]))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_two_operands(reference_and_kernels, dtype):
    m = TfliteModel()
    for scale in scales(m, reference_and_kernels, 0.01, 0.1):
        a = m.input((256, 1), dtype, qparams(dtype, scale, 9))
        b = m.input((256,), dtype, qparams(dtype, 0.031, -20))
        for kind in ("Add", "Sub", "Mul"):
            m.op(kind.upper(), [a, b], dtype, qparams(dtype, 0.1, 3), f"{kind}Options")
        x = m.input((64, 256), dtype, qparams(dtype, scale, 9))
        slopes = "int8" if dtype == "int16" else dtype
        m.op(
            "PRELU",
            [x, m.input((256,), slopes, qparams(slopes, 0.01, 4))],
            dtype,
            qparams(dtype, 0.07),
        )
        m.op("LESS", [a, b], "bool")
        if dtype == "int8":
            m.op("SQUARED_DIFFERENCE", [a, b], dtype, (0.3, -128))
    m.check(reference_and_kernels)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_division(reference_and_kernels, dtype):
    """Where a quotient is under half a step, LiteRT may shift by 32 bits or more, and go astray."""
    m, zero = TfliteModel(), qparams(dtype, 1, 3)[1]
    above, below = random_array(m.random, (256, 1), dtype), random_array(m.random, 256, dtype)
    above[0], below[below == zero] = zero, zero + 1
    ratios = [(0.5, 4), *((scale, 0.1) for scale in scales(m, reference_and_kernels, 0.01, 0.1))]
    for scale, output in ratios:
        operands = [m.fed(above, (scale, zero)), m.fed(below, (0.25, zero))]
        m.op("DIV", operands, dtype, (output, zero), "DivOptions")
    results = load(m.content(), reference_and_kernels).run(m.feeds).values()
    cases = zip(results, litert_outputs(m.content(), m.feeds), ratios, strict=True)
    for actual, expected, (scale, output) in cases:
        steps = (above - float(zero)) / (below - float(zero)) * scale / (0.25 * output)
        assert_close(actual, np.where(abs(steps) < 0.49, zero, expected).astype(dtype))


def test_ties_of_two_operands(reference):
    m = TfliteModel()
    a, b = m.fed(every_value("int8")[:, None], (0.5, 0)), m.fed(every_value("int8"), (0.25, 0))
    m.op("SQUARED_DIFFERENCE", [a, b], "int8", (0.125, -128))
    m.op("PRELU", [m.input((256, 256), "int8", (0.5, 0)), b], "int8", (3, 0))
    fine, finer = (m.fed(every_value("int8").reshape(s), (2**-9, 0)) for s in ((-1, 1), -1))
    for kind in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        m.op(kind, [fine, finer], "bool")
    m.check(reference)


def test_16_bit_comparisons_of_nearly_equal_values(reference_and_kernels):
    m, second = TfliteModel(), every_value("int16")
    first = np.round(second * 0.6).astype(np.int16)
    operands = [m.fed(first, (0.0005, 0)), m.fed(second, (0.0003, 0))]
    for kind in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        m.op(kind, operands, "bool")
    m.check(reference_and_kernels)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_scatter_adds_to_the_zero_point(reference_and_kernels, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    places, updates = m.fed(np.int32([[1], [3], [1], [1]])), m.input((4, 50), dtype, same)
    m.op("SCATTER_ND", [places, updates, m.ints([5, 50])], dtype, same)
    m.check(reference_and_kernels)


def test_sums_of_powers_of_two(reference):
    m = TfliteModel()
    for shift, kind in itertools.product((0, 1, 3), ("Add", "Sub")):
        coarse, fine = (m.input((4000,), "int16", (2.0**-n, 0)) for n in (10, 10 + shift))
        for operands, asked in itertools.product(([coarse, fine], [fine, coarse]), (True, False)):
            options = {"options": f"{kind}Options", "potScaleInt16": asked}
            m.op(kind.upper(), operands, "int16", (2**-10, 0), **options)
    m.check(reference)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_functions(reference_and_kernels, dtype):
    m = TfliteModel()
    for scale in scales(m, reference_and_kernels, 0.003, 0.1, count=6):
        x = m.fed(every_value(dtype), qparams(dtype, scale, 5))
        positive = m.fed(
            every_value(dtype, qparams(dtype, 1, -120)[1]), qparams(dtype, scale, -120)
        )
        for kind in ("ABS", "EXP", "LOG"):
            m.op(kind, [x], dtype, qparams(dtype, 0.052, -30))
        for kind in ("SQRT", "RSQRT"):
            m.op(kind, [positive], dtype, qparams(dtype, 0.021, -128))
    m.check(reference_and_kernels)


def test_16_bit_activations(reference):
    m = TfliteModel()
    for scale in (2**-12, 2**-11, 2**-13, *scales(m, reference, 1e-5, 2e-3, count=4)):
        x = m.fed(every_value("int16"), (scale, 0))
        for kind in ("LOGISTIC", "TANH"):
            m.op(kind, [x], "int16", (2**-15, 0))
        for kind in ("RELU", "RELU6"):
            m.op(kind, [x], "int16", (scale**0.97, 0))
        m.op("LEAKY_RELU", [x], "int16", (scale**0.97, 0), "LeakyReluOptions", alpha=0.2)
    m.check(reference)


@pytest.mark.parametrize("approximate", [False, True])
def test_16_bit_gelu_is_exact(reference_and_kernels, approximate):
    """In some of so many tables, the C library's last bit decides a code."""
    m = TfliteModel()
    knots = np.arange(-(2**15), 2**15, 64).astype(np.int16)
    for scale in np.geomspace(1e-5, 2e-3, 200 if reference_and_kernels == "CpuRef" else 2):
        x = m.fed(knots, (scale, 0))
        m.op("GELU", [x], "int16", (scale * 0.3, 0), "GeluOptions", approximate=approximate)
    m.check(reference_and_kernels)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_rows(reference_and_kernels, dtype):
    m = TfliteModel()
    lengths = (3, 90) if reference_and_kernels == "CpuRef" else (21,)
    for scale, length in itertools.product(scales(m, reference_and_kernels, 0.003, 1), lengths):
        x = m.input((300, length), dtype, qparams(dtype, scale, 4))
        wide = (2**-15, 0) if dtype == "int16" else (2**-16, -32768)
        m.op("SOFTMAX", [x], "int16", wide, "SoftmaxOptions", beta=0.9)
        if dtype != "int16":
            m.op("LOG_SOFTMAX", [x], dtype, qparams(dtype, 1 / 16, 127))
            m.op("L2_NORMALIZATION", [x], dtype, qparams(dtype, 1 / 128), "L2NormOptions")
    m.check(reference_and_kernels)


def test_the_length_of_short_and_long_rows(reference):
    m = TfliteModel()
    short = np.int8(list(itertools.product(range(-4, 5), repeat=2)))
    for rows in (short, np.full((2, 40000), -128, np.int8)):
        m.op("L2_NORMALIZATION", [m.fed(rows, (1, 0))], "int8", (1 / 128, 0), "L2NormOptions")
    m.check(reference)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_products_along_axes(reference, dtype):
    m = TfliteModel()
    x = m.input((3, 200, 2), dtype, qparams(dtype, 0.01, 4))
    for axes in ([0], [-1], [2, 0]):
        m.op("REDUCE_PROD", [x, m.ints(axes)], dtype, qparams(dtype, 0.008, -3), "ReducerOptions")
    m.check(reference)


def test_requantizing_between_widths(reference_and_kernels):
    m = TfliteModel()
    wide, narrow = m.fed(every_value("int16"), (0.001, 0)), m.fed(every_value("int8"), (0.1, 3))
    m.op("QUANTIZE", [wide], "int8", (0.2, -4))
    m.op("QUANTIZE", [wide], "int32", (0.0003, 9))
    m.op("QUANTIZE", [narrow], "int16", (0.0007, 0))
    m.op("QUANTIZE", [m.input((900,), "int32", (0.001, 5))], "int16", (0.002, 0))
    m.op("QUANTIZE", [m.input((900,), "float32")], "int16", (0.0001, 0))
    m.check(reference_and_kernels)
