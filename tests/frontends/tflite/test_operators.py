"""Generated models against LiteRT's reference kernels. Integer results are equal bit for bit."""

import itertools

import numpy as np
import pytest

from tests.support.cases import random_array
from tests.support.machine import OPENCL_BACKENDS, exhaustive
from tests.support.tflite_models import TfliteModel, qparams

RELU, RELU6 = 1, 3
TYPES = pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
TYPES_WITH_INT16 = pytest.mark.parametrize(
    ("any_backend", "dtype"),
    [
        *itertools.product(("CpuRef", *OPENCL_BACKENDS), ("float32", "uint8", "int8")),
        ("CpuRef", "int16"),
        *(exhaustive(backend, "int16") for backend in OPENCL_BACKENDS),
    ],
)
QUANTIZED = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def weights_and_bias(m, dtype, shape, axis, input_scale):
    values = random_array(m.random, shape, dtype)
    if dtype == "float32":
        return [m.constant(values), m.constant(random_array(m.random, shape[axis], dtype))]
    scales = m.random.uniform(0.005, 0.01, shape[axis] if dtype == "int8" else 1).astype(np.float32)
    weights = m.constant(
        values.clip(min=-127) if dtype == "int8" else values,
        (scales, 0 if dtype == "int8" else 140, axis),
    )
    return [
        weights,
        m.constant(random_array(m.random, shape[axis], "int32"), (scales * input_scale, 0)),
    ]


@TYPES
def test_convolutions(any_backend, dtype):
    m, out = TfliteModel(), qparams(dtype, 0.21, -9)
    x = m.input((2, 12, 11, 6), dtype, qparams(dtype, 0.05, 4))
    strided = {"strideH": 2, "strideW": 3, "fusedActivationFunction": RELU6}
    dilated = {"strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3, "padding": 1}
    for options in (strided, dilated):
        m.op(
            "CONV_2D",
            [x, *weights_and_bias(m, dtype, (8, 3, 2, 6), 0, 0.05)],
            dtype,
            out,
            "Conv2DOptions",
            **options,
        )
    operands = [x, *weights_and_bias(m, dtype, (1, 3, 3, 12), 3, 0.05)]
    m.op(
        "DEPTHWISE_CONV_2D",
        operands,
        dtype,
        out,
        "DepthwiseConv2DOptions",
        depthMultiplier=2,
        **strided,
    )
    operands = [x, *weights_and_bias(m, dtype, (7, 66), 0, 0.05)]
    m.op(
        "FULLY_CONNECTED",
        operands,
        dtype,
        out,
        "FullyConnectedOptions",
        fusedActivationFunction=RELU,
    )
    m.check(any_backend)


def test_products_that_land_on_ties(any_backend):
    m = TfliteModel()
    x = m.fed(np.arange(-128, 128, dtype=np.int8).reshape(1, 1, -1, 1), (1, 0))
    for divisor in (2, 6, 10, 12, 14, 98, 0.75):
        for kind, shape in (("FULLY_CONNECTED", (8, 1)), ("CONV_2D", (8, 1, 1, 1))):
            weights = m.constant(np.int8([1, 2, 3, 5, 7, 9, 49, -1]).reshape(shape), (1, 0))
            operands = [x, weights, m.constant(np.zeros(8, np.int32), (1, 0))]
            options = (
                {"options": "Conv2DOptions", "strideH": 1, "strideW": 1}
                if kind == "CONV_2D"
                else {"options": "FullyConnectedOptions"}
            )
            m.op(kind, operands, "int8", (divisor, 0), **options)
    m.check(any_backend)


@TYPES
def test_arithmetic(any_backend, dtype):
    m = TfliteModel()
    a, b = (
        m.input((40, 1, 16), dtype, qparams(dtype, 0.05, 9)),
        m.input((30, 16), dtype, qparams(dtype, 0.031, -20)),
    )
    for kind in ("Add", "Sub", "Mul") + ("Div",) * (dtype == "float32"):
        fused = RELU * (kind == "Sub")
        m.op(
            kind.upper(),
            [a, b],
            dtype,
            qparams(dtype, 0.1, 3),
            f"{kind}Options",
            fusedActivationFunction=fused,
        )
    alike = m.input((16,), dtype, qparams(dtype, 0.05, 9))
    for kind in ("MAXIMUM", "MINIMUM"):
        m.op(kind, [a, alike], dtype, qparams(dtype, 0.05, 9))
    m.check(any_backend)


@TYPES
def test_activations(any_backend, dtype):
    m = TfliteModel()
    values = (
        np.linspace(-8, 8, 256, dtype=dtype) if dtype == "float32" else np.arange(256).astype(dtype)
    )
    for scale, out in ((0.047, 0.052), (0.11, 0.09), (0.004, 0.01)):
        x = m.fed(values, qparams(dtype, scale, 5))
        for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH") + ("ELU",) * (
            dtype != "uint8"
        ):
            m.op(kind, [x], dtype, qparams(dtype, out, -30))
        m.op("LEAKY_RELU", [x], dtype, qparams(dtype, out, -30), "LeakyReluOptions", alpha=0.2)
        m.op("LOGISTIC", [x], dtype, qparams(dtype, 1 / 256, -128))
        m.op("TANH", [x], dtype, qparams(dtype, 1 / 128))
        for approximate in (False, True):
            m.op(
                "GELU", [x], dtype, qparams(dtype, out, -30), "GeluOptions", approximate=approximate
            )
    m.check(any_backend)


@TYPES_WITH_INT16
def test_pooling_and_reductions(any_backend, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    x = m.input((2, 9, 8, 16), dtype, same)
    window = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 1}
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D") + ("L2_POOL_2D",) * (dtype == "float32"):
        m.op(
            kind,
            [x],
            dtype,
            same,
            "Pool2DOptions",
            **window,
            fusedActivationFunction=RELU6 * (kind[0] == "M"),
        )
    m.op(
        "MEAN",
        [x, m.ints([1, 2])],
        dtype,
        qparams(dtype, 0.013, -3),
        "ReducerOptions",
        keepDims=True,
    )
    m.op("MEAN", [x, m.ints([-1])], dtype, same, "ReducerOptions")
    m.op("SUM", [x, m.ints([1])], dtype, qparams(dtype, 0.3, -3), "ReducerOptions")
    m.op("REDUCE_MAX", [x, m.ints([0, 2])], dtype, same, "ReducerOptions")
    m.op("REDUCE_MIN", [x, m.ints(1)], dtype, same, "ReducerOptions")
    m.check(any_backend)


@TYPES
def test_softmax(any_backend, dtype):
    m = TfliteModel()
    for scale, beta, length in ((0.1, 1, 10), (0.004, 1, 10), (0.9, 0.7, 10), (0.05, 1, 400)):
        x = m.input((200, length), dtype, qparams(dtype, scale))
        m.op("SOFTMAX", [x], dtype, qparams(dtype, 1 / 256, -128), "SoftmaxOptions", beta=beta)
    m.check(any_backend)


@TYPES_WITH_INT16
def test_layout(any_backend, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    x, widths = m.input((2, 1, 5, 4), dtype, same), m.ints([[0, 1], [0, 0], [2, 3], [0, 0]])
    other = m.input((2, 1, 64, 4), dtype, qparams(dtype, 0.037, -2) if dtype == "uint8" else same)
    m.op("PAD", [x, widths], dtype, same)
    m.op("PADV2", [x, widths, m.constant([3], same, dtype)], dtype, same)
    for mode in (0, 1):
        m.op("MIRROR_PAD", [x, widths], dtype, same, "MirrorPadOptions", mode=mode)
    m.op("CONCATENATION", [x, other], dtype, same, "ConcatenationOptions", axis=-2)
    m.op("TRANSPOSE", [x, m.ints([3, 0, 2, 1])], dtype, same)
    m.op("RESHAPE", [x, m.ints([-1, 8])], dtype, same)
    m.op("RESHAPE", [x], dtype, same, "ReshapeOptions", newShape=[40])
    m.op("SQUEEZE", [x], dtype, same, "SqueezeOptions")
    m.op("EXPAND_DIMS", [x, m.ints(-1)], dtype, same)
    m.check(any_backend)


@TYPES_WITH_INT16
def test_resizing(any_backend, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    x = m.input((1, 6, 14, 4), dtype, same)
    kinds = {
        "RESIZE_BILINEAR": "ResizeBilinearOptions",
        "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    }
    modes = ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    for (kind, options), mode in itertools.product(kinds.items(), modes):
        m.op(kind, [x, m.ints([21, 9])], dtype, same, options, **mode)
    m.check(any_backend)


@QUANTIZED
def test_conversions(any_backend, dtype):
    m = TfliteModel()
    halves = (np.arange(-140, 140, dtype=np.float32) + 0.5) * np.float32(0.1)
    m.op("QUANTIZE", [m.fed(halves)], dtype, qparams(dtype, 0.1, 3))
    x = m.fed(np.arange(256).astype(dtype), qparams(dtype, 0.1, 3))
    m.op("DEQUANTIZE", [x], "float32")
    for wanted, scale in itertools.product(("uint8", "int8"), (0.2, 0.07)):
        m.op("QUANTIZE", [x], wanted, qparams(wanted, scale, -4))
    m.check(any_backend)
