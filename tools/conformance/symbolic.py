"""Runs a model with every dimension symbolic, at its own shapes and at others.

The judge is CpuRef, on a network that is traced anew for each run with constant sizes.
"""

from __future__ import annotations

import math
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.backends.base import Backend
from gpuacc.backends.cpuref import CpuRef
from gpuacc.errors import GpuAccError, GpuAccWarning
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Shape, TensorInfo
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.symbols import Symbols
from gpuacc.runtime.executor import Call
from gpuacc.runtime.program import Program
from gpuacc.runtime.tracing import trace

Feeds: TypeAlias = Mapping[str, Array]
Sizes: TypeAlias = Literal["open", "computed"]
"""How dimensions become symbols.

"open" is what a file's open dimensions get: 0 and 1 stay numbers, and equal sizes share a symbol.
"computed" stands for sizes that earlier layers work out: each has its own symbol, even at 0 and 1.
"""
Compare: TypeAlias = Callable[[Array, Array, str], None]
"""Asserts that a result agrees with the expected one. It is also given a description of the run."""

RESIZINGS: dict[str, Callable[[int], Sequence[int]]] = {
    "near": lambda n: (n,) if n < 2 else range(2, 8) if n < 8 else range(max(n - 5, 8), n + 9),
    "far": lambda n: (8, 9, 13, 16, 17, 33) if n < 8 else range(2, 8),
    "one": lambda n: (1,),
    "zero": lambda n: (0,),
}
"""The sizes that may replace a size. "near" keeps its bucket, so it seldom needs a compilation."""
EVERY_RESIZING = ("near", "near", "far", "one", "zero")
_MOST_ELEMENTS = 8_000
_MOST_ELEMENTS_WITHIN = 2_000_000
_MOST_TRIES = 24
_MOST_REFUSALS = 2
"""So many shapes that do not fit are also given to the symbolic model, in each resizing."""
# Twice what one rounding to the type can move a result, and room for sums in float32.
_TOLERANCES = {"float64": 1e-9, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def assert_agrees(
    actual: Array, expected: Array, where: str, tolerance: float | None = None
) -> None:
    """Integers must be equal, and floats within a tolerance of themselves or of a typical value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if expected.dtype.name not in _TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
        return
    tolerance = tolerance or _TOLERANCES[expected.dtype.name]
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = expected[np.isfinite(expected)]
        typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=where)


class SymbolicModel:
    """A model whose very first variant is symbolic, which saves the compilation of constants."""

    def __init__(self, source: Source, backends: Sequence[Backend], sizes: Sizes = "open") -> None:
        self.source = source
        self.program = Program(partial(_TRACERS[sizes], source), backends)

    def run(self, feeds: Feeds) -> list[Array]:
        """Returns the outputs, and then the variables, which start afresh in each run."""
        with warnings.catch_warnings(action="error", category=GpuAccWarning):
            return _run(self.program, self.source, feeds)

    def sweep(
        self,
        feeds: Feeds,
        seed: str,
        resizings: Sequence[str] = EVERY_RESIZING,
        compare: Compare = assert_agrees,
    ) -> Counter[str]:
        """Holds the model to the judge at other shapes, and counts the runs of each resizing.

        A resizing is left out where the judge accepts none of the shapes that were tried for it.
        """
        compared: Counter[str] = Counter()
        for number, resizing in enumerate(resizings):
            random = np.random.default_rng(zlib.crc32(f"{seed} {resizing} {number}".encode()))
            for resized in reversed(self._resized(feeds, resizing, random)):
                try:
                    expected = judged(self.source, resized)
                except GpuAccError:  # An index is out of range, or a loop's body does not fit.
                    continue
                self.check(resized, expected, compare)
                compared[resizing] += 1
                break
        return compared

    def check(
        self, feeds: Feeds, expected: Sequence[Array], compare: Compare = assert_agrees
    ) -> None:
        names = (*self.source.outputs, *self.source.variables)
        try:
            results = self.run(feeds)
        except Exception as error:
            error.add_note(f"at {_described(feeds)}")
            raise
        for name, result, wanted in zip(names, results, expected, strict=True):
            compare(result, wanted, f"{name} at {_described(feeds)}")

    def _resized(self, feeds: Feeds, resizing: str, random: np.random.Generator) -> list[Feeds]:
        """Changes one size after another, and returns the feeds after each change that fits."""
        found: list[Feeds] = []
        shapes = first = {name: x.shape for name, x in feeds.items()}
        limit = max(_MOST_ELEMENTS, 2 * sum(map(math.prod, first.values())))
        # With many sizes at 0 or 1, little would be left to compute.
        wanted = math.ceil(len(feeds) / 3) + 2 * (resizing in ("near", "far"))
        refusals = 0
        for axes in islice(_axis_sets(feeds, random), _MOST_TRIES):
            if any(shapes[name][axis] != first[name][axis] for name, axis in axes):
                continue
            name, axis = axes[0]
            size = int(random.choice(RESIZINGS[resizing](first[name][axis])))
            tried = _with_size(shapes, axes, size)
            if tried == shapes or sum(map(math.prod, tried.values())) > limit:
                continue
            refilled = {name: _refilled(x, tried[name], random) for name, x in feeds.items()}
            try:
                network = self.source.build(tried, refilled)
            except GpuAccError:
                refusals += 1
                if refusals <= _MOST_REFUSALS:
                    self._require_refusal(refilled)
                continue
            # A longer vector of sizes or repeats can ask for gigabytes.
            if all(y.info.size <= _MOST_ELEMENTS_WITHIN for n in network.nodes for y in n.outputs):
                shapes = tried
                found.append(refilled)
            if len(found) == wanted:
                break
        return found

    def _require_refusal(self, feeds: Feeds) -> None:
        """A variant that has lost a guard would run shapes that do not fit the model."""
        try:
            self.run(feeds)
        except GpuAccError:
            return
        raise AssertionError(f"it ran {_described(feeds)}, which constant sizes refuse")


def judged(source: Source, feeds: Feeds) -> list[Array]:
    """Returns CpuRef's outputs and variables, with constant sizes."""
    return _run(Program(partial(_with_constant_sizes, source), [CpuRef()]), source, feeds)


def _run(program: Program, source: Source, feeds: Feeds) -> list[Array]:
    given = [np.asarray(feeds[name], order="C") for name in source.inputs]
    kept = (False,) * (len(source.outputs) + len(source.variables))
    return [np.asarray(y) for y in program.run([*given, *source.variables.values()], kept)]


def _with_constant_sizes(source: Source, call: Call, has_data: bool, is_general: bool) -> Network:
    return trace(source, {}, call, has_data, False)


def _with_open_sizes(source: Source, call: Call, has_data: bool, is_general: bool) -> Network:
    given = zip(source.inputs, call.arguments, strict=False)
    accepted = {name: TensorInfo([None] * len(x.shape)) for name, x in given}
    return trace(source, accepted, call, has_data, True)


def _with_computed_sizes(source: Source, call: Call, has_data: bool, is_general: bool) -> Network:
    arguments = dict(zip((*source.inputs, *source.variables), call.arguments, strict=True))
    symbols = Symbols()
    network = Network(symbols, Sample(arguments.__getitem__, call.observed))
    shapes = {
        name: tuple(symbols.symbol(number, least=0) for number in symbols.bind(value.shape))
        for name, value in arguments.items()
    }
    source.trace_into(network, shapes)
    network.sample = None
    return network


_TRACERS = {"open": _with_open_sizes, "computed": _with_computed_sizes}
_Axes: TypeAlias = tuple[tuple[str, int], ...]
"""Axes of the inputs, each as the input's name and the axis's number."""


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


def _described(feeds: Feeds) -> str:
    return " ".join(str(list(x.shape)) for x in feeds.values())
