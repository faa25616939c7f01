"""Non-maximum suppression.

The number of results depends on the data, so each comes with a count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.quant.affine import dequantize

Rescoring: TypeAlias = Callable[[Array, Array], Array]
"""A function from scores, and overlaps with a chosen box, to new scores. NaN drops a box."""
Decay: TypeAlias = Literal["hard", "linear", "gaussian"]

REALS = (*rules.FLOATS, *rules.QUANTIZED)


def reals(values: Array, info: TensorInfo) -> Array:
    """Returns values in float32, in which the formats' runtimes compare them with thresholds."""
    return dequantize(values, info) if info.quantization else values.astype(np.float32)


def best_first(scores: Array) -> Array:
    """Returns the order of descending scores along the last axis. The lower index wins a tie."""
    return np.argsort(-scores, kind="stable")


def choose(boxes: Array, scores: Array, limit: int, rescore: Rescoring) -> tuple[Array, Array]:
    """Repeatedly takes the best box and rescores the rest, at most `limit` times if that is >= 0.

    Boxes are pairs of opposite corners. Returns the chosen boxes' indices and final scores.
    """
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = (high - low).prod(1), scores.copy()
    left, chosen = np.flatnonzero(~np.isnan(scores)), list[int]()
    while left.size and len(chosen) != limit:
        best = left[scores[left].argmax()]
        chosen.append(best)
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = np.maximum(sides, 0).prod(1)
        overlaps = np.where(shared > 0, shared / (areas[left] + areas[best] - shared), 0)
        scores[left] = rescore(scores[left], overlaps)
        left = left[~np.isnan(scores[left])]
    return np.array(chosen, np.intp), scores[chosen]


def only(scores: Array, condition: Array) -> Array:
    return np.where(condition, scores, np.nan)


def dropping(overlap: float, drops_equal: bool) -> Rescoring:
    """Returns the `Rescoring` that drops boxes which overlap by more than `overlap`."""
    keeps = np.less if drops_equal else np.less_equal
    return lambda scores, overlaps: only(scores, keeps(overlaps, overlap))


def padded(columns: Sequence[Sequence[Array]], outputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
    """Joins each column's parts and pads them with zeros. The last result is the row count."""
    results, count = [], 0
    for parts, info in zip(columns, outputs[:-1], strict=True):
        rows = np.concatenate([np.zeros((0, *info.shape[1:]), info.dtype), *parts])
        results.append(np.zeros(info.shape, info.dtype))
        results[-1][: (count := len(rows))] = rows
    return (*results, np.array(count))


@dataclass(frozen=True, kw_only=True)
class NonMaxSuppression(Layer):
    """Chooses, for each image and class, the best boxes that do not overlap a better one.

    Inputs: boxes [images, count, 4] as opposite corners, and scores [images, classes, count].
    Outputs: int32 rows of (image, class, box), their float32 scores, and the count of the rows.
    Rows are in order of image, class and falling score, and zeros follow them.
    """

    arity = (2, 2)

    limit: int
    """The most boxes for each image and class."""
    overlap: float
    """A box is dropped if its intersection over union with a chosen one is larger."""
    drops_equal: bool = False
    """Whether a box is also dropped if its overlap equals `overlap`, as in TFLite."""
    threshold: float = -math.inf
    """A box needs a score above this."""
    sigma: float = 0
    """If positive, a box that stays has its score multiplied by exp(-overlap^2 / (2 * sigma))."""
    centred: bool = False
    """Whether a box is a centre and a size."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        boxes, scores = inputs
        return (
            rules.type_any_of(REALS, boxes=boxes, scores=scores)
            + rules.holds(self.limit >= 0, f"limit is {self.limit}, less than 0")
            + rules.holds(self.sigma >= 0, f"sigma is {self.sigma}, less than 0")
            + (
                rules.rank_is(3, scores=scores)
                or rules.shape_is((scores.shape[0], scores.shape[2], 4), boxes=boxes)
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        images, classes, count = inputs[1].shape
        rows = images * classes * min(self.limit, count)
        return TensorInfo((rows, 3), np.int32), TensorInfo((rows,)), TensorInfo((), np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        boxes, scores = map(reals, arrays, inputs)
        if self.centred:
            centres, sizes = boxes[..., :2], boxes[..., 2:]
            boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
        scores, rows, finals = only(scores, scores > self.threshold), [], []
        for image, label in np.ndindex(scores.shape[:2]):
            chosen, final = choose(boxes[image], scores[image, label], self.limit, self._rescore)
            rows.append(np.stack(np.broadcast_arrays(image, label, chosen), 1))
            finals.append(final)
        return padded([rows, finals], self.infer(inputs))

    def _rescore(self, scores: Array, overlaps: Array) -> Array:
        if self.sigma:
            scores = scores * np.exp(-0.5 / self.sigma * overlaps * overlaps)
            scores = only(scores, scores > self.threshold)
        return dropping(self.overlap, self.drops_equal)(scores, overlaps)


@dataclass(frozen=True, kw_only=True)
class BoxWithNmsLimit(Layer):
    """Soft suppression among regions that have a box for each class. Class 0 is the background.

    Inputs: scores [regions, classes], boxes [regions, classes * 4], and each region's image, with
    those of one image together.
    Outputs: float32 scores, boxes, classes, images, and the count of their rows. Rows are in order
    of image, class and falling score, and zeros follow them.
    """

    arity = (3, 3)

    threshold: float
    """A box needs a score above this."""
    limit: int = -1
    """The most boxes for each image. Negative for no limit."""
    decay: Decay = "hard"
    """How scores decay: to 0 or by 1 - IoU if IoU reaches `overlap`, or by exp(-IoU^2 / sigma)."""
    overlap: float = 0.5
    sigma: float = 1
    floor: float = 0
    """A box is dropped once its score decays below this."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        scores, boxes, images = inputs
        return (
            rules.type_any_of(REALS, scores=scores, boxes=boxes)
            + rules.type_is("int32", images=images)
            + rules.option_in(Decay, decay=self.decay)
            + (
                rules.rank_is(2, scores=scores)
                or rules.shape_is((scores.shape[0], 4 * scores.shape[1]), boxes=boxes)
                + rules.shape_is(scores.shape[:1], images=images)
                + rules.holds(scores.shape[1] > 1, "there is no class but the background")
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        regions, classes = inputs[0].shape
        labels = TensorInfo((regions * (classes - 1),), np.int32)
        boxes = inputs[1].with_shape((labels.size, 4))
        return TensorInfo(labels.shape), boxes, labels, labels, TensorInfo((), np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        scores, images = reals(arrays[0], inputs[0]), arrays[2]
        stored = arrays[1].reshape(*scores.shape, 4)
        boxes = reals(arrays[1], inputs[1]).reshape(stored.shape)
        scores, parts = only(scores, scores > self.threshold), []
        for run in np.split(np.arange(len(images)), np.flatnonzero(np.diff(images)) + 1):
            regions, labels, final = by_class(boxes[run], scores[run], 1, self.limit, self._rescore)
            kept = np.sort(best_first(final)[: self.limit if self.limit >= 0 else None])
            regions, labels = run[regions[kept]], labels[kept]
            parts.append((final[kept], stored[regions, labels], labels, images[regions]))
        return padded(list(zip(*parts, strict=True)), self.infer(inputs))

    def _rescore(self, scores: Array, overlaps: Array) -> Array:
        if self.decay == "gaussian":
            factors = np.exp(-overlaps * overlaps / self.sigma)
        else:
            factors = np.where(
                overlaps < self.overlap, 1, (1 - overlaps) * (self.decay == "linear")
            )
        return only(scores * factors, scores * factors >= self.floor)


def by_class(
    boxes: Array, scores: Array, first: int, limit: int, rescore: Rescoring
) -> tuple[Array, ...]:
    """Runs `choose` for each class from `first` on, given boxes [count, classes, 4].

    Returns the chosen boxes' indices, classes and scores, in order of class.
    """
    parts = []
    for label in range(first, scores.shape[1]):
        chosen, final = choose(boxes[:, label], scores[:, label], limit, rescore)
        parts.append((chosen, np.full(len(chosen), label), final))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
