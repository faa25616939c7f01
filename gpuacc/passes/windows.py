"""Decomposes transposed and 3-D convolutions and poolings into plain 2-D ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Quantization, Tensor, TensorInfo
from gpuacc.layers import Cast, Pad, Reshape
from gpuacc.passes.decompose import parts
from gpuacc.passes.movement import dealt
from gpuacc.passes.rewrite import Replacement, Rewriter


@parts.register
def _(
    layer: layers.TransposeConvolution2d, graph: Rewriter, inputs: Sequence[Tensor]
) -> Replacement:
    """Uses a plain convolution that computes the output's stride x stride phases as channels."""
    x, weights, *biases = inputs
    if not weights.info.size:
        raise UnsupportedError("the weights are empty, but the output is not")
    y = layer.infer([tensor.info for tensor in inputs])
    (down, across), groups, filters = layer.stride, layer.groups, weights.shape[0]
    taps = [
        -(-span // s)
        for span, s in zip(layer.window(weights.shape).span, layer.stride, strict=True)
    ]
    # Which filter each channel of the convolution takes its bias and its scale from.
    origins = np.arange(filters).reshape(groups, 1, -1).repeat(down * across, 1).ravel()

    padding, begin = [], []
    for axis, stride in enumerate(layer.stride):
        start = layer.padding[axis][0]
        first, end = min(start // stride, 0), -(-(start + y.shape[1 + axis]) // stride)
        padding.append((taps[axis] - 1 - first, max(end - x.shape[1 + axis], 0)))
        begin.append(start - first * stride)
    convolution = layers.Convolution2d(
        padding=(padding[0], padding[1]),
        groups=groups,
        clamp=layer.clamp,
        output=layer.output,
        integer_sums=layer.integer_sums,
    )
    phases = graph.add(
        convolution,
        x,
        _labelled(graph, _phase_weights(layer, graph, weights, taps), weights.info, origins),
        *(graph.add(layers.Gather(), bias, Tensor.of(origins.astype(np.int32))) for bias in biases),
    )
    batch, height, width, _ = phases.shape
    split = (batch, height, width, groups, down, across, -1)
    whole = dealt(
        graph, phases, split, (0, 1, 4, 2, 5, 3, 6), (batch, height * down, width * across, filters)
    )
    return graph.add(layers.Slice((0, *begin, 0), y.shape), whole)


def _phase_weights(
    layer: layers.TransposeConvolution2d, graph: Rewriter, weights: Tensor, taps: Sequence[int]
) -> Tensor:
    zeros = set(weights.info.qparams.zero_points) if weights.info.quantization else {0}
    if len(zeros) > 1:
        raise UnsupportedError("the filters have different zero points")
    (filters, height, width, depth), (down, across), zero = weights.shape, layer.stride, zeros.pop()
    w = graph.add(
        Reshape((filters, height, 1, width, 1, depth)), graph.cast(weights, weights.info.dtype)
    )
    gaps = ((0, 0), (0, 0), (0, layer.dilation[0] - 1), (0, 0), (0, layer.dilation[1] - 1), (0, 0))
    w = graph.add(Pad(gaps, value=zero), w)
    w = graph.add(Reshape((filters, height * layer.dilation[0], -1, depth)), w)
    w = graph.add(Pad(((0, 0), (0, down), (0, across), (0, 0)), value=zero), w)
    w = graph.add(layers.Slice((0,) * 4, (-1, taps[0] * down, taps[1] * across, -1)), w)
    split = (layer.groups, -1, taps[0], down, taps[1], across, depth)
    w = dealt(graph, w, split, (0, 3, 5, 1, 2, 4, 6), (-1, *taps, depth))
    return graph.add(layers.Reverse((1, 2)), w)


def _labelled(
    graph: Rewriter, quants: Tensor, like: TensorInfo, filters: Sequence[int] | np.ndarray
) -> Tensor:
    """Gives rearranged weights the quantization of the filters that they came from."""
    quantization = like.quantization
    if quantization is None:
        return quants
    if like.is_per_axis:
        scales, zeros = (
            np.take(row, filters) for row in (quantization.scales, quantization.zero_points)
        )
        quantization = Quantization(scales, zeros, axis=0)
    return graph.add(Cast(like.dtype, quantization), quants)


@parts.register
def _(layer: layers.Convolution3d, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    """Uses a 2-D convolution, with the planes under the window stacked as more channels."""
    x, weights, *bias = inputs
    filters, _, height, width, _ = weights.shape
    padded = graph.add(Pad(((0, 0), layer.padding[0], (0, 0), (0, 0), (0, 0))), x)
    planes = layer.planes(x.shape, weights.shape).astype(np.int32)
    stacks = graph.add(layers.Gather(1), padded, Tensor.of(planes))
    count, pixels = x.shape[0] * len(planes), x.shape[2] * x.shape[3]
    split = (count, weights.shape[1], pixels * layer.groups, -1)
    images = dealt(graph, stacks, split, (0, 2, 1, 3), (count, *x.shape[2:4], -1))
    plain = graph.cast(weights, weights.info.dtype)
    flat = dealt(graph, plain, weights.shape, (0, 2, 3, 1, 4), (filters, height, width, -1))
    result = graph.add(
        layer.planar, images, _labelled(graph, flat, weights.info, range(filters)), *bias
    )
    return graph.add(Reshape(layer.output_shape(x.shape, weights.shape)), result)


@parts.register
def _(layer: layers.Pooling3d, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,) = inputs
    for pooling, shape in layer.steps(x.shape):
        x = graph.add(pooling, graph.add(Reshape(shape), x))
    return graph.add(Reshape(layer.infer([inputs[0].info]).shape), x)
