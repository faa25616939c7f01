"""The last steps of detectors: from anchors and scores to a few boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.layers.suppression import (
    REALS,
    best_first,
    by_class,
    choose,
    dropping,
    only,
    padded,
    reals,
)

Convention: TypeAlias = Literal["tflite", "nnapi"]


@dataclass(frozen=True, kw_only=True)
class SelectDetections(Layer):
    """Chooses the best boxes of each image that do not overlap a better one.

    Inputs: boxes [images, anchors, 4] as opposite corners, and scores [images, anchors, classes].
    Outputs: float32 boxes [images, rows, 4], int32 classes and float32 scores [images, rows], and
    int32 counts [images]. There are `limit * classes_per_box` rows, and the unused are zeros.
    """

    arity = (2, 2)

    limit: int
    """The most boxes for each image."""
    overlap: float
    """A box is dropped if its intersection over union with a chosen one is larger."""
    threshold: float = 0
    """A box is dropped if its score is lower."""
    limit_per_class: int | None = None
    """If set, each class is suppressed separately ("regular" NMS), and keeps at most this many."""
    classes_per_box: int = 1
    """Without `limit_per_class`, a chosen box gets a row for each of this many best classes."""
    background: bool = True
    """Whether the first score is of the background. Classes are counted from the next."""
    convention: Convention = "tflite"
    """Whose rules apply.

    NNAPI also drops a box that equals a threshold, and counts rows, not boxes.
    """

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        boxes, scores = inputs
        limits = [
            n for n in (self.limit, self.classes_per_box, self.limit_per_class) if n is not None
        ]
        return (
            rules.type_any_of(REALS, boxes=boxes, scores=scores)
            + rules.option_in(Convention, convention=self.convention)
            + rules.holds(min(limits) > 0, f"a limit is {min(limits)}, not positive")
            + (
                rules.rank_is(3, scores=scores)
                or rules.shape_is((*scores.shape[:2], 4), boxes=boxes)
                + rules.holds(scores.shape[2] > self.background, "there is no class")
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        shape = inputs[1].shape[0], self.limit * self.classes_per_box
        classes, counts = TensorInfo(shape, np.int32), TensorInfo(shape[:1], np.int32)
        return TensorInfo((*shape, 4)), classes, TensorInfo(shape), counts

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        boxes, scores = map(reals, arrays, inputs)
        return self.selected(boxes, scores, self.infer(inputs))

    def selected(
        self, boxes: Array, scores: Array, outputs: Sequence[TensorInfo]
    ) -> tuple[Array, ...]:
        results = tuple(np.zeros(info.shape, info.dtype) for info in outputs)
        for image, own in enumerate(scores[..., int(self.background) :]):
            anchors, labels = self._choose(boxes[image], own)
            rows, count = np.arange(labels.size).reshape(labels.shape), labels.size
            if self.convention == "tflite" and self.limit_per_class is None:
                rows = rows[:1] + self.classes_per_box * np.arange(count := len(labels))[:, None]
            parts = boxes[image, anchors], labels, own[anchors, labels]
            for result, part in zip(results, parts, strict=False):
                result[image, rows] = part
            results[3][image] = count
        return results

    def _choose(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        """Returns the chosen anchors, as [count, 1], and the classes of each."""
        drops_equal = self.convention == "nnapi"
        passes = np.greater if drops_equal else np.greater_equal
        rescore = dropping(self.overlap, drops_equal)
        if self.limit_per_class is None:
            best = scores.max(1)
            anchors, _ = choose(
                boxes, only(best, passes(best, self.threshold)), self.limit, rescore
            )
            return anchors[:, None], best_first(scores[anchors])[:, : self.classes_per_box]
        shared = np.broadcast_to(boxes[:, None], (*scores.shape, 4))
        scores = only(scores, passes(scores, self.threshold))
        limit = min(self.limit_per_class, self.limit)
        anchors, labels, final = by_class(shared, scores, 0, limit, rescore)
        kept = best_first(final)[: self.limit, None]
        return anchors[kept], labels[kept]


@dataclass(frozen=True, kw_only=True)
class DetectionPostProcess(SelectDetections):
    """Decodes an SSD's boxes, as (y1, x1, y2, x2), and chooses among them.

    Inputs: encodings [images, anchors, 4 or more], scores [images, anchors, classes], and anchors
    [anchors, 4]. Encodings, anchors and `scales` are (y, x, height, width).
    """

    arity = (3, 3)

    scales: tuple[float, float, float, float] = (10, 10, 5, 5)
    """The divisors of the encodings."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        encodings, scores, anchors = inputs
        reasons = rules.type_any_of(REALS, anchors=anchors) + rules.holds(
            len(self.scales) == 4 and min(self.scales) > 0,
            f"scales {self.scales} are not four positive numbers",
        )
        if ranks := rules.rank_is(3, encodings=encodings):
            return reasons + ranks
        images, count, length = encodings.shape
        boxes = encodings.with_shape((images, count, min(length, 4)))
        return (
            reasons + super().check([boxes, scores]) + rules.shape_is((count, 4), anchors=anchors)
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        # LiteRT decodes in float64, and rounds centres and half sizes to float32.
        encodings, scores, anchors = map(reals, arrays, inputs)
        steps = encodings[..., :4].astype(np.float64) / np.array(self.scales, np.float32)
        centres = (steps[..., :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (0.5 * np.exp(steps[..., 2:]) * anchors[:, 2:]).astype(np.float32)
        boxes = np.concatenate([centres - halves, centres + halves], -1)
        return self.selected(boxes, scores, self.infer(inputs))


@dataclass(frozen=True, kw_only=True)
class SelectProposals(Layer):
    """Chooses the region proposals of a two-stage detector.

    Inputs: boxes [images, count, 4] as (x1, y1, x2, y2), scores [images, count], and the images'
    sizes [images, 2] as (height, width).
    Outputs: float32 scores and boxes, their images, and the count of their rows. Rows are in order
    of image and falling score, and zeros follow them.
    """

    arity = (3, 3)

    overlap: float
    """A box is dropped if its intersection over union with a chosen one reaches this."""
    candidates: int = -1
    """The number of best boxes to consider in each image, or negative for all."""
    limit: int = -1
    """The most boxes for each image. Negative for no limit."""
    min_size: float = 0
    """A box needs sides longer than this, and its centre in the image."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        boxes, scores, sizes = inputs
        return rules.type_any_of(REALS, boxes=boxes, scores=scores, sizes=sizes) + (
            rules.rank_is(2, scores=scores)
            or rules.shape_is((*scores.shape, 4), boxes=boxes)
            + rules.shape_is((scores.shape[0], 2), sizes=sizes)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        images, count = inputs[1].shape
        rows = images * min(n for n in (count, self.candidates, self.limit) if n >= 0)
        indices = TensorInfo((rows,), np.int32)
        return TensorInfo((rows,)), TensorInfo((rows, 4)), indices, indices.with_shape(())

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        parts = []
        for image, (boxes, scores, size) in enumerate(
            zip(*map(reals, arrays, inputs), strict=True)
        ):
            best = best_first(scores)[: self.candidates if self.candidates >= 0 else None]
            boxes, sides = boxes[best], boxes[best, 2:] - boxes[best, :2]
            fits = ((sides > self.min_size) & (boxes[:, :2] + sides / 2 < size[::-1])).all(1)
            rescore = dropping(self.overlap, drops_equal=True)
            chosen, final = choose(boxes, only(scores[best], fits), self.limit, rescore)
            parts.append((final, boxes[chosen], np.full(len(chosen), image)))
        return padded([[part[i] for part in parts] for i in range(3)], self.infer(inputs))
