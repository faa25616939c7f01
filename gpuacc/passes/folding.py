"""Rules that move work from every run to the load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuacc.graph import Array, Layer, Tensor, TensorInfo
from gpuacc.graph.evaluate import folded, static_value
from gpuacc.graph.sizes import contains, map_sizes, same
from gpuacc.layers import ElementwiseBinary, FullyConnected, Pad, Reshape, Transpose
from gpuacc.layers.convolution import Convolution
from gpuacc.layers.size_tensors import Empty
from gpuacc.layers.weighted import Weighted
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.affine import UNBOUNDED


def fold_constants(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Evaluates a layer whose results are the same in every run. Empty tensors always are."""
    outputs = layer.outputs([tensor.info for tensor in inputs])
    if all(info.is_empty for info in outputs):
        return [_empty(graph, info) for info in outputs]
    is_constant = layer.folds and all(tensor.is_static for tensor in inputs)
    if is_constant and any(tensor.info.is_empty for tensor in inputs):
        layer = map_sizes(layer, int)
        inputs = [_with_fixed_sizes(tensor) for tensor in inputs]
    if is_constant and not contains((layer, *(tensor.shape for tensor in inputs))):
        if (key := (layer, tuple(inputs))) not in graph.folded:
            graph.folded[key] = folded(*key)
        return graph.folded[key]
    return None


def _empty(graph: Rewriter, info: TensorInfo) -> Tensor:
    tensor = Tensor(info)
    return _with_fixed_sizes(tensor) if tensor.is_static else graph.add(Empty(info.dtype, info))


def _with_fixed_sizes(tensor: Tensor) -> Tensor:
    """Returns a static tensor as a constant, with guards that fix its symbolic sizes."""
    return Tensor(map_sizes(tensor.info, int), static_value(tensor))


def fold_padding(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Folds zero padding of an NHWC image into the convolution that reads it."""
    source = inputs[0].producer
    if not (isinstance(layer, Convolution) and source and isinstance(source.layer, Pad)):
        return None
    batch, rows, columns, channels = source.layer.widths
    if source.layer.mode != "constant" or source.layer.value != 0 or any(batch + channels):
        return None
    graph.absorb(source)
    padding = np.add(layer.padding, (rows, columns)).tolist()
    return graph.add(replace(layer, padding=padding), source.inputs[0], *inputs[1:])


def fold_scaling(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Folds a per-channel factor or addend into the weights and bias of the layer before it."""
    if not (isinstance(layer, ElementwiseBinary) and layer.operation in ("add", "mul")):
        return None
    x, operand = inputs if not inputs[0].is_constant else inputs[::-1]
    source = graph.sole_producer(x)
    if not (source and isinstance(source.layer, Weighted) and source.layer.clamp == UNBOUNDED):
        return None
    values = _per_channel(operand, x)
    weights, *biases = source.inputs[1:]
    if values is None or not all(tensor.is_constant for tensor in (weights, *biases)):
        return None
    # The weights would become float32.
    if layer.operation == "mul" and weights.info.dtype.itemsize == 2:
        return None
    bias = static_value(biases[0]) if biases else np.zeros_like(values)
    if layer.operation == "mul":
        factors = values.reshape((-1,) + (1,) * (weights.info.rank - 1 - source.layer.filter_axis))
        weights, bias = graph.math("mul", weights, factors), bias * values
    else:
        bias = bias + values
    graph.absorb(source)
    clamped = replace(source.layer, clamp=layer.clamp)
    return graph.add(clamped, source.inputs[0], weights, Tensor.of(bias))


def fold_flatten(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Folds a transpose before a flatten into the weights of the fully connected layer after it."""
    flatten = inputs[0].producer
    if not (isinstance(layer, FullyConnected) and flatten and isinstance(flatten.layer, Reshape)):
        return None
    (flat, weights, *bias), (image,) = inputs, flatten.inputs
    source = image.producer
    if not (source and isinstance(source.layer, Transpose) and weights.is_constant):
        return None
    if source.layer.order[0] != 0 or not same(image.shape[0] * flat.shape[-1], image.info.size):
        return None
    unflattened = static_value(weights).reshape(-1, *image.shape[1:])
    reordered = unflattened.transpose(np.argsort(source.layer.order)).reshape(weights.shape)
    graph.absorb(flatten)
    flat = graph.add(Reshape(flat.shape), source.inputs[0])
    return graph.add(layer, flat, Tensor(weights.info, reordered), *bias)


def _per_channel(operand: Tensor, x: Tensor) -> Array | None:
    """Returns a constant operand as one finite float32 for each channel of `x`, if it is that."""
    if not operand.is_constant or operand.info.dtype != np.float32:
        return None
    if operand.info.rank > x.info.rank:
        return None
    values = static_value(operand)
    if any(n != 1 for n in values.shape[:-1]) or values.size not in (1, x.shape[-1]):
        return None
    return np.broadcast_to(values.ravel(), x.shape[-1]) if np.isfinite(values).all() else None
