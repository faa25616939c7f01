"""A small CNN and a small transformer, with the patterns that ONNX Runtime's tools rewrite."""

import numpy as np

from tests.support.onnx_models import OnnxModel, declared


def _weights(m, *shape):
    return m.constant(m.random.standard_normal(shape) / np.prod(shape[1:] or 4) ** 0.5, np.float32)


def _output(m, name, rank):
    m.graph.output.append(declared(name, "float32", [None] * rank))


def cnn(opset=17):
    m = OnnxModel(opset)

    def number(value):
        return m.constant(value, np.float32)

    def conv(x, channels, filters, size=1, group=1, **options):
        weights = _weights(m, filters, channels // group, size, size), _weights(m, filters)
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
        return m.node("Conv", x, *weights, group=group, **window, **options)

    def normalized(x, channels):
        statistics = (number(m.random.uniform(0.5, 1, channels)) for _ in range(4))
        return m.node("BatchNormalization", x, *statistics)

    x = m.node("Relu", normalized(conv(m.input(2, 3, 16, 16), 3, 32, 3, strides=[2, 2]), 32))
    x = m.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = m.node("Clip", conv(x, 32, 32, 3, group=32), number(0), number(6))
    x = m.node("Relu", m.node("Add", conv(y, 32, 32), x))
    gate = m.node("HardSigmoid", conv(m.node("GlobalAveragePool", x), 32, 32), alpha=0.3)
    x = normalized(m.node("Mul", x, gate), 32)
    x = m.node("Add", x, m.node("Tanh", conv(m.node("GlobalMaxPool", x), 32, 32)))
    y = conv(x, 32, 32, 3, group=2)
    x = m.node(
        "Concat",
        m.node("Mul", y, m.node("Sigmoid", y)),
        m.node("HardSwish", conv(x, 32, 16)),
        axis=1,
    )
    x = m.node("Resize", x, "", number([1, 1, 2, 2]), mode="linear")
    x = m.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = m.node("Resize", conv(x, 48, 20), "", number([1, 1, 2, 2]), **nearest)
    x = m.node("LeakyRelu", conv(x, 20, 5, 3), alpha=0.2)
    _output(m, m.node("Transpose", m.node("Sigmoid", conv(x, 5, 12)), perm=[0, 2, 3, 1]), 4)
    x = m.node(
        "Pad", m.node("ConvTranspose", x, _weights(m, 5, 4, 2, 2)), m.constant([0, 0, 1, 0] * 2)
    )
    x = m.node("Flatten", m.node("InstanceNormalization", x, _weights(m, 4), _weights(m, 4)))
    x = m.node("LeakyRelu", m.node("Gemm", x, _weights(m, 32, 396), _weights(m, 32), transB=1))
    x = m.node("HardSigmoid", m.node("Gemm", x, _weights(m, 32, 32), _weights(m, 32)))
    _output(m, m.node("Softmax", m.node("MatMul", x, _weights(m, 32, 10))), 2)
    return m


def transformer(opset=17):
    """One block with layer normalization and a mask, and one with RMS normalization."""
    m, width, heads, length = OnnxModel(opset), 32, 2, 6

    def number(value):
        return m.constant(value, np.float32)

    def dense(x, inputs=width, outputs=width):
        return m.node(
            "Add", m.node("MatMul", x, _weights(m, inputs, outputs)), _weights(m, outputs)
        )

    def mean(x):
        if opset >= 18:
            return m.node("ReduceMean", x, m.constant([-1]))
        return m.node("ReduceMean", x, axes=[-1])

    def rms_normalized(x):
        power = m.node("Add", mean(m.node("Pow", x, number(2))), number(1e-5))
        scale = number(m.random.uniform(0.5, 1, width))
        return m.node("Mul", m.node("Div", x, m.node("Sqrt", power)), scale)

    def normalized(x):
        return m.node("Add", rms_normalized(m.node("Sub", x, mean(x))), _weights(m, width))

    def split(x, *order):
        shape = m.constant([0, 0, heads, width // heads])
        return m.node("Transpose", m.node("Reshape", dense(x), shape), perm=order)

    tokens = m.fed(m.random.integers(0, 50, (2, length)))
    mask = m.fed((np.arange(length) < [[length], [4]]).astype(np.int64))
    x = m.node(
        "Add", m.node("Gather", _weights(m, 50, width), tokens), _weights(m, 1, length, width)
    )
    x = normalized(x)
    seen = m.node("Unsqueeze", m.node("Unsqueeze", mask, m.constant([1])), m.constant([2]))
    penalty = m.node("Mul", m.node("Sub", number(1), m.node("Cast", seen, to=1)), number(-10000))
    scores = m.node("MatMul", split(x, 0, 2, 1, 3), split(x, 0, 2, 3, 1))
    shares = m.node("Softmax", m.node("Add", m.node("Div", scores, number(4)), penalty), axis=3)
    y = m.node("Transpose", m.node("MatMul", shares, split(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
    x = normalized(m.node("Add", dense(m.node("Reshape", y, m.constant([0, 0, width]))), x))
    y = dense(x, width, 64)
    error = m.node("Add", m.node("Erf", m.node("Div", y, number(2**0.5))), number(1))
    y = m.node("Mul", m.node("Mul", y, error), number(0.5))
    x = rms_normalized(m.node("Add", dense(y, 64), x))
    y = dense(x)
    x = m.node("Mul", y, m.node("Sigmoid", y))
    x = m.node("Where", m.constant(np.arange(width) % 3 > 0), x, y)
    _output(m, dense(x, width, 16), 3)
    return m
