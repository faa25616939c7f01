"""Searches for the sizes that a model takes, and compiles for each kind of them."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.export.compiling import LONGEST_REASON, MOST_VARIANTS, NOT_TAKEN, Compiled
from gpuacc.export.coverage import Dimensions
from gpuacc.export.weights import Weights
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Shape
from gpuacc.graph.types import Unranked
from gpuacc.module.expressions import Expression, evaluator
from gpuacc.module.format import Generality, Variant
from gpuacc.runtime.executor import Call

_MOST_TRIES = 3
"""How often to try sizes that fail the same guard, by changing the same dimension."""
_MOST_COUNTS = 2
_MOST_ELEMENTS = 2**22
_MOST_NAMED = 3


class CompiledForAllSizes(Compiled):
    """A model's general variants, and faster ones for its usual sizes."""

    def __init__(
        self,
        source: Source,
        arrays: Mapping[str, Array],
        backend: OpenClBackend,
        weights: Weights,
        progress: Progress | None,
    ) -> None:
        super().__init__(source, backend, weights, progress)
        self.unserved: list[list[Shape]] = []
        """Examples of shapes that the model takes, but that would need too many variants."""
        self._dimensions: dict[Variant, Dimensions] = {}
        self._usual = [arrays[name] for name in source.inputs]
        first, _ = self._executor.variant(self.main, call := self._call(self._usual))
        self._explore(call.arguments, is_made_up=False)
        self._require_kept_layers()
        self._cover_other_sizes()
        self._add_faster_variants(self._dimensions[first])
        self.inputs = {
            name: info.with_shape([None] * arrays[name].ndim)
            if isinstance(info, Unranked)
            else info
            for name, info in source.inputs.items()
        }

    def _add_main(self, network: Network, generality: Generality) -> Variant:
        variant = super()._add_main(network, generality)
        if generality is Generality.GENERAL:
            self._dimensions[variant] = Dimensions(network)
        return variant

    def _cover_other_sizes(self) -> None:
        """Compiles for made-up sizes that no variant serves, until the model refuses the rest."""
        explored, fixed, labels = set[Variant](), set[int](), self._open_sizes()
        while unexplored := [variant for variant in self._dimensions if variant not in explored]:
            dimensions, tries = self._dimensions[variant := unexplored[0]], Counter[object]()
            untyings = () if explored else dimensions.untyings(labels)
            explored.add(variant)
            for changes in chain(dimensions.resizings(), untyings):
                shapes = dimensions.shapes(changes)[: len(self._usual)]
                is_futile = any(at in fixed and size > 1 for at, size in changes.items())
                if is_futile or self._is_served(shapes) or not self._is_affordable(shapes):
                    continue
                guards = _through_failure(variant.guards, [*chain(*dimensions.shapes(changes))])
                tries[guards, *changes] += 1
                if len(changes) > 1 or tries[guards, *changes] <= _MOST_TRIES:
                    fixed |= self._try(shapes, changes, guards)

    def _open_sizes(self) -> dict[int, str | None]:
        """Returns the file's name for each open size, by its position among the inputs' axes."""
        labels: list[tuple[bool, str | None]] = []
        for (name, info), array in zip(self.source.inputs.items(), self._usual, strict=True):
            declared = [None] * array.ndim if isinstance(info, Unranked) else info.shape
            names = self.source.dimension_names.get(name) or [None] * array.ndim
            labels += [(size is None, label) for size, label in zip(declared, names, strict=True)]
        return {at: label for at, (is_open, label) in enumerate(labels) if is_open}

    def _try(
        self, shapes: list[Shape], changes: Mapping[int, int], guards: tuple[Expression, ...]
    ) -> set[int]:
        """Compiles for some shapes. Returns the changed sizes that need kernels for each value."""
        call = self._call([*map(np.resize, self._usual, shapes)])
        try:
            network = self._trace(call)
            if len(self.main.variants) >= MOST_VARIANTS:
                self.unserved.append(shapes)
                return set()
            variant = self._add_main(network, call.generality)
        except NOT_TAKEN as error:
            pairs = zip(self.source.inputs, shapes, self._usual, strict=True)
            changed = [f"{name} {list(new)}" for name, new, old in pairs if new != old.shape]
            cause = textwrap.shorten(str(error), LONGEST_REASON)
            self.refusals[guards] = f"with {', '.join(changed[:_MOST_NAMED])}, for example, {cause}"
            return set()
        if fixed := {at for at in self._dimensions[variant].fixed if changes.get(at, 0) > 1}:
            self.main.remove([variant])
            del self._dimensions[variant]
            self.unserved.append(shapes)
        else:
            self._explore(call.arguments)
        return fixed

    def _add_faster_variants(self, dimensions: Dimensions) -> None:
        """Adds variants in which the usual sizes of 1 are numbers, and then each count in turn."""
        counts = [at for at in dimensions.counts if dimensions.usual[at] > 1]
        has_ones = any(dimensions.usual[at] == 1 for at in dimensions.free)
        for changes in [dict[int, int]()] * has_ones + [{at: 1} for at in counts[:_MOST_COUNTS]]:
            arrays = [*map(np.resize, self._usual, dimensions.shapes(changes))]
            with suppress(*NOT_TAKEN):
                self._variant(self.main, call := self._call(arrays, Generality.BUCKET))
                self._explore(call.arguments)

    def _is_served(self, shapes: Sequence[Shape]) -> bool:
        states = (value.shape for value in self.source.variables.values())
        call = Call.of_shapes([*shapes, *states], (), Generality.GENERAL)
        return any(self._executor.entry_sizes(v, call) is not None for v in self.main.variants)

    def _is_affordable(self, shapes: Sequence[Shape]) -> bool:
        usual = sum(array.size for array in self._usual)
        return sum(map(math.prod, shapes)) <= max(_MOST_ELEMENTS, 4 * usual)


def _through_failure(guards: Sequence[Expression], sizes: Sequence[int]) -> tuple[Expression, ...]:
    """Returns the guards up to the first that these sizes fail."""
    results = evaluator(guards)(sizes)
    return tuple(guards[: results.index(False) + 1])
