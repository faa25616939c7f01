"""Makes up sizes and choices, to find those that an export's variants do not serve yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpuacc.backends.base import Value
from gpuacc.graph import Array, Network, Shape
from gpuacc.graph.sizes import current, expression, is_fixed
from gpuacc.module.expressions import evaluator
from gpuacc.module.format import Branch, Read, Step
from gpuacc.runtime.executor import Executor, Log

_FEW, _MANY = 6, 127
_NEAR_POWERS = (2**power + step for power in range(6, 13) for step in (-1, 0, 1))
_SIZES = (*range(34), 48, 96, 100, 200, *_NEAR_POWERS)
"""The sizes to try for one dimension. Models treat small ones apart, and have limits at powers."""


class Explorer(Executor):
    """Notes the choices that the data makes, and can make some of them another way."""

    forced: Mapping[str, Array] = {}
    """By a step's name, the value that the step gets in place of the one that it reads."""
    others: dict[str, list[Array]]
    """By a step's name, other values that the step might have read."""

    def _step(
        self, step: Step, inputs: list[Value], sizes: list[int], kept: list[bool], log: Log
    ) -> list[Value]:
        if isinstance(step.command, Branch | Read):
            seen = np.asarray(inputs[0])
            inputs[0] = self.forced.get(step.name, seen)
            if seen.size == 1 and seen.dtype.kind in "biu":
                numbers = (0, 1) if seen.dtype == bool else (0, 1, _FEW, _MANY)
                self.others[step.name] = [np.full_like(seen, n) for n in numbers if n != seen]
        return super()._step(step, inputs, sizes, kept, log)


def grown(shapes: Sequence[Shape], first: Sequence[Shape]) -> Iterator[list[Shape]]:
    """Yields the shapes with a small and then a large size wherever they differ from `first`."""
    for size in (_FEW, _MANY):
        yield [
            tuple(n if n == old else size for n, old in zip(shape, earlier, strict=True))
            if len(shape) == len(earlier)
            else shape
            for shape, earlier in zip(shapes, first, strict=True)
        ]


class Dimensions:
    """The sizes of a traced network's inputs that can change on their own.

    A size is known by its position among the axes of all inputs. Guards tie the others to these.
    """

    def __init__(self, network: Network) -> None:
        shapes = [tensor.shape for tensor in network.inputs.values()]
        sizes = [size for shape in shapes for size in shape]
        self.usual = [*map(current, sizes)]
        self.free = [at for at, size in enumerate(sizes) if expression(size) == ("s", at)]
        self.fixed = {at for at, size in enumerate(sizes) if is_fixed(size)}
        self._is_empty = [not all(map(current, shape)) for shape in shapes for _ in shape]
        self._tied = [at for at in range(len(sizes)) if at not in (*self.free, *self.fixed)]
        ties = [expression(sizes[at]) for at in self._tied]
        self._shared = {*self._tied, *(at for at in self.free if ("s", at) in ties)}
        self._ranks = [*map(len, shapes)]
        self._evaluate = evaluator([*map(expression, sizes)])

    @property
    def counts(self) -> list[int]:
        """The free sizes that count items, as a batch and a sequence do and an image's do not."""
        axes = [(rank, axis) for rank in self._ranks for axis in range(rank)]
        return [at for at in self.free if axes[at][1] == 0 or axes[at][0] <= 3]

    def shapes(self, changes: Mapping[int, int]) -> list[Shape]:
        """Returns the inputs' shapes with some sizes changed. Tied sizes follow, unless given."""
        symbols = [changes.get(at, size) for at, size in enumerate(self.usual)]
        sizes = (changes.get(at, size) for at, size in enumerate(self._evaluate(symbols)))
        return [tuple(next(sizes) for _ in range(rank)) for rank in self._ranks]

    def resizings(self) -> Iterator[dict[int, int]]:
        """Yields changes of one free size."""
        return ({at: size} for at in self.free for size in _SIZES)

    def untyings(self, labels: Mapping[int, object]) -> Iterator[dict[int, int]]:
        """Yields changes of one open size alone. `labels` has the file's name for each, if any.

        The model may let tied sizes differ. If the file does not name them alike, one may also be a
        1 that is broadcast.
        """
        # Against a 1, any other size would be broadcast.
        grown = {at: 2 for at in self.free if self.usual[at] == 1}
        sizes = [size for shape in self.shapes(grown) for size in shape]
        held = {at: sizes[at] for at in (*self.free, *self._tied)}
        for at, label in labels.items():
            if at in self._shared and not self._is_empty[at]:
                yield held | {at: sizes[at] + 1}
                if not label or [*labels.values()].count(label) == 1:
                    yield held | {at: 1}
