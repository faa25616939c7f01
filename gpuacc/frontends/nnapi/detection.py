"""The operations of object detectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuacc import layers
from gpuacc.builder.values import sizes_of
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation, require
from gpuacc.graph import Shape, Tensor, rules
from gpuacc.layers.regions import RegionPooling
from gpuacc.layers.spatial import TO_NHWC
from gpuacc.layers.suppression import Decay

_DECAYS: dict[int, Decay] = {0: "hard", 1: "linear", 2: "gaussian"}


def _math(op: NnapiOperation, operation: str, a: Tensor, b: Tensor | ArrayLike) -> Tensor:
    b = b if isinstance(b, Tensor) else Tensor.of(np.asarray(b, np.float32))
    return op.add(layers.ElementwiseBinary(operation), a, b)


def _halves(op: NnapiOperation, x: Tensor) -> tuple[Tensor, ...]:
    """Splits a last axis of four values into its first pair and its second pair."""
    zeros, rest = (0,) * (x.info.rank - 1), (-1,) * (x.info.rank - 1)
    return tuple(op.add(layers.Slice((*zeros, start), (*rest, 2)), x) for start in (0, 2))


def _corners(op: NnapiOperation, centres: Tensor, sizes: Tensor) -> Tensor:
    halves = _math(op, "mul", sizes, 0.5)
    return op.add(layers.Concat(-1), *(_math(op, way, centres, halves) for way in ("sub", "add")))


def _moved(op: NnapiOperation, boxes: Tensor, deltas: Tensor, images: Tensor) -> Tensor:
    """Applies deltas to boxes, and clips them to `images`, which holds rows of (height, width)."""
    math = partial(_math, op)
    (low, high), (shifts, logs) = _halves(op, boxes), _halves(op, deltas)
    sizes = math("sub", high, low)
    centres = math("add", math("mul", math("add", low, high), 0.5), math("mul", shifts, sizes))
    moved = _corners(op, centres, math("mul", op.add(layers.ElementwiseUnary("exp"), logs), sizes))
    limits = op.add(layers.Gather(1), images, Tensor.of(np.array([[1, 0, 1, 0]], np.int32)))
    return math("min", math("max", moved, 0), limits)


def _require_shapes(op: NnapiOperation, shapes: dict[int, Shape]) -> None:
    """Checks the shapes of inputs that would otherwise be broadcast or reshaped silently."""
    for position, shape in shapes.items():
        require(rules.shape_is(shape, **{f"input {position}": op[position].info}))


def _counted(op: NnapiOperation, results: Sequence[Tensor]) -> list[Tensor]:
    """Cuts padded results to the count of rows that comes last in `results`."""
    *padded, count = results
    (rows,) = sizes_of(op.network, count)
    cut = (layers.Slice((0,) * x.info.rank, (rows, *x.shape[1:])) for x in padded)
    return [op.stored(x, i) for i, x in enumerate(map(op.add, cut, padded))]


def _nhwc(op: NnapiOperation, position: int, layout: int) -> Tensor:
    x = op.floats(position)
    require(rules.rank_is(4, **{f"input {position}": x.info}))
    return op.add(layers.Transpose(TO_NHWC), x) if op.flag(layout) else x


def box_transform(op: NnapiOperation) -> Tensor:
    rows, classes = op[2].info.size, op[1].shape[-1] // 4
    _require_shapes(op, {0: (rows, 4), 1: (rows, classes * 4), 2: (rows,), 3: (op[3].shape[0], 2)})
    boxes = op.add(layers.Reshape((rows, 1, 4)), op.floats(0))
    deltas = op.add(layers.Reshape((rows, classes, 4)), op.floats(1))
    moved = _moved(op, boxes, deltas, op.add(layers.Gather(), op.floats(3), op[2]))
    return op.stored(op.add(layers.Reshape(op[1].shape), moved))


def box_with_nms_limit(op: NnapiOperation) -> Sequence[Tensor]:
    layer = layers.BoxWithNmsLimit(
        threshold=op.real(3),
        limit=op.integer(4),
        decay=op.choice(5, "kernel", _DECAYS),
        overlap=op.real(6),
        sigma=op.real(7),
        floor=op.real(8),
    )
    return _counted(op, op.add_all(layer, op[0], op[1], op[2]))


def generate_proposals(op: NnapiOperation) -> Sequence[Tensor]:
    scores, deltas = _nhwc(op, 0, layout=10), _nhwc(op, 1, layout=10)
    images, height, width, anchors = scores.shape
    _require_shapes(op, {2: (anchors, 4), 3: (images, 2)})
    if deltas.shape != (images, height, width, anchors * 4):
        raise ModelError(f"deltas {op[1].info} do not fit scores {op[0].info}")
    y, x = np.indices((height, width, 1), np.float32)[:2]
    shifts = np.stack([x * op.real(5), y * op.real(4)] * 2, -1)
    placed = op.add(layers.Reshape((-1, 4)), _math(op, "add", op.floats(2), shifts))
    sizes = op.floats(3)
    boxes = _moved(op, placed, op.add(layers.Reshape((images, -1, 4)), deltas), sizes)
    layer = layers.SelectProposals(
        candidates=op.integer(6) or -1, limit=op.integer(7), overlap=op.real(8), min_size=op.real(9)
    )
    scores = op.add(layers.Reshape((images, -1)), scores)
    return _counted(op, op.add_all(layer, boxes, scores, sizes))


def detection_postprocessing(op: NnapiOperation) -> Sequence[Tensor]:
    math, scales, is_regular = partial(_math, op), [*map(op.real, range(3, 7))], op.flag(7)
    _require_shapes(op, {2: (*op[1].shape[1:2], 4)})
    if not min(scales) > 0:
        raise ModelError(f"scales {scales} are not all positive")
    (shifts, logs), (centres, sizes) = _halves(op, op.floats(1)), _halves(op, op.floats(2))
    centres = math("add", centres, math("div", math("mul", sizes, shifts), scales[:2]))
    growth = op.add(layers.ElementwiseUnary("exp"), math("div", logs, scales[2:]))
    layer = layers.SelectDetections(
        limit=op.integer(8),
        classes_per_box=1 if is_regular else op.integer(9),
        limit_per_class=op.integer(10) if is_regular else None,
        threshold=op.real(11),
        overlap=op.real(12),
        convention="nnapi",
    )
    decoded = _corners(op, centres, math("mul", sizes, growth))
    boxes, classes, scores, counts = op.add_all(layer, decoded, op[0])
    if op.flag(13):  # The background is counted among the classes, but unused rows stay 0.
        rows = Tensor.of(np.arange(classes.shape[1], dtype=np.int32))
        is_used = op.add(layers.Comparison("less"), rows, op.add(layers.Reshape((-1, 1)), counts))
        classes = math("add", classes, op.add(layers.Cast(np.int32), is_used))
    return op.stored(scores, 0), op.stored(boxes, 1), classes, counts


def heatmap_max_keypoint(op: NnapiOperation) -> Sequence[Tensor]:
    layer = layers.HeatmapMaxKeypoint(tolerance=1e-3 if op[0].info.dtype == np.float16 else 1e-5)
    results = op.add_all(layer, _nhwc(op, 0, layout=2), op.floats(1))
    return [op.stored(x, i) for i, x in enumerate(results)]


def _regions(op: NnapiOperation, kind: type[RegionPooling], **options: Any) -> Tensor:
    strides = np.array([op.real(5), op.real(6)], np.float32)
    if not (strides > 0).all():
        raise ModelError(f"strides {strides} are not both positive")
    size, layout = (op.integer(3), op.integer(4)), op.layout(len(op.operands) - 1)
    layer = kind(size, scale=(1 / strides).tolist(), layout=layout, **options)
    x = op.floats(0) if op[0].info.quantization else op[0]
    return op.stored(op.add(layer, x, op.floats(1), op[2]))


def roi_align(op: NnapiOperation) -> Tensor:
    samples = op.integer(7), op.integer(8)
    return _regions(op, layers.RoiAlign, samples=samples, zeros_outside=False)


CONVERTERS: dict[str, Converter] = {
    "AXIS_ALIGNED_BBOX_TRANSFORM": box_transform,
    "BOX_WITH_NMS_LIMIT": box_with_nms_limit,
    "DETECTION_POSTPROCESSING": detection_postprocessing,
    "GENERATE_PROPOSALS": generate_proposals,
    "HEATMAP_MAX_KEYPOINT": heatmap_max_keypoint,
    "ROI_ALIGN": roi_align,
    "ROI_POOLING": lambda op: _regions(op, layers.RoiPooling),
}
