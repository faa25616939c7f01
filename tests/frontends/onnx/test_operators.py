"""Generated models against ONNX Runtime."""

import itertools

import numpy as np
import onnx

from tests.support.machine import load
from tests.support.onnx_models import OnnxModel


def test_convolutions(any_backend):
    m = OnnxModel()
    x = m.input(2, 6, 9, 8)
    m.case(
        "Conv", x, m.weights(4, 3, 3, 2), m.weights(4), group=2, pads=[0, 1, 2, 0], dilations=[2, 1]
    )
    m.case("Conv", x, m.weights(12, 1, 2, 3), group=6, strides=[2, 2], auto_pad="SAME_LOWER")
    m.case("Conv", m.input(1, 3, 20), m.weights(5, 3, 4), strides=[3], auto_pad="SAME_UPPER")
    m.check(any_backend)


def test_pooling(any_backend):
    m = OnnxModel()
    x, window = m.input(1, 4, 7, 8), {"kernel_shape": [3, 3], "strides": [2, 3], "ceil_mode": 1}
    m.case("MaxPool", x, pads=[1, 1, 1, 1], **window)
    m.case("MaxPool", m.input(1, 4, 9), kernel_shape=[2], dilations=[3])
    for count in (0, 1):
        m.case("AveragePool", x, pads=[1, 0, 0, 1], count_include_pad=count, **window)
    m.case("GlobalAveragePool", x)
    m.case("GlobalMaxPool", x)
    m.check(any_backend)


def test_products(any_backend):
    m = OnnxModel()
    for a, b in itertools.product((0, 1), repeat=2):
        m.case(
            "Gemm",
            m.input(3, 3),
            m.weights(3, 3),
            m.weights(3, 1),
            transA=a,
            transB=b,
            alpha=0.5,
            beta=2.0,
        )
    m.case("MatMul", m.input(2, 3, 5), m.input(5, 4))
    m.check(any_backend)


def test_elementwise(any_backend):
    m = OnnxModel()
    x, y = m.input(2, 3, 8), m.input(3, 1)
    for kind in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        m.case(kind, x, y)
    for kind in (
        "Relu",
        "Sigmoid",
        "Tanh",
        "Elu",
        "LeakyRelu",
        "HardSigmoid",
        "HardSwish",
        "Softplus",
        "Gelu",
    ):
        m.case(kind, x)
    m.case("Sqrt", m.node("Abs", m.node("Sum", x, y, x)))
    m.case("Clip", x, "", m.constant(0.5, np.float32))
    m.case("Clip", x, m.fed(np.array(-0.2, np.float32)))
    m.case("Cast", x, to=onnx.TensorProto.INT32, dtype="int32")
    variance = m.constant([0.5, 1, 2], np.float32)
    m.case("BatchNormalization", x, m.weights(3), m.weights(3), m.weights(3), variance, epsilon=0.1)
    m.check(any_backend)


def test_reductions_and_softmax(any_backend):
    for opset in (11, 18):
        m = OnnxModel(opset)
        x = m.input(2, 3, 4)
        m.case("Softmax", x, axis=1)
        m.case("ReduceMax", x)
        if opset < 18:
            m.case("ReduceMean", x, axes=[0, -1], keepdims=0)
        else:
            m.case("ReduceSum", x, m.constant([1]))
            m.case("ReduceMin", x, noop_with_empty_axes=1)
        m.check(any_backend)


def test_shapes(any_backend):
    m = OnnxModel()
    x = m.input(2, 1, 3, 4)
    m.case("Reshape", x, m.constant([0, -1, 2]))
    m.case(
        "Reshape",
        m.input(24),
        m.node("Concat", m.node("Shape", x, start=2), m.node("Constant", value_ints=[-1]), axis=0),
    )
    m.case("Flatten", m.node("Dropout", m.node("Identity", x)), axis=-1)
    m.case("Unsqueeze", m.node("Squeeze", x), m.constant([-1, 0]))
    m.case("Transpose", x)
    m.case("Pad", x, m.constant([1, 0, 0, 2]), m.constant(7, np.float32), m.constant([0, -1]))
    m.case("Pad", x, m.constant([0, 0, 2, 1, 0, 0, 1, 3]), mode="reflect")
    m.check(any_backend)


def test_resizing(any_backend):
    m = OnnxModel()
    x, scales = m.input(1, 4, 6, 5), m.constant([1, 1, 0.6, 2.5], np.float32)
    modes = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    for mode, rounding in zip(
        modes, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"), strict=True
    ):
        options = {"coordinate_transformation_mode": mode}
        m.case("Resize", x, "", scales, nearest_mode=rounding, **options)
        m.case("Resize", x, "", "", m.constant([1, 4, 1, 8]), mode="linear", **options)
    m.check(any_backend)


def test_quantization_rounds_ties_to_even(any_backend):
    m = OnnxModel()
    x = m.fed(np.arange(-300, 300, dtype=np.float32).reshape(2, 3, 100) / 4)
    m.case("QuantizeLinear", x, m.constant(0.5, np.float32), dtype="uint8")
    qparams = m.constant([0.5, 1, 0.3], np.float32), m.constant([1, -2, 0], np.int8)
    m.case("DequantizeLinear", m.case("QuantizeLinear", x, *qparams, dtype="int8"), *qparams)
    m.check(any_backend)


def test_external_data(tmp_path):
    m = OnnxModel()
    m.case("Add", m.fed(np.ones(3, np.float32)), m.constant([1, 2, 3], np.float32))
    onnx.save(m.proto(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (result,) = load(tmp_path / "m.onnx", "CpuRef").run(m.feeds).values()
    assert result.tolist() == [2, 3, 4]
