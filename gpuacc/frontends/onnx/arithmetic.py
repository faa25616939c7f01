"""ONNX operators that compute: elementwise, products, reductions and conversions."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, dtype_of
from gpuacc.graph import Quantization, Tensor
from gpuacc.layers.reduction import Reduction


def binary(operation: str, op: OnnxOperation) -> Tensor:
    return reduce(partial(op.add, layers.ElementwiseBinary(operation)), op.present())


def activation(function: str, **attributes: float) -> Converter:
    """`attributes` are ONNX's names and defaults for alpha and beta."""

    def convert(op: OnnxOperation) -> Tensor:
        parameters = [op.get(name, default) for name, default in attributes.items()]
        return op.add(layers.Activation(function, *parameters), op[0])

    return convert


def gelu(op: OnnxOperation) -> Tensor:
    is_tanh = op.choice("approximate", "none", "tanh") == "tanh"
    return op.add(layers.Activation("gelu_tanh" if is_tanh else "gelu"), op[0])


def clip(op: OnnxOperation) -> Tensor:
    x = op[0]
    if x.info.dtype.kind == "f" and all(bound.is_static for bound in op.present(1)):
        low = op.value(1).item() if op.optional(1) else op.get("min", -math.inf)
        high = op.value(2).item() if op.optional(2) else op.get("max", math.inf)
        return op.add(layers.Activation("clamp", low, high), x)
    for operation, bound in (("max", op.optional(1)), ("min", op.optional(2))):
        if bound:
            x = op.add(layers.ElementwiseBinary(operation), x, bound)
    return x


def matmul(op: OnnxOperation) -> Tensor:
    if op[1].info.rank != 2:
        raise UnsupportedError(f"a second operand of rank {op[1].info.rank} is unsupported")
    return op.add(layers.FullyConnected(), op[0], op.add(layers.Transpose((1, 0)), op[1]))


def gemm(op: OnnxOperation) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return x
        return op.add(layers.ElementwiseBinary("mul"), x, Tensor.of(np.array(factor, x.info.dtype)))

    a = op.add(layers.Transpose((1, 0)), op[0]) if op.get("transA", 0) else op[0]
    b = op[1] if op.get("transB", 0) else op.add(layers.Transpose((1, 0)), op[1])
    y, beta = scaled(op.add(layers.FullyConnected(), a, b), op.get("alpha", 1)), op.get("beta", 1)
    return op.add(layers.ElementwiseBinary("add"), y, scaled(op[2], beta)) if op.optional(2) else y


def reduction(operation: Reduction, op: OnnxOperation) -> Tensor:
    everything = () if op.get("noop_with_empty_axes", 0) else tuple(range(op[0].info.rank))
    keep_dims = bool(op.get("keepdims", 1))
    return op.add(layers.Reduce(operation, op.axes() or everything, keep_dims=keep_dims), op[0])


def softmax(op: OnnxOperation) -> Tensor:
    x = op[0]
    if op.opset >= 13:
        return op.add(layers.Softmax(axis=op.get("axis", -1)), x)
    # Older opsets take all the axes from `axis` on as one.
    axis = op.get("axis", 1)
    rows = op.reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return op.reshaped(op.add(layers.Softmax(), rows), x.shape)


def cast(op: OnnxOperation) -> Tensor:
    op.ignore("saturate", "round_mode")  # For 8-bit floats, which are refused.
    return op.add(layers.Cast(dtype_of(op.get("to"))), op[0])


def _quantization(op: OnnxOperation) -> Quantization:
    op.choice("block_size", 0)
    axis = op.get("axis", 1)
    zero_point = op.value(2) if op.optional(2) else 0
    return Quantization(op.value(1), zero_point, axis + op[0].info.rank if axis < 0 else axis)


def quantize(op: OnnxOperation) -> Tensor:
    op.ignore("saturate")
    op.choice("precision", 0, 1)
    if op[1].info.dtype != np.float32:
        raise UnsupportedError(f"a scale of type {op[1].info.dtype} is unsupported")
    named = op.get("output_dtype", 0)
    dtype = op[2].info.dtype if op.optional(2) else dtype_of(named) if named else np.uint8
    codes = op.add(layers.Quantize(dtype, _quantization(op), ties="even"), op[0])
    # To ONNX, codes are plain integers until an operator gives them a scale again.
    return op.add(layers.Cast(dtype), codes)


def dequantize(op: OnnxOperation) -> Tensor:
    codes, named = (
        op.add(layers.Cast(op[0].info.dtype, _quantization(op)), op[0]),
        op.get("output_dtype", 0),
    )
    return op.add(layers.Dequantize(dtype_of(named) if named else op[1].info.dtype), codes)


CONVERTERS: dict[str, Converter] = {
    "Abs": activation("abs"),
    "Add": partial(binary, "add"),
    "Cast": cast,
    "Clip": clip,
    "DequantizeLinear": dequantize,
    "Div": partial(binary, "div"),
    "Elu": activation("elu", alpha=1.0),
    "Gelu": gelu,
    "Gemm": gemm,
    "HardSigmoid": activation("hard_sigmoid", alpha=0.2, beta=0.5),
    "HardSwish": activation("hard_swish"),
    "LeakyRelu": activation("leaky_relu", alpha=0.01),
    "MatMul": matmul,
    "Max": partial(binary, "max"),
    "Min": partial(binary, "min"),
    "Mul": partial(binary, "mul"),
    "QuantizeLinear": quantize,
    "ReduceMax": partial(reduction, "max"),
    "ReduceMean": partial(reduction, "mean"),
    "ReduceMin": partial(reduction, "min"),
    "ReduceSum": partial(reduction, "sum"),
    "Relu": activation("relu"),
    "Sigmoid": activation("sigmoid"),
    "Softmax": softmax,
    "Softplus": activation("softplus"),
    "Sqrt": activation("sqrt"),
    "Sub": partial(binary, "sub"),
    "Sum": partial(binary, "add"),
    "Tanh": activation("tanh"),
}
