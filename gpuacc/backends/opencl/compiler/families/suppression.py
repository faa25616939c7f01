"""Non-maximum suppression in one kernel, and the detectors' layers around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc import layers
from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.builder.selection import compacted
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import minimum
from gpuacc.passes.rewrite import Replacement, Rewriter

_MOST_BOXES = 2**24
"""The kernel holds the boxes' indices as floats, which are exact up to here."""


@dataclass(frozen=True)
class Heaps:
    items: int
    """The work-items that share the boxes of one image and class."""
    kind = "heaps"
    fast_paths = frozenset[str]()

    @property
    def work_group(self) -> Shape:
        return (self.items,)

    @property
    def local_bytes(self) -> int:
        return 8 * self.items * (self.items > 1)


@dataclass(frozen=True)
class Suppress(AnchorOp):
    """Inputs: boxes [images, count, 4] and scores [images, classes, count].

    A row of the output has the chosen boxes, -1 where there is none, their scores, and the heaps.
    """

    owns_output = True

    limit: int
    overlap: float
    threshold: float
    drops_equal: bool
    passes_equal: bool = False
    """Whether a score that equals the threshold is enough."""
    sigma: float = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        images, classes, count = inputs[1].shape
        return TensorInfo((images, classes, 2 * minimum(self.limit, count) + 3 * count))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        images, classes, count = inputs[1].shape
        if count >= _MOST_BOXES:
            raise UnsupportedError(f"{count:,} boxes are too many")
        limit = minimum(self.limit, count)
        problem = {"kind": "heaps", "rows": images * classes, "count": count, "limit": limit}
        sizes = (1,) if target.for_cpu else (64, 32, 128, 8, 1)
        s = target.choose(problem, [*map(Heaps, sizes)])
        share = ceil_div(count, s.items)
        target.require_steps(limit * (share + s.items) + share * _MOST_BOXES.bit_length())
        names = {"op": self, "images": images, "classes": classes, "count": count, "limit": limit}
        return KernelSpec("ordering/suppress", "suppress", s, (images * classes * s.items,), names)


def _chosen(graph: Rewriter, op: Suppress, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the chosen boxes' indices and their scores, each [images, classes, limit]."""
    rows, limit = graph.add(op, boxes, scores), minimum(op.limit, scores.shape[2])
    indices, finals = (graph.sliced(rows, 2, slice(n * limit, (n + 1) * limit)) for n in (0, 1))
    return graph.cast(indices, np.int32), finals


def _reals(graph: Rewriter, x: Tensor) -> Tensor:
    return graph.cast(graph.add(layers.Dequantize(), x) if x.info.quantization else x, np.float32)


def _zeros(graph: Rewriter, infos: Sequence[TensorInfo]) -> list[Tensor]:
    return [graph.full(info.shape, 0, info.dtype) for info in infos]


def _pair(graph: Rewriter, x: Tensor) -> tuple[Tensor, Tensor]:
    return graph.sliced(x, -1, slice(2)), graph.sliced(x, -1, slice(2, 4))


def _corners(graph: Rewriter, centres: Tensor, sizes: Tensor) -> Tensor:
    halves = graph.math("mul", sizes, 0.5)
    low, high = graph.math("sub", centres, halves), graph.math("add", centres, halves)
    return graph.add(layers.Concat(2), low, high)


@lower.register
def _(
    layer: layers.NonMaxSuppression, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    outputs = layer.infer([tensor.info for tensor in inputs])
    if not (size := outputs[1].size):
        return _zeros(graph, outputs)
    if layer.sigma and layer.threshold < 0:
        raise UnsupportedError("soft suppression would raise scores below 0, which a heap misses")
    boxes, scores = (_reals(graph, x) for x in inputs)
    if layer.centred:
        boxes = _corners(graph, *_pair(graph, boxes))
    op = Suppress(layer.limit, layer.overlap, layer.threshold, layer.drops_equal, sigma=layer.sigma)
    chosen, finals = _chosen(graph, op, boxes, scores)
    images, labels = (
        graph.broadcast(graph.along(graph.arange(n, np.int32), axis, chosen), chosen.shape)
        for axis, n in enumerate(chosen.shape[:2])
    )
    columns = (graph.reshaped(x, (size, 1)) for x in (images, labels, chosen))
    rows = graph.add(layers.Concat(1), *columns)
    is_real = graph.reshaped(graph.math("greater_equal", chosen, 0), (size,))
    return compacted(graph, is_real, rows, graph.reshaped(finals, (size,)))


@lower.register
def _(
    layer: layers.DetectionPostProcess, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    encodings, scores, anchors = (_reals(graph, x) for x in inputs)
    scales = graph.like(scores, layer.scales)
    scaled = graph.math("div", graph.sliced(encodings, 2, slice(4)), scales)
    (moves, growths), (centres, sizes) = _pair(graph, scaled), _pair(graph, anchors)
    centres = graph.math("add", graph.math("mul", moves, sizes), centres)
    boxes = _corners(graph, centres, graph.math("mul", graph.math("exp", growths), sizes))
    return _selected(layer, graph, boxes, scores)


@lower.register
def _(
    layer: layers.SelectDetections, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    return _selected(layer, graph, *(_reals(graph, x) for x in inputs))


def _selected(
    layer: layers.SelectDetections, graph: Rewriter, boxes: Tensor, scores: Tensor
) -> list[Tensor]:
    outputs = layer.infer([boxes.info, scores.info])
    if not scores.info.size:
        return _zeros(graph, outputs)
    scores = graph.sliced(scores, 2, slice(int(layer.background), None))
    is_nnapi = layer.convention == "nnapi"
    op = Suppress(layer.limit, layer.overlap, layer.threshold, is_nnapi, not is_nnapi)
    if layer.limit_per_class is None:
        spacing = None if is_nnapi else layer.classes_per_box
        found, counted = _together(graph, op, boxes, scores, layer.classes_per_box, spacing)
    else:
        each = replace(op, limit=min(layer.limit_per_class, layer.limit))
        found, counted = _by_class(graph, each, boxes, scores, layer.limit)
    anchors, is_real = found[0], graph.math("greater_equal", found[0], 0)
    corners = graph.add(layers.Gather(1, 1), boxes, graph.math("max", anchors, 0))
    parts = [graph.where(graph.expanded(is_real, 2), corners, 0)]
    parts += [graph.where(is_real, part, 0) for part in found[1:]]
    spare = [(0, 0), (0, outputs[1].shape[1] - anchors.shape[1]), (0, 0)]
    count = graph.reduce("sum", graph.cast(graph.math("greater_equal", counted, 0), np.int32), [1])
    return [*(graph.padded(part, spare[: part.info.rank]) for part in parts), count]


def _together(
    graph: Rewriter, op: Suppress, boxes: Tensor, scores: Tensor, each: int, spacing: int | None
) -> tuple[list[Tensor], Tensor]:
    """Suppresses all classes together, and returns the rows and the anchors that are counted.

    A row is an anchor, a class and a score, and a box has up to `each` rows. With a `spacing`, the
    rows of two boxes start that far apart, and a box counts once.
    """
    best = graph.expanded(graph.reduce("max", scores, [2]), 1)
    chosen = graph.squeezed(_chosen(graph, op, boxes, best)[0], [1])
    own = graph.add(layers.Gather(1, 1), scores, graph.math("max", chosen, 0))
    finals, labels = graph.add_all(layers.TopK(min(each, scores.shape[2])), own)
    parts = [graph.broadcast(graph.expanded(chosen, 2), labels.shape), labels, finals]
    if spacing:
        spare = [(0, 0), (0, 0), (0, spacing - labels.shape[2])]
        parts[0] = graph.math("add", parts[0], 1)  # Padding's 0 then means that there is none.
        parts = [graph.padded(part, spare) for part in parts]
        parts[0] = graph.math("sub", parts[0], 1)
    found = [_flat(graph, part) for part in parts]
    return found, chosen if spacing else found[0]


def _by_class(
    graph: Rewriter, op: Suppress, boxes: Tensor, scores: Tensor, limit: int
) -> tuple[list[Tensor], Tensor]:
    chosen, finals = _chosen(graph, op, boxes, graph.moved(scores, 2, 1))
    finals = _flat(graph, finals)
    finals, places = graph.add_all(layers.TopK(minimum(limit, finals.shape[1])), finals)
    anchors = graph.add(layers.GatherElements(1), _flat(graph, chosen), places)
    return [anchors, graph.math("div", places, chosen.shape[2]), finals], anchors


def _flat(graph: Rewriter, x: Tensor) -> Tensor:
    return graph.reshaped(x, (x.shape[0], math.prod(x.shape[1:])))
