"""Layers that rearrange elements among the batch, spatial and channel axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules
from gpuacc.layers.layout import Pad, Transpose
from gpuacc.layers.spatial import Layout, Pair, Spatial


@dataclass(frozen=True)
class Permute(Layer):
    """Sends input axis `i` to output axis `destinations[i]`: the inverse of `Transpose`."""

    destinations: Shape

    @property
    def transpose(self) -> Transpose:
        return Transpose(tuple(np.argsort(self.destinations)))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return Transpose(self.destinations).check(inputs)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return self.transpose.infer(inputs)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.moveaxis(arrays[0], range(arrays[0].ndim), self.destinations)


@dataclass(frozen=True)
class ChannelShuffle(Layer):
    """Takes one element from each of `groups` equal runs of `axis` in turn."""

    groups: int
    axis: int = -1

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.not_per_axis(input=x) + (
            rules.axes_in_range(x.rank, [self.axis])
            or _divisible({"channels": x.shape[self.axis]}, self.groups)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        order = np.arange(inputs[0].shape[self.axis]).reshape(self.groups, -1).T.ravel()
        return arrays[0].take(order, self.axis)


@dataclass(frozen=True)
class DepthToSpace(Spatial):
    """Spreads each pixel's channels over a square of `block` by `block` pixels."""

    block: int
    _: KW_ONLY
    interleaved: bool = False
    """Whether a square's values for one channel are neighbours, as in PyTorch's pixel shuffle."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return _images(self, inputs[0], 4) or _divisible(
            {"channels": self.nhwc_shape(inputs[0].shape)[3]}, self.block * abs(self.block)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (n, height, width, channels), b = self.nhwc_shape(inputs[0].shape), self.block
        return inputs[0].with_shape(self.own_shape((n, height * b, width * b, channels // (b * b))))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        images, b = self.to_nhwc(arrays[0]), self.block
        result = np.empty(self.nhwc_shape(self.infer(inputs).shape), images.dtype)
        depth = result.shape[3]
        for cell in range(b * b):
            run = slice(cell * depth, (cell + 1) * depth)
            result[:, cell // b :: b, cell % b :: b] = images[
                ..., slice(cell, None, b * b) if self.interleaved else run
            ]
        return self.from_nhwc(result)


@dataclass(frozen=True)
class SpaceToDepth(Spatial):
    """Gathers each square of `block` by `block` pixels into the channels of one."""

    block: int

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        if reasons := _images(self, inputs[0], 4):
            return reasons
        _, height, width, _ = self.nhwc_shape(inputs[0].shape)
        return _divisible({"rows": height, "columns": width}, self.block)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (n, height, width, channels), b = self.nhwc_shape(inputs[0].shape), self.block
        return inputs[0].with_shape(self.own_shape((n, height // b, width // b, channels * b * b)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        images, b = self.to_nhwc(arrays[0]), self.block
        return self.from_nhwc(
            np.concatenate([images[:, i::b, j::b] for i, j in np.ndindex(b, b)], 3)
        )


@dataclass(frozen=True)
class BatchBlocks(Spatial):
    """The base of layers that move the cells of spatial blocks to or from the batch axis."""

    block: Shape
    margins: tuple[Pair, ...]

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,), count = inputs, len(self.block)
        return (
            _images(self, x, x.rank if self.layout == "NHWC" else 4)
            + rules.rank_at_least(count + 1, input=x)
            + rules.holds(min(self.block, default=0) > 0, f"block {self.block} is not positive")
            + rules.holds(
                len(self.margins) == count
                and all(len(m) == 2 and min(m) >= 0 for m in self.margins),
                f"margins {self.margins} are not {count} pairs of numbers from 0",
            )
        )

    def cells(self) -> list[tuple[slice, ...]]:
        return [
            (slice(None), *(slice(at, None, n) for at, n in zip(cell, self.block, strict=True)))
            for cell in np.ndindex(self.block)
        ]

    def parts_of(self, x: TensorInfo) -> tuple[int, Shape, Shape]:
        """Splits a shape into the batch, the axes that have blocks, and the remaining axes."""
        batch, *rest = self.nhwc_shape(x.shape)
        return batch, tuple(rest[: len(self.block)]), tuple(rest[len(self.block) :])


@dataclass(frozen=True)
class SpaceToBatchNd(BatchBlocks):
    """Pads with zeros by `margins`, then moves the cells of each block to the batch."""

    def padding(self, rank: int) -> Pad:
        return Pad(((0, 0), *self.margins, *((0, 0),) * (rank - 1 - len(self.block))))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        if reasons := super().check(inputs):
            return reasons
        axes = zip(self.parts_of(inputs[0])[1], self.margins, self.block, strict=True)
        return [r for n, m, b in axes for r in _divisible({"padded cells": n + sum(m)}, b)]

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, space, rest = self.parts_of(inputs[0])
        sizes = [(n + sum(m)) // b for n, m, b in zip(space, self.margins, self.block, strict=True)]
        return inputs[0].with_shape(self.own_shape((batch * math.prod(self.block), *sizes, *rest)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        padded = self.padding(inputs[0].rank).compute([self.to_nhwc(arrays[0])], inputs)
        return self.from_nhwc(np.concatenate([padded[cell] for cell in self.cells()]))


@dataclass(frozen=True)
class BatchToSpaceNd(BatchBlocks):
    """Moves the batch into blocks of space, then crops by `margins`."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return super().check(inputs) or _divisible(
            {"images": inputs[0].shape[0]}, math.prod(self.block)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, space, rest = self.parts_of(inputs[0])
        sizes = [n * b - sum(m) for n, m, b in zip(space, self.margins, self.block, strict=True)]
        return inputs[0].with_shape(self.own_shape((batch // math.prod(self.block), *sizes, *rest)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (batch, space, rest), cells = self.parts_of(inputs[0]), self.cells()
        sizes = np.multiply(space, self.block)
        whole = np.empty((batch // len(cells), *sizes, *rest), arrays[0].dtype)
        for cell, part in zip(cells, np.split(self.to_nhwc(arrays[0]), len(cells)), strict=True):
            whole[cell] = part
        crop = (
            slice(before, n - after) for n, (before, after) in zip(sizes, self.margins, strict=True)
        )
        return self.from_nhwc(whole[(slice(None), *crop)])


def _images(layer: Spatial, x: TensorInfo, rank: int) -> list[str]:
    return (
        rules.rank_is(rank, input=x)
        + rules.option_in(Layout, layout=layer.layout)
        + rules.not_per_axis(input=x)
    )


def _divisible(counts: dict[str, int], parts: int) -> list[str]:
    return [
        f"{count} {what} do not divide by {parts}"
        for what, count in counts.items()
        if parts < 1 or count % parts
    ]
