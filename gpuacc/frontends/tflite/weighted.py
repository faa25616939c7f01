"""Convolutions and matrix multiplications."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from gpuacc import layers
from gpuacc.builder.blocks import packed_product, real_matrix
from gpuacc.errors import ModelError
from gpuacc.frontends.tflite.conversions import centred, real_weights
from gpuacc.frontends.tflite.images import padding, same_margins
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.frontends.tflite.shapes import dilated
from gpuacc.graph import Quantization, Shape, Tensor
from gpuacc.layers.spatial import NO_PADDING, Pair
from gpuacc.quant.affine import UNBOUNDED

_FEWEST_PACKED_WEIGHTS = 2**16


def _operands(op: TfliteOperation, x: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Returns a layer's operands. Quantized weights are dequantized if the input is float."""
    op.options.ignore("QuantizedBiasType", "AsymmetricQuantizeInputs")
    if x.info.dtype.kind == "f":
        weights = op.cast(real_weights(op, weights), x.info.dtype)
    if bias is None or not bias.info.size:
        return [x, weights]
    return [x, weights, op.reshaped(bias, (-1,)) if bias.info.rank != 1 else bias]


def _summed_as_declared(op: TfliteOperation, operands: list[Tensor]) -> list[Tensor]:
    """Adds a zero int32 bias if one is declared but absent, since it decides int16 rounding."""
    if len(operands) == 2 and op.options.get("QuantizedBiasType") == tflite.TensorType.INT32:
        is_16_bit = operands[0].info.dtype == np.int16
        return operands + [Tensor.of(np.zeros(operands[1].shape[0], np.int32))] * is_16_bit
    return operands


def _window_options(op: TfliteOperation) -> dict[str, Any]:
    dilation = op.options.get("DilationHFactor"), op.options.get("DilationWFactor")
    return {
        "stride": op.stride,
        "dilation": dilation,
        "padding": padding(op, op[1].shape[1:3], op.stride, dilation),
        "clamp": op.clamp,
        "output": op.output.quantization,
    }


def convolution(op: TfliteOperation) -> Tensor:
    layer = layers.Convolution2d(groups=op[0].shape[-1] // op[1].shape[-1], **_window_options(op))
    return op.add(layer, *_summed_as_declared(op, _operands(op, op[0], op[1], op.optional(2))))


def depthwise(op: TfliteOperation) -> Tensor:
    op.options.ignore("DepthMultiplier")  # LiteRT too takes it from the shapes.
    layer = layers.DepthwiseConvolution2d(**_window_options(op))
    return op.add(layer, *_operands(op, op[0], op[1], op.optional(2)))


def fully_connected(op: TfliteOperation) -> Tensor:
    x = op[0]
    if not op.options.get("KeepNumDims") and x.shape[1:] != op[1].shape[1:]:
        x = op.reshaped(x, (-1, op[1].shape[-1]))
    weights = op[1]
    if x.info.type_name == "QAsymmU8" and op.output.dtype == np.int16:  # As in the first LSTMs.
        signed = Quantization(weights.info.qparams.scale, weights.info.qparams.zero_point - 128)
        weights = op.add(layers.Quantize(np.int8, signed), weights)
        x = op.cast(x, np.int16, x.info.quantization)
    if x.info.is_float and (y := packed_product(op, x, _in_blocks(op, weights))):
        op.options.ignore("QuantizedBiasType", "AsymmetricQuantizeInputs")
        y = (
            op.math("add", y, op.reshaped(op[2], (-1,)))
            if op.optional(2) and op[2].info.size
            else y
        )
        return y if op.clamp == UNBOUNDED else op.clamped(y, *op.clamp)
    layer = layers.FullyConnected(clamp=op.clamp, output=op.output.quantization)
    return op.add(layer, *_operands(op, x, weights, op.optional(2)))


def _in_blocks(op: TfliteOperation, weights: Tensor) -> Tensor:
    """Packs large dynamic-range weights as one block per row, so that they stay quantized."""
    info, values = weights.info, weights.data
    is_large = info.dtype == np.int8 and info.rank == 2 and info.size >= _FEWEST_PACKED_WEIGHTS
    if values is None or not (is_large and info.quantization) or info.qparams.axis not in (None, 0):
        return weights
    scales = np.broadcast_to(info.qparams.arrays(2)[0], (len(values), 1)).astype(np.float32)
    return real_matrix(op, values, scales, None, math.ceil(values.shape[1] / 32) * 32)


def batch_matmul(op: TfliteOperation) -> Tensor:
    """Converts BATCH_MATMUL. A single weight matrix gives a `FullyConnected`, which is packed."""
    a, b = _operands(op, op[0], op[1], None)
    transpose_a, transpose_b = (bool(op.options.get(name)) for name in ("AdjX", "AdjY"))
    output = op.output.quantization
    if op.output.dtype == np.int32:  # The sums are not rescaled.
        a, b = centred(op, a), centred(op, b)
    # Weights with one scale stay a `BatchMatMul`, because that rounds differently.
    are_weights = b.info.is_per_axis or (b.is_static and b.info.dtype.kind == "f")
    if are_weights and b.info.rank == 2 and not transpose_a:
        weights = b if transpose_b else op.add(layers.Transpose((1, 0)), b)
        return op.add(layers.FullyConnected(output=output), a, weights)
    layer = layers.BatchMatMul(transpose_a=transpose_a, transpose_b=transpose_b, output=output)
    return op.add(layer, a, b)


def _crops(
    given: Shape, wanted: Shape, spans: Sequence[int], strides: Shape, is_same: bool
) -> list[Pair]:
    """Returns the (before, after) crops that give a transposed convolution its wanted size."""
    crops = []
    for size, output, span, stride in zip(given, wanted, spans, strides, strict=True):
        before = same_margins(output, span, stride)[0] if is_same else 0
        crops.append((before, (size - 1) * stride + span - before - output))
    return crops


def transpose_convolution(op: TfliteOperation) -> Tensor:
    weights, x = op[1], op[2]
    wanted = op.extents(0)[1:3]
    down, across = _crops(x.shape[1:3], wanted, weights.shape[1:3], op.stride, op.pads_to_same)
    layer = layers.TransposeConvolution2d(
        stride=op.stride, padding=(down, across), clamp=op.clamp, output=op.output.quantization
    )
    return op.add(layer, *_summed_as_declared(op, _operands(op, x, weights, op.optional(3))))


def transpose_convolution_with_bias(op: TfliteOperation) -> Tensor:
    """Converts MediaPipe's Convolution2DTransposeBias, whose options are a C structure."""
    mode, across, down = struct.unpack_from("<3i", op.options.custom)
    if mode not in (1, 2):
        raise ModelError(f"padding {mode} is neither SAME (1) nor VALID (2)")
    given, stride = op[0].shape[1:3], (down, across)
    same = tuple(size * step for size, step in zip(given, stride, strict=True))
    rows, columns = _crops(given, same, op[1].shape[1:3], stride, True) if mode == 1 else NO_PADDING
    layer = layers.TransposeConvolution2d(stride=stride, padding=(rows, columns))
    return op.add(layer, *_operands(op, op[0], op[1], op[2]))


def _volume_options(op: TfliteOperation) -> tuple[Shape, Shape]:
    stride = tuple(op.options.get(f"Stride{axis}") for axis in "DHW")
    return stride, tuple(op.options.get(f"Dilation{axis}Factor") for axis in "DHW")


def convolution_3d(op: TfliteOperation) -> Tensor:
    stride, dilation = _volume_options(op)
    margins = padding(op, op[1].shape[:3], stride, dilation)
    layer = layers.Convolution3d(stride=stride, dilation=dilation, padding=margins, clamp=op.clamp)
    return op.add(layer, op[0], op.add(layers.Transpose((4, 0, 1, 2, 3)), op[1]), *op.present(2))


def transpose_convolution_3d(op: TfliteOperation) -> Tensor:
    """Converts CONV_3D_TRANSPOSE to a convolution of the zero-dilated input by mirrored filters."""
    (stride, dilation), weights, x = _volume_options(op), op[1], op[2]
    spans = [(n - 1) * step + 1 for n, step in zip(weights.shape[:3], dilation, strict=True)]
    crops = _crops(x.shape[1:4], op.integers(0)[1:4], spans, stride, op.pads_to_same)
    margins = np.subtract(spans, 1)[:, None] - crops
    weights = op.add(layers.Transpose((3, 0, 1, 2, 4)), op.add(layers.Reverse((0, 1, 2)), weights))
    layer = layers.Convolution3d(dilation=dilation, padding=margins.tolist(), clamp=op.clamp)
    return op.add(layer, dilated(op, x, (1, *stride, 1), op.like(x, 0)), weights, *op.present(3))


CONVERTERS: dict[str, Converter] = {
    "BATCH_MATMUL": batch_matmul,
    "CONV_2D": convolution,
    "CONV_3D": convolution_3d,
    "CONV_3D_TRANSPOSE": transpose_convolution_3d,
    "Convolution2DTransposeBias": transpose_convolution_with_bias,
    "DEPTHWISE_CONV_2D": depthwise,
    "FULLY_CONNECTED": fully_connected,
    "TRANSPOSE_CONV": transpose_convolution,
}
