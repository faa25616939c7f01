"""Makes up the other sizes and choices that an export is compiled for, beside the given inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from gpuacc.backends.base import Value
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Shape
from gpuacc.graph.types import Unranked
from gpuacc.module.format import Branch, Read, Step
from gpuacc.runtime.executor import Executor, Log

_MOST_COMBINED = 2
"""With more dynamic dimensions than this, only one at a time leaves its usual bucket."""
_FEW, _MANY = (3, 5, 7, 6), (64, 96, 128, 160)
"""The sizes to try for each dimension. They differ, so that no two dimensions share a symbol."""


class Explorer(Executor):
    """Notes the choices that the data makes, and can make one of them another way."""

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
                numbers = (0, 1) if seen.dtype == bool else (0, 1, _FEW[-1], _MANY[-2] - 1)
                self.others[step.name] = [np.full_like(seen, n) for n in numbers if n != seen]
        return super()._step(step, inputs, sizes, kept, log)


def grown(shapes: Sequence[Shape], first: Sequence[Shape]) -> Iterator[list[Shape]]:
    """Yields the shapes with a small and then a large size wherever they differ from `first`."""
    for size in (_FEW[-1], _MANY[-1]):
        yield [
            tuple(n if n == old else size for n, old in zip(shape, earlier, strict=True))
            if len(shape) == len(earlier)
            else shape
            for shape, earlier in zip(shapes, first, strict=True)
        ]


def other_shapes(source: Source, arrays: Mapping[str, Array]) -> Iterator[list[Shape]]:
    """Yields the inputs' shapes with each dynamic dimension in each bucket: 1, a few, and many."""

    def dimensions(name: str) -> list[tuple[object, int] | None]:
        """Returns keys that are equal for dimensions of one name, or else of one axis and size."""
        info, shape = source.inputs[name], arrays[name].shape
        labels = source.dimension_names.get(name) or [None] * len(shape)
        declared = [None] * len(shape) if isinstance(info, Unranked) else info.shape
        axes = enumerate(zip(declared, labels, shape, strict=True))
        return [(label or axis, size) if n is None else None for axis, (n, label, size) in axes]

    keys = {name: dimensions(name) for name in source.inputs}
    usual = {key: key[1] for own in keys.values() for key in own if key}
    choices = [
        dict.fromkeys((size, 1, _FEW[n % len(_FEW)], _MANY[n % len(_MANY)]))
        for n, size in enumerate(usual.values())
    ]
    for sizes in product(*choices) if len(usual) <= _MOST_COMBINED else _one_at_a_time(choices):
        chosen = dict(zip(usual, sizes, strict=True))
        yield [
            tuple(chosen[key] if key else n for key, n in zip(own, arrays[name].shape, strict=True))
            for name, own in keys.items()
        ]


def _one_at_a_time(choices: Sequence[Iterable[int]]) -> Iterator[list[int]]:
    usual = [next(iter(sizes)) for sizes in choices]
    for position, sizes in enumerate(choices):
        yield from ([*usual[:position], size, *usual[position + 1 :]] for size in sizes)
