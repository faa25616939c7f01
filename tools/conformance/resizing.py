"""Finds other shapes that a model accepts, and fills them with data like its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from gpuacc.errors import GpuAccError
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Shape
from tools.conformance.symbolic import Feeds

RESIZINGS: dict[str, Callable[[int], Sequence[int]]] = {
    "near": lambda n: (n,) if n < 2 else range(2, 8) if n < 8 else range(max(n - 5, 8), n + 9),
    "far": lambda n: (8, 9, 13, 16, 17, 33) if n < 8 else range(2, 8),
    "one": lambda n: (1,),
    "zero": lambda n: (0,),
}
"""The sizes that may replace a size. "near" keeps its bucket, so it seldom needs a compilation."""
_MOST_INPUT_ELEMENTS = 8_000
_MOST_TENSOR_ELEMENTS = 2_000_000
_MOST_TRIES = 24

_Axes: TypeAlias = tuple[tuple[str, int], ...]
"""A set of input axes, each as (input name, axis)."""


@dataclass
class Resized:
    accepted: list[Feeds] = field(default_factory=list)
    """The inputs that the model accepts. Each has one more size changed than the one before."""
    refused: list[Feeds] = field(default_factory=list)


def resized(source: Source, feeds: Feeds, resizing: str, random: np.random.Generator) -> Resized:
    """Changes one size after another, and keeps each change with which the model can be traced."""
    found = Resized()
    shapes = first = {name: x.shape for name, x in feeds.items()}
    limit = max(_MOST_INPUT_ELEMENTS, 2 * sum(x.size for x in feeds.values()))
    # With many sizes at 0 or 1, little would be left to compute.
    wanted = math.ceil(len(feeds) / 3) + 2 * (resizing in ("near", "far"))
    for axes in islice(_axis_sets(feeds, random), _MOST_TRIES):
        if any(shapes[name][axis] != first[name][axis] for name, axis in axes):
            continue
        name, axis = axes[0]
        tried = _with_size(shapes, axes, int(random.choice(RESIZINGS[resizing](first[name][axis]))))
        if tried == shapes or sum(map(math.prod, tried.values())) > limit:
            continue
        refilled = {name: _refilled(x, tried[name], random) for name, x in feeds.items()}
        try:
            nodes = source.build(tried, refilled).nodes
        except GpuAccError:
            found.refused.append(refilled)
            continue
        # A longer vector of sizes or repeats can ask for gigabytes.
        if all(y.info.size <= _MOST_TENSOR_ELEMENTS for node in nodes for y in node.outputs):
            shapes = tried
            found.accepted.append(refilled)
        if len(found.accepted) == wanted:
            break
    return found


def _axis_sets(feeds: Feeds, random: np.random.Generator) -> Iterator[_Axes]:
    """Yields, in random order, sets of axes of one size that may have to change together."""
    axes = [(name, axis) for name, x in feeds.items() for axis in range(x.ndim)]

    def is_option(name: str) -> bool:
        return feeds[name].ndim == 1 and feeds[name].dtype.kind == "i"

    groupings: list[Callable[[str, int], object]] = [
        lambda name, axis: None,
        lambda name, axis: is_option(name),
        lambda name, axis: axis,
        lambda name, axis: axis - feeds[name].ndim,
        lambda name, axis: (name, axis),
    ]
    groups: dict[object, list[tuple[str, int]]] = {}
    for number, grouping in enumerate(groupings):
        for name, axis in axes:
            key = number, feeds[name].shape[axis], grouping(name, axis)
            groups.setdefault(key, []).append((name, axis))
    distinct = list(dict.fromkeys(map(tuple, groups.values())))
    for position in random.permutation(len(distinct)):
        yield distinct[position]


def _with_size(shapes: Mapping[str, Shape], axes: _Axes, size: int) -> dict[str, Shape]:
    return {
        name: tuple(size if (name, axis) in axes else n for axis, n in enumerate(shape))
        for name, shape in shapes.items()
    }


def _refilled(x: Array, shape: Shape, random: np.random.Generator) -> Array:
    """Draws from the array's own values, so that indices and variances mostly stay valid."""
    if shape == x.shape:
        return x
    values = x.ravel() if x.size else np.ones(1, x.dtype)
    return values[random.integers(values.size, size=shape)]
