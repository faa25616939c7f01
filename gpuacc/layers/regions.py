"""Pooling over regions of interest."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, TensorInfo, rules
from gpuacc.layers.spatial import Layout, Pair, Spatial
from gpuacc.quant.fixed_point import round_away

RoiMethod: TypeAlias = Literal["average", "max"]

FARTHEST = 2.0**23
"""The limit on a coordinate's magnitude, so that it fits an integer. NaN becomes -FARTHEST."""
_MOST_SAMPLES = 1024


def most_adaptive_samples(length: int) -> int:
    """Returns the most samples per bin along an axis, which bounds the time of a huge box."""
    return 2 * length + 16


@dataclass(frozen=True)
class RegionPooling(Spatial):
    """Divides each box into `size` bins, as (height, width), and gives a pixel for each bin.

    Inputs: images; boxes [count, 4] as (x1, y1, x2, y2); and each box's image, [count].
    A box whose image does not exist gives zeros.
    """

    arity = (3, 3)

    size: Pair
    _: KW_ONLY
    scale: tuple[float, float] = (1, 1)
    """The factors from a box's coordinates to pixels, as (height, width)."""

    @abstractmethod
    def pooled(self, image: Array, first: Array, last: Array) -> Array:
        """Pools the bins of one box, whose corners are (y, x) in float32 pixels."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, boxes, indices = inputs
        reasons = (
            rules.type_any_of(rules.FLOATS, input=x, boxes=boxes)
            + rules.type_any_of(("int32", "int64"), indices=indices)
            + rules.holds(
                len(self.size) == len(self.scale) == 2 and min(self.size + self.scale) > 0,
                f"size {self.size} and scale {self.scale} are not pairs of positive numbers",
            )
        )
        reasons += rules.rank_is(1, indices=indices) or rules.shape_is(
            (indices.size, 4), boxes=boxes
        )
        shape = rules.rank_is(4, input=x) + rules.option_in(Layout, layout=self.layout)
        return reasons + (shape or rules.holds(x.size, "the images have no pixels"))

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, boxes, _ = inputs
        shape = boxes.shape[0], *self.size, self.nhwc_shape(x.shape)[3]
        return x.with_shape(self.own_shape(shape))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        images, indices = self.to_nhwc(arrays[0]).astype(np.float64), arrays[2]
        corners = arrays[1].astype(np.float32).reshape(-1, 2, 2)[..., ::-1]
        corners = np.fmin(np.fmax(corners * np.array(self.scale, np.float32), -FARTHEST), FARTHEST)
        result = np.zeros(self.nhwc_shape(self.infer(inputs).shape))
        for box in np.flatnonzero((indices >= 0) & (indices < len(images))):
            result[box] = self.pooled(images[indices[box]], *corners[box])
        return self.from_nhwc(result)


@dataclass(frozen=True)
class RoiPooling(RegionPooling):
    """The largest pixel that each bin touches, or 0 if it touches none.

    Corners are rounded to pixels, and both belong to the box.
    """

    def pooled(self, image: Array, first: Array, last: Array) -> Array:
        first, last = (round_away(corner).astype(np.float32) for corner in (first, last))
        rows, columns = (self._spans(axis, first[axis], last[axis]) for axis in (0, 1))
        result = np.zeros((*self.size, image.shape[2]))
        for row, column in np.ndindex(self.size):
            if (seen := image[rows[row], columns[column]]).size:
                result[row, column] = seen.max((0, 1))
        return result

    def _spans(self, axis: int, first: Array, last: Array) -> list[slice]:
        step = np.maximum(last - first + 1, 1) / np.float32(self.size[axis])
        edges = np.maximum(step * np.arange(self.size[axis] + 1, dtype=np.float32) + first, 0)
        return [slice(math.floor(start), math.ceil(end)) for start, end in pairwise(edges)]


@dataclass(frozen=True, kw_only=True)
class RoiAlign(RegionPooling):
    """The mean of an even grid of bilinear samples in each bin.

    "max" is ONNX's: the largest of the four weighted pixels of any sample.
    """

    method: RoiMethod = "average"
    samples: Pair = (0, 0)
    """The samples per bin, as (height, width). 0 means the bin's size in pixels, rounded up."""
    half_pixel: bool = False
    """Whether boxes move back by half a pixel. If not, each is at least one pixel large."""
    zeros_outside: bool = True
    """Whether a sample more than a pixel off the image is 0, and not the nearest pixel."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return (
            super().check(inputs)
            + rules.option_in(RoiMethod, method=self.method)
            + rules.holds(
                len(self.samples) == 2 and all(0 <= n <= _MOST_SAMPLES for n in self.samples),
                f"samples {self.samples} are not two numbers from 0 to {_MOST_SAMPLES}",
            )
        )

    def pooled(self, image: Array, first: Array, last: Array) -> Array:
        (rows, down), (columns, across) = (
            self._taps(axis, image.shape[axis], first[axis], last[axis]) for axis in (0, 1)
        )
        if not (rows.size and columns.size):
            return np.zeros(())
        reduce = np.max if self.method == "max" else np.sum
        # Weights are never negative, so the largest term can be found one axis at a time as well.
        strips = reduce(image[rows] * down[..., None, None], 1)
        bins = reduce(strips[:, columns] * across[..., None], 2)
        return np.asarray(
            bins if self.method == "max" else bins * 4 / down[0].size / across[0].size
        )

    def _taps(self, axis: int, length: int, first: Array, last: Array) -> tuple[Array, Array]:
        """Returns, for each bin along an axis, the pixels around its samples and their weights."""
        bins, offset = self.size[axis], 0.5 * self.half_pixel
        first, last = first - offset, last - offset
        extent = last - first if self.half_pixel else np.maximum(last - first, 1)
        adaptive = np.clip(-(-np.ceil(extent) // bins), 0, most_adaptive_samples(length))
        count = self.samples[axis] or int(adaptive)
        step = extent / np.float32(bins)
        starts = first + np.arange(bins, dtype=np.float32)[:, None] * step
        at = starts + (np.arange(count, dtype=np.float32) + 0.5) * step / np.float32(count)
        counts = np.tile(((at >= -1) & (at <= length)) | (not self.zeros_outside), 2)
        share, low = np.modf(at.clip(0, length - 1).astype(np.float64))
        pixels = np.hstack([low, np.minimum(low + 1, length - 1)]).astype(int)
        return pixels, np.hstack([1 - share, share]) * counts
