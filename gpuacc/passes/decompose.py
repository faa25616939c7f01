"""Breaks composite layers into simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import TypeAlias

import numpy as np

from gpuacc.graph import Layer, Tensor, TensorInfo
from gpuacc.layers import (
    Activation,
    BatchNormalization,
    BlockFullyConnected,
    Comparison,
    Concat,
    Convolution2d,
    DepthwiseConvolution2d,
    DequantizeBlocks,
    ElementwiseBinary,
    FullyConnected,
    Prelu,
    Reshape,
    Select,
    Transpose,
)
from gpuacc.passes.rewrite import Replacement, Rewriter

_WIDEST_CONCAT = 8
"""The most inputs of one `Concat`. Each is a kernel argument, and devices limit those."""

Keeps: TypeAlias = Callable[[Layer, Sequence[TensorInfo]], bool]
"""Whether a backend has a kernel of its own for a composite layer."""


def decompose(
    graph: Rewriter, layer: Layer, inputs: Sequence[Tensor], keeps: Keeps | None = None
) -> Replacement:
    if keeps and keeps(layer, [tensor.info for tensor in inputs]):
        return None
    return parts(layer, graph, inputs)


@singledispatch
def parts(layer: Layer, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    """Returns a layer's decomposition into simpler layers. Modules register one for each type."""
    return None


def widened(graph: Rewriter, x: Tensor) -> Tensor:
    """Widens 16-bit floats to float32, so that sums of squares do not overflow."""
    return graph.cast(x, np.float32) if x.info.is_float and x.info.dtype.itemsize < 4 else x


@parts.register
def _(layer: Prelu, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    x = inputs[0]
    if x.info.quantization:
        return None
    is_negative = graph.add(Comparison("less"), x, Tensor.of(np.zeros((), x.info.dtype)))
    return graph.add(Select(), is_negative, graph.add(ElementwiseBinary("mul"), *inputs), x)


@parts.register
def _(layer: BatchNormalization, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    dtype = inputs[0].info.dtype
    x, *statistics = (graph.cast(t, np.promote_types(dtype, np.float32)) for t in inputs)
    per_channel = Reshape(layer.channel_shape(x.info))
    mean, variance, scale, offset = (graph.add(per_channel, tensor) for tensor in statistics)
    add, sub, mul, div = map(ElementwiseBinary, ("add", "sub", "mul", "div"))
    deviation = graph.add(
        Activation("sqrt"), graph.add(Activation("linear", 1, layer.epsilon), variance)
    )
    factor = graph.add(div, scale, deviation)
    shift = graph.add(sub, offset, graph.add(mul, mean, factor))
    return graph.cast(graph.add(add, graph.add(mul, x, factor), shift), dtype)


@parts.register
def _(layer: Convolution2d, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    x, weights, *bias = inputs
    if layer.groups == 1 or weights.shape[3] != 1:
        return None
    options = {name: value for name, value in vars(layer).items() if name != "groups"}
    weights = graph.add(Transpose((3, 1, 2, 0)), weights)
    return graph.add(DepthwiseConvolution2d(**options), x, weights, *bias)


@parts.register
def _(layer: Concat, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    layer = replace(layer, output=layer.output or inputs[0].info.quantization)
    filled = [tensor for tensor in inputs if not tensor.info.is_empty]
    if len(filled) > _WIDEST_CONCAT:
        starts = range(0, len(filled), _WIDEST_CONCAT)
        filled = [graph.add(layer, *filled[i : i + _WIDEST_CONCAT]) for i in starts]
    return graph.add(layer, *filled) if len(filled) < len(inputs) else None


@parts.register
def _(layer: BlockFullyConnected, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    """Decomposes the layer only for float64, since its own kernels compute in float32."""
    x = inputs[0]
    if all(tensor.info.dtype.itemsize <= 4 for tensor in inputs):
        return None
    weights = graph.add(DequantizeBlocks(format=layer.format), *inputs[1:])
    weights = graph.sliced(weights, 1, slice(x.shape[-1]))
    return graph.add(FullyConnected(), x, graph.cast(weights, x.info.dtype))
