"""Decomposes normalizations and rankings into reductions and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc import layers
from gpuacc.graph import Array, Layer, Tensor, TensorInfo
from gpuacc.graph.sizes import same, same_shape, typical, varies
from gpuacc.layers import Activation, ElementwiseBinary, ElementwiseUnary, Reduce, Reshape
from gpuacc.layers.spatial import TO_NCHW
from gpuacc.passes.decompose import parts, widened
from gpuacc.passes.layout import is_transposed_image, regrouped_image
from gpuacc.passes.rewrite import Replacement, Rewriter

_ADD, _SUB, _MUL, _MAX, _POW = map(ElementwiseBinary, ("add", "sub", "mul", "max", "pow"))
_SQUARE, _RSQRT = Activation("square"), ElementwiseUnary("rsqrt")
_FEWEST_PLANES = 16
"""Fewer planes than this, each taken as one row, would leave much of a device idle."""


@dataclass(frozen=True)
class GroupMoments(Layer):
    """Gives each channel of NHWC images its group's mean, and the factor that makes its variance 1.

    The result is [image, 2, 1, channel], with the means first.
    """

    members: int
    """The channels in a group."""
    epsilon: float

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        dtype = x.dtype if x.dtype.itemsize > 4 else np.dtype(np.float32)
        return TensorInfo((x.shape[0], 2, 1, x.shape[3]), dtype)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        batch, _, _, channels = arrays[0].shape
        groups = (
            arrays[0].astype(np.float64).reshape(batch, -1, channels // self.members, self.members)
        )
        means, factors = groups.mean((1, 3)), (groups.var((1, 3)) + self.epsilon) ** -0.5
        return np.stack([means, factors], 1).repeat(self.members, 2)[:, :, None]


def standardized(graph: Rewriter, x: Tensor, members: int, epsilon: float) -> Tensor:
    """Gives each group of `members` channels of each NHWC image mean 0 and variance 1."""
    moments = graph.add(GroupMoments(members, epsilon), x)
    centre, factor = (graph.sliced(moments, 1, slice(n, n + 1)) for n in range(2))
    return graph.add(_MUL, graph.add(_SUB, widened(graph, x), centre), factor)


def scaled_and_shifted(graph: Rewriter, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
    for operation, operand in zip((_MUL, _ADD), operands, strict=False):
        x = graph.add(operation, x, graph.cast(operand, x.info.dtype))
    return x


@parts.register
def _(
    layer: layers.InstanceNormalization, graph: Rewriter, inputs: Sequence[Tensor]
) -> Replacement:
    x, *affine = inputs
    result = standardized(graph, x, 1, layer.epsilon)
    return graph.cast(scaled_and_shifted(graph, result, affine), x.info.dtype)


def planes_as_rows(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Normalizes each plane of an image that lies in memory as NCHW, without transposing it."""
    if not (isinstance(layer, layers.InstanceNormalization) and layer.layout == "NCHW"):
        return None
    x, *affine = inputs
    if is_transposed_image(x) or typical(x.shape[0] * x.shape[1]) < _FEWEST_PLANES:
        return None
    per_plane = (graph.reshaped(each, (each.info.size, 1, 1)) for each in affine)
    y = graph.add(layers.LayerNormalization(axis=2, epsilon=layer.epsilon), widened(graph, x))
    return graph.cast(scaled_and_shifted(graph, y, [*per_plane]), x.info.dtype)


def group_normalization(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Runs a group normalization in NHWC, where the file reshapes NCHW to [batch, group, rest]."""
    (x, *affine), image = inputs, regrouped_image(inputs[0])
    if not (type(layer) is layers.LayerNormalization and layer.axis == 2 and image):
        return None
    batch, _, _, channels = image.shape
    groups = x.shape[1]
    if varies(groups, channels) or channels % groups or not same(x.shape[0], batch):
        return None
    members = channels // groups
    shapes = [(groups, *(1,) * (x.info.rank - 2))]
    if x.info.rank == 4 and same(x.shape[2], members):
        shapes.append((groups, members, 1))
    if not all(any(same_shape(each.shape, shape) for shape in shapes) for each in affine):
        return None
    spread = (
        graph.broadcast(graph.reshaped(each, (groups, -1)), (groups, members)) for each in affine
    )
    y = standardized(graph, image, members, layer.epsilon)
    y = scaled_and_shifted(graph, y, [graph.reshaped(each, (channels,)) for each in spread])
    return graph.reshaped(graph.transposed(graph.cast(y, x.info.dtype), TO_NCHW), x.shape)


@parts.register
def _(layer: layers.L2Normalization, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    if inputs[0].info.quantization:
        return None
    x = widened(graph, inputs[0])
    total = graph.add(Reduce("sum", (layer.axis,), keep_dims=True), graph.add(_SQUARE, x))
    factor = graph.add(_RSQRT, graph.add(_MAX, total, graph.like(x, layer.epsilon)))
    return graph.cast(graph.add(_MUL, x, factor), inputs[0].info.dtype)


@parts.register
def _(layer: layers.Normalization, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    x = widened(graph, inputs[0])
    total = graph.add(_SQUARE, x)
    mean = layers.Pooling2d(
        "average", (layer.size, 1), padding=(layer.reach, (0, 0)), count_padding=True
    )
    for axis in layer.axes:
        before = math.prod(x.shape[: axis % x.info.rank])
        total = graph.add(mean, graph.add(Reshape((before, x.shape[axis], 1, -1)), total))
    linear = Activation("linear", layer.alpha * layer.size ** len(layer.axes), layer.bias)
    base = graph.add(linear, graph.add(Reshape(x.shape), total))
    result = graph.add(_MUL, x, graph.add(_POW, base, graph.like(x, -layer.beta)))
    return graph.cast(result, inputs[0].info.dtype)


@parts.register
def _(layer: layers.LogSoftmax, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    if inputs[0].info.quantization:
        return None
    x, axes = widened(graph, inputs[0]), (layer.axis,)
    shifted = graph.add(_SUB, x, graph.add(Reduce("max", axes, keep_dims=True), x))
    shifted = graph.add(_MUL, shifted, graph.like(x, layer.beta))
    # Use log1p without the maximum's term of 1, which would swamp the small terms.
    peaks = graph.cast(
        graph.add(layers.Comparison("equal"), shifted, graph.like(x, 0)), x.info.dtype
    )
    terms = graph.add(_SUB, graph.add(ElementwiseUnary("exp"), shifted), peaks)
    others, count = (graph.add(Reduce("sum", axes, keep_dims=True), t) for t in (terms, peaks))
    total = graph.add(_ADD, others, graph.add(_SUB, count, graph.like(x, 1)))
    result = graph.add(_SUB, shifted, graph.add(ElementwiseUnary("log1p"), total))
    return graph.cast(result, inputs[0].info.dtype)


@parts.register
def _(layer: layers.ArgMinMax, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    """Finds the extreme value, and then the first or the last index that holds it."""
    x, axis = graph.cast(inputs[0], inputs[0].info.dtype), layer.axis % inputs[0].info.rank
    extreme = Reduce("max" if layer.operation == "max" else "min", (axis,), keep_dims=True)
    holds = graph.add(layers.Comparison("equal"), x, graph.add(extreme, x))
    if x.info.dtype.kind not in "iub":
        holds = graph.add(
            layers.LogicalBinary("or"), holds, graph.add(layers.Comparison("not_equal"), x, x)
        )
    positions = graph.along(graph.arange(x.shape[axis], np.int32), axis, x)
    elsewhere = 0 if layer.last else x.shape[axis] - 1
    candidates = graph.where(holds, positions, elsewhere)
    pick = Reduce("max" if layer.last else "min", (axis,), keep_dims=layer.keep_dims)
    return graph.cast(graph.add(pick, candidates), layer.index_type)
