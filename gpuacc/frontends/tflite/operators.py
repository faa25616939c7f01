"""The table from TFLite operators to layers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.tflite import recurrent
from gpuacc.frontends.tflite.operation import CLAMPS, Converter, TfliteOperation
from gpuacc.graph import Tensor
from gpuacc.layers.layout import PadMode
from gpuacc.layers.pooling import PoolingMethod
from gpuacc.layers.reduction import Reduction
from gpuacc.layers.resize import Coordinates, ResizeMethod
from gpuacc.quant.affine import dequantize


def _weights_and_bias(op: TfliteOperation) -> list[Tensor]:
    """Quantized weights under a float input (dynamic range) run in float."""
    op.options.ignore("QuantizedBiasType", "AsymmetricQuantizeInputs")
    weights = op[1]
    if weights.info.quantization and not op[0].info.quantization:
        weights = op.add(layers.Dequantize(), weights)
    return [weights, *op.present(2)]


def _convolution_options(op: TfliteOperation) -> dict[str, Any]:
    dilation = op.options.get("DilationHFactor"), op.options.get("DilationWFactor")
    return {
        "stride": op.stride,
        "dilation": dilation,
        "padding": op.padding(op[1].shape[1:3], dilation),
        "clamp": op.clamp,
        "output": op.output.quantization,
    }


def convolution(op: TfliteOperation) -> Tensor:
    groups = op[0].shape[-1] // op[1].shape[-1]
    layer = layers.Convolution2d(groups=groups, **_convolution_options(op))
    return op.add(layer, op[0], *_weights_and_bias(op))


def depthwise(op: TfliteOperation) -> Tensor:
    op.options.ignore("DepthMultiplier")  # LiteRT too takes it from the shapes.
    layer = layers.DepthwiseConvolution2d(**_convolution_options(op))
    return op.add(layer, op[0], *_weights_and_bias(op))


def fully_connected(op: TfliteOperation) -> Tensor:
    x = op[0]
    if not op.options.get("KeepNumDims") and x.shape[1:] != op[1].shape[1:]:
        x = op.add(layers.Reshape((-1, op[1].shape[-1])), x)
    layer = layers.FullyConnected(clamp=op.clamp, output=op.output.quantization)
    return op.add(layer, x, *_weights_and_bias(op))


def pooling(method: PoolingMethod, op: TfliteOperation) -> Tensor:
    size = op.options.get("FilterHeight"), op.options.get("FilterWidth")
    layer = layers.Pooling2d(
        method, size, stride=op.stride, padding=op.padding(size), clamp=op.clamp
    )
    return op.add(layer, op.relabelled(op[0], op.output.quantization))


def reduction(operation: Reduction, op: TfliteOperation) -> Tensor:
    keep_dims, output = bool(op.options.get("KeepDims")), op.output.quantization
    return op.add(
        layers.Reduce(operation, op.integers(1), keep_dims=keep_dims, output=output), op[0]
    )


def arithmetic(operation: str, op: TfliteOperation) -> Tensor:
    is_16_bit_sum = op.output.type_name == "QSymmS16" and operation in ("add", "sub")
    if is_16_bit_sum and op.options.get("PotScaleInt16", True):
        raise UnsupportedError("unsupported option PotScaleInt16")
    op.options.ignore("PotScaleInt16")
    layer = layers.ElementwiseBinary(operation, clamp=op.clamp, output=op.output.quantization)
    return op.add(layer, op[0], op[1])


def extremum(operation: str, op: TfliteOperation) -> Tensor:
    operands = (op.relabelled(op[i], op.output.quantization) for i in (0, 1))
    return op.add(layers.ElementwiseBinary(operation), *operands)


def activation(function: str, *parameters: float) -> Converter:
    return lambda op: op.add(
        layers.Activation(function, *parameters, output=op.output.quantization), op[0]
    )


def softmax(op: TfliteOperation) -> Tensor:
    return op.add(layers.Softmax(beta=op.options.get("Beta")), op[0])


def pad(op: TfliteOperation, mode: PadMode = "constant") -> Tensor:
    x, value = op.relabelled(op[0], op.output.quantization), 0
    if op.optional(2):
        stored = op.value(2)
        value = (dequantize(stored, x.info) if x.info.quantization else stored).item()
    return op.add(layers.Pad(op.value(1).tolist(), mode=mode, value=value), x)


def concatenation(op: TfliteOperation) -> Tensor:
    layer = layers.Concat(op.options.get("Axis"), output=op.output.quantization)
    return op.add(layer, *op.present())


def reshape(op: TfliteOperation) -> Tensor:
    shape, given = op.options.get("NewShape", ()), op.optional(1)
    if given and given.info.rank == 1:
        shape = op.integers(1)
    elif shape == (0,):  # How old converters spelled a scalar.
        shape = ()
    return op.add(layers.Reshape(shape), op[0])


def squeeze(op: TfliteOperation) -> Tensor:
    shape = np.squeeze(
        np.broadcast_to(0, op[0].shape), op.options.get("SqueezeDims", ()) or None
    ).shape
    return op.add(layers.Reshape(shape), op[0])


def expand_dims(op: TfliteOperation) -> Tensor:
    shape = np.expand_dims(np.broadcast_to(0, op[0].shape), op.integers(1)).shape
    return op.add(layers.Reshape(shape), op[0])


def transpose(op: TfliteOperation) -> Tensor:
    order = tuple(axis + op[0].info.rank if axis < 0 else axis for axis in op.integers(1))
    return op.add(layers.Transpose(order), op[0])


def resize(method: ResizeMethod, op: TfliteOperation) -> Tensor:
    aligned, half = op.options.get("AlignCorners"), op.options.get("HalfPixelCenters")
    if aligned and half:
        raise UnsupportedError("unsupported options AlignCorners and HalfPixelCenters together")
    centred: Coordinates = "half_pixel" if method == "bilinear" else "half_pixel_forward"
    height, width = op.integers(1)
    layer = layers.Resize(
        method,
        (height, width),
        coordinates="align_corners" if aligned else centred if half else "asymmetric",
        rounding="round_prefer_ceil" if aligned else "floor",
    )
    return op.add(layer, op[0])


def cast(op: TfliteOperation) -> Tensor:
    op.options.ignore("InDataType", "OutDataType")
    return op.add(layers.Cast(op.output.dtype), op[0])


def dequantize_or_widen(op: TfliteOperation) -> Tensor:
    is_half = op[0].info.dtype == np.float16
    return op.add(layers.Cast(np.float32) if is_half else layers.Dequantize(), op[0])


CONVERTERS: dict[str, Converter] = {
    **recurrent.CONVERTERS,
    "ADD": partial(arithmetic, "add"),
    "AVERAGE_POOL_2D": partial(pooling, "average"),
    "CAST": cast,
    "DENSIFY": lambda op: op[0],
    "CONCATENATION": concatenation,
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": depthwise,
    "DEQUANTIZE": dequantize_or_widen,
    "DIV": partial(arithmetic, "div"),
    "ELU": activation("elu"),
    "EXPAND_DIMS": expand_dims,
    "FULLY_CONNECTED": fully_connected,
    "GELU": lambda op: activation("gelu_tanh" if op.options.get("Approximate") else "gelu")(op),
    "HARD_SWISH": activation("hard_swish"),
    "L2_POOL_2D": partial(pooling, "l2"),
    "LEAKY_RELU": lambda op: activation("leaky_relu", op.options.get("Alpha"))(op),
    "LOGISTIC": activation("sigmoid"),
    "MAXIMUM": partial(extremum, "max"),
    "MAX_POOL_2D": partial(pooling, "max"),
    "MEAN": partial(reduction, "mean"),
    "MINIMUM": partial(extremum, "min"),
    "MIRROR_PAD": lambda op: pad(op, "symmetric" if op.options.get("Mode") else "reflect"),
    "MUL": partial(arithmetic, "mul"),
    "PAD": pad,
    "PADV2": pad,
    "QUANTIZE": lambda op: op.add(layers.Quantize(op.output.dtype, op.output.quantization), op[0]),
    "REDUCE_MAX": partial(reduction, "max"),
    "REDUCE_MIN": partial(reduction, "min"),
    "RESHAPE": reshape,
    "RESIZE_BILINEAR": partial(resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, "nearest"),
    "SOFTMAX": softmax,
    "SQUEEZE": squeeze,
    "SUB": partial(arithmetic, "sub"),
    "SUM": partial(reduction, "sum"),
    "TANH": activation("tanh"),
    "TRANSPOSE": transpose,
    **{name: activation("clamp", *bounds) for name, bounds in CLAMPS.items() if name != "NONE"},
}
