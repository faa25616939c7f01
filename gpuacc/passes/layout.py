"""Rules that convert images to NHWC, and cancel the transposes that this leaves between layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuacc.graph import Layer, Shape, Tensor
from gpuacc.graph.sizes import same, same_shape
from gpuacc.layers import BroadcastTo, Convolution2d, Reduce, Reshape, Transpose
from gpuacc.layers.conversion import Conversion
from gpuacc.layers.slicing import Slicing, Span
from gpuacc.layers.spatial import TO_NCHW, TO_NHWC, Spatial
from gpuacc.passes.rewrite import Replacement, Rewriter


def channels_last(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Runs an NCHW layer in NHWC, between two transposes."""
    if not (isinstance(layer, Spatial) and layer.layout == "NCHW"):
        return None
    count = 2 if isinstance(layer, Convolution2d) else 1
    turned = [graph.add(Transpose(TO_NHWC), tensor) for tensor in inputs[:count]]
    result = graph.add(replace(layer, layout="NHWC"), *turned, *inputs[count:])
    return graph.add(Transpose(TO_NCHW), result)


def merge_views(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Joins two transposes or two reshapes, and drops a view that does nothing."""
    x, source = inputs[0], inputs[0].producer
    if isinstance(layer, Slicing) and all(map(Span.is_whole, layer.spans(x.shape), x.shape)):
        return x
    if isinstance(layer, BroadcastTo) and same(math.prod(layer.shape), x.info.size):
        return graph.add(Reshape(layer.shape), x)
    if isinstance(layer, Transpose):
        if layer.order == tuple(range(x.info.rank)):
            return x
        if source and isinstance(source.layer, Transpose):
            order = tuple(source.layer.order[axis] for axis in layer.order)
            return graph.add(Transpose(order), *source.inputs)
    if isinstance(layer, Reshape):
        if same_shape(layer.infer([x.info]).shape, x.shape):
            return x
        if source and (isinstance(source.layer, Reshape) or moves_nothing(source.layer, x.shape)):
            return graph.add(layer, *source.inputs)
    return None


def sink_transposes(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Moves a transpose to NCHW below a layer that works in either layout."""
    if not any(is_transposed_image(tensor) for tensor in inputs):
        return None
    output, *_ = layer.outputs([tensor.info for tensor in inputs])
    if isinstance(layer, Reduce) and not layer.keep_dims:
        kept = graph.add(replace(layer, keep_dims=True), *inputs)
        return graph.add(Reshape(output.shape), kept)
    turned = layer.transposed(TO_NHWC) if output.rank == 4 else None
    if turned is None:
        return None
    raised = [graph.add(Reshape((1,) * (4 - t.info.rank) + t.shape), t) if t.info.rank < 4 else t
              for t in inputs]  # fmt: skip
    results = graph.add_all(turned, *[graph.add(Transpose(TO_NHWC), tensor) for tensor in raised])
    return [graph.add(Transpose(TO_NCHW), result) for result in results]


def convert_before_regrouping(
    graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]
) -> Replacement:
    """Moves a conversion before an image's transpose and reshape, which would hide the image."""
    if not (isinstance(layer, Conversion) and (image := regrouped_image(inputs[0]))):
        return None
    if layer.output and layer.output.axis is not None:
        return None
    return graph.reshaped(graph.transposed(graph.add(layer, image), TO_NCHW), inputs[0].shape)


def regrouped_image(x: Tensor) -> Tensor | None:
    """Returns the NHWC image, if `x` is that image transposed to NCHW and then reshaped."""
    if not (x.producer and isinstance(x.producer.layer, Reshape)):
        return None
    turn = x.producer.inputs[0].producer
    return turn.inputs[0] if turn and turn.layer == Transpose(TO_NCHW) else None


def moves_nothing(layer: Layer, output: Shape) -> bool:
    """Whether `layer` is a transpose that only moves axes of length 1."""
    if not isinstance(layer, Transpose):
        return False
    longer = [axis for axis, length in zip(layer.order, output, strict=True) if not same(length, 1)]
    return longer == sorted(longer)


def is_transposed_image(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.layer == Transpose(TO_NCHW)
