"""Keeps signals channels-last between the one-dimensional convolutions that run them as images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuacc.graph import Layer, Tensor
from gpuacc.graph.sizes import same_shape
from gpuacc.layers import Concat, Pad, Reshape, Splitter, StridedSlice, Transpose
from gpuacc.layers.elementwise import Elementwise
from gpuacc.layers.spatial import TO_NCHW
from gpuacc.passes.rewrite import Replacement, Rewriter

_IMAGE_AXES = (0, 1, 3)
"""The axes of an NCHW image of height 1 that hold a signal's batch, channels and length."""


def signals_as_images(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Runs a layer before the image is flattened, so that `sink_transposes` can reach it."""
    if not any(map(_is_flattened_image, inputs)):
        return None
    infos = [tensor.info for tensor in inputs]
    outputs = layer.outputs(infos)
    if outputs[0].rank != 3 or any(info.is_per_axis for info in (*infos, *outputs)):
        return None
    if (raised := _for_images(layer)) is None:
        return None
    shapes = [(1, 1, 1, *tensor.shape)[-3:] for tensor in inputs]
    images = [
        graph.add(Reshape((batch, channels, 1, length)), tensor)
        for tensor, (batch, channels, length) in zip(inputs, shapes, strict=True)
    ]
    results = zip(graph.add_all(raised, *images), outputs, strict=True)
    return [graph.add(Reshape(output.shape), result) for result, output in results]


def _for_images(layer: Layer) -> Layer | None:
    match layer:
        case Elementwise():
            return layer
        case Concat() | Splitter():
            return replace(layer, axis=_IMAGE_AXES[layer.axis])
        case Pad(widths=(batch, channels, length)):
            return replace(layer, widths=(batch, channels, (0, 0), length))
        case StridedSlice(starts, stops, steps):
            ends = [(*row[:2], None, row[2]) for row in (starts, stops)]
            return StridedSlice(ends[0], ends[1], (*steps[:2], 1, steps[2]))
        case Transpose(order):
            first, second, third = (_IMAGE_AXES[axis] for axis in order)
            return Transpose((first, second, 2, third))
    return None


def _is_flattened_image(tensor: Tensor) -> bool:
    if not (tensor.producer and isinstance(tensor.producer.layer, Reshape)):
        return False
    (image,) = tensor.producer.inputs
    is_turned = image.producer is not None and image.producer.layer == Transpose(TO_NCHW)
    return is_turned and same_shape(image.shape, (*tensor.shape[:2], 1, *tensor.shape[2:]))
