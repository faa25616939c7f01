"""Layers that pick, repeat or split elements by position."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules
from gpuacc.graph.sizes import same


class Span(NamedTuple):
    """The indices that a slice takes along an axis. Unlike a `range`, it may be symbolic."""

    start: int
    length: int
    step: int

    @staticmethod
    def of(part: slice, size: int) -> Span:
        step = part.step or 1
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(end: int | None, default: int) -> int:
            if end is None:
                return default
            return max(end + size, low) if end < 0 else min(end, high)

        first, last = (low, high) if step > 0 else (high, low)
        start, stop = place(part.start, first), place(part.stop, last)
        distance = stop - start if step > 0 else start - stop
        return Span(start, max((distance + abs(step) - 1) // abs(step), 0), step)

    def is_whole(self, size: int) -> bool:
        return same(self.length, size) and (self.step > 0 or same(size, 1) or same(size, 0))


@dataclass(frozen=True)
class Slicing(Layer):
    """The base of layers that take one Python slice along each axis."""

    only_moves = True

    @abstractmethod
    def slices(self, shape: Shape) -> tuple[slice, ...]: ...

    def spans(self, shape: Shape) -> list[Span]:
        return [Span.of(part, n) for n, part in zip(shape, self.slices(shape), strict=True)]

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(span.length for span in self.spans(inputs[0].shape))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0][self.slices(inputs[0].shape)]

    def gives_view(self, is_contiguous: bool) -> bool:
        return True


@dataclass(frozen=True)
class StridedSlice(Slicing):
    """x[start:stop:step] along each axis, as in Python. Ends may be negative or `None`."""

    starts: tuple[int | None, ...]
    stops: tuple[int | None, ...]
    steps: tuple[int, ...]

    @staticmethod
    def along(
        axis: int, rank: int, start: int | None, stop: int | None, step: int = 1
    ) -> StridedSlice:
        """Returns a slice along one axis, which takes the other axes whole."""
        axis %= rank
        ends = [tuple(end if a == axis else None for a in range(rank)) for end in (start, stop)]
        return StridedSlice(ends[0], ends[1], tuple(step if a == axis else 1 for a in range(rank)))

    def slices(self, shape: Shape) -> tuple[slice, ...]:
        return tuple(map(slice, self.starts, self.stops, self.steps))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        lengths = {len(self.starts), len(self.stops), len(self.steps)}
        return (
            rules.not_per_axis(input=x)
            + rules.holds(
                lengths == {x.rank}, f"starts, stops and steps need {x.rank} entries each"
            )
            + rules.holds(0 not in self.steps, "a step is 0")
        )

    def transposed(self, order: Shape) -> Layer | None:
        return StridedSlice(*(tuple(row[axis] for axis in order) for row in vars(self).values()))


@dataclass(frozen=True)
class Slice(Slicing):
    """`size` elements from `begin` along each axis. A size of -1 takes the rest."""

    begin: Shape
    size: Shape

    def slices(self, shape: Shape) -> tuple[slice, ...]:
        pairs = zip(self.begin, self.size, strict=True)
        return tuple(slice(begin, None if size == -1 else begin + size) for begin, size in pairs)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        axes = zip(self.begin, self.size, x.shape, strict=False)
        return rules.not_per_axis(input=x) + rules.holds(
            len(self.begin) == len(self.size) == x.rank
            and all(
                begin >= 0 and size >= -1 and begin + max(size, 0) <= n for begin, size, n in axes
            ),
            f"size {list(self.size)} from {list(self.begin)} is not within {list(x.shape)}",
        )

    def transposed(self, order: Shape) -> Layer | None:
        return Slice(*(tuple(row[axis] for axis in order) for row in (self.begin, self.size)))


@dataclass(frozen=True)
class Reverse(Slicing):
    """Reverses `axes`."""

    axes: Shape

    def slices(self, shape: Shape) -> tuple[slice, ...]:
        turned = {axis % len(shape) for axis in self.axes}
        return tuple(slice(None, None, -1 if axis in turned else 1) for axis in range(len(shape)))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.not_per_axis(input=inputs[0]) + rules.axes_in_range(inputs[0].rank, self.axes)


@dataclass(frozen=True)
class Splitter(Layer):
    """Cuts `axis` into pieces of these sizes, with an output for each."""

    only_moves = True

    axis: int
    sizes: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.not_per_axis(input=x) + (
            rules.axes_in_range(x.rank, [self.axis])
            or rules.holds(
                self.sizes
                and all(n >= 0 for n in self.sizes)
                and sum(self.sizes) == x.shape[self.axis],
                f"sizes {list(self.sizes)} do not add up to {x.shape[self.axis]}",
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        (x,), axis = inputs, self.axis % inputs[0].rank
        return tuple(x.with_shape((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in self.sizes)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        return tuple(np.split(arrays[0], np.cumsum(self.sizes)[:-1], self.axis))

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True)
class Stack(Layer):
    """Joins inputs of one shape along a new axis."""

    arity = (1, None)

    axis: int = 0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        named = {f"input {i}": info for i, info in enumerate(inputs)}
        return (
            rules.types_equal(**named)
            + rules.quantizations_equal(**named)
            + rules.not_per_axis(**named)
            + rules.shape_is(inputs[0].shape, **named)
            + rules.axes_in_range(inputs[0].rank + 1, [self.axis])
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, axis = inputs[0], self.axis % (inputs[0].rank + 1)
        return x.with_shape((*x.shape[:axis], len(inputs), *x.shape[axis:]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.stack(arrays, self.axis)


@dataclass(frozen=True)
class BroadcastTo(Layer):
    """Repeats axes of length 1, and adds leading ones, to fill `shape`."""

    only_moves = True

    shape: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        sizes = zip(reversed(x.shape), reversed(self.shape), strict=False)
        return rules.not_per_axis(input=x) + rules.holds(
            x.rank <= len(self.shape)
            and all(same(have, 1) or have in (want, 1) for have, want in sizes),
            f"cannot broadcast {list(x.shape)} to {list(self.shape)}",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(self.shape)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.broadcast_to(arrays[0], self.shape)


@dataclass(frozen=True)
class Tile(Layer):
    """Repeats the whole input along each axis."""

    only_moves = True

    multiples: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.not_per_axis(input=x) + rules.holds(
            len(self.multiples) == x.rank and all(n >= 0 for n in self.multiples),
            f"multiples {list(self.multiples)} are not {x.rank} numbers from 0",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        return x.with_shape(n * times for n, times in zip(x.shape, self.multiples, strict=True))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.tile(arrays[0], self.multiples)
