"""Compiles all that an export may need, since it can compile nothing later."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from gpuacc.backends.base import Backend, Executable, Progress, Value
from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.linking import link
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.selftest import checks
from gpuacc.backends.opencl.selftest.cases import Case
from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.export.coverage import Dimensions, Explorer, grown
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Shape
from gpuacc.graph.types import Unranked
from gpuacc.module.expressions import Expression, evaluator
from gpuacc.module.format import Function, Generality, Step, Variant, variants_within
from gpuacc.module.kernels import Kernels
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.executor import Call, Log
from gpuacc.runtime.model import as_compiled
from gpuacc.runtime.placement import require_layers
from gpuacc.runtime.tracing import trace

_NOT_TAKEN = (ModelError, InputError, UnsupportedError)
"""The errors of a model that does not take the sizes that were made up for it."""
_MOST_VARIANTS = 24
"""`create` compiles them all."""
_MOST_TRIES = 3
"""How often to try sizes that fail the same guard, by changing the same dimension."""
_MOST_COUNTS = 2
_MOST_ELEMENTS = 2**22
_MOST_NAMED, _LONGEST_REASON = 3, 400


class _Planned(Executable):
    """Holds kernels without a device. CpuRef makes the runs that find the subgraphs' variants."""

    def __init__(self, command: Kernels, network: Network) -> None:
        self.command, self._network = command, network
        self.sizes = list(network.symbols.values if network.symbols else ())

    @cached_property
    def _reference(self) -> Executable:
        return CpuRef().prepare(self._network)

    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Any]:
        return self._reference.run(inputs, sizes)


@dataclass(frozen=True)
class Check:
    name: str
    function: Function
    case: Case


class Compiled:
    """A model's general variants, and faster ones for its usual sizes."""

    def __init__(
        self,
        source: Source,
        arrays: Mapping[str, Array],
        backend: OpenClBackend,
        progress: Progress | None,
    ) -> None:
        self.source, self.backend, self.main = source, backend, Function()
        self.plans: list[Plan] = []
        """The plans of all the model's kernels."""
        self.refusals: dict[tuple[Expression, ...], str] = {}
        """Why the model itself takes no sizes that fail only the last of some guards."""
        self.unserved: list[list[Shape]] = []
        """Examples of shapes that the model takes, but that would need too many variants."""
        self._progress = progress
        self._executor = Explorer([], self._variant, None)
        self._changed: list[tuple[Function, Call]] = []
        """The calls that a subgraph's variants did not serve."""
        self._dimensions: dict[Variant, Dimensions] = {}
        self._compiler = Compiler([backend], self._prepare, self._executor.executables)
        self._usual = [arrays[name] for name in source.inputs]
        first, _ = self._executor.variant(self.main, call := self._call(self._usual))
        self._explore(call.arguments, is_made_up=False)
        names = [row.name for v in variants_within(self.main) for row in v.placement]
        require_layers(backend.target.keep_float32, names)
        self._cover_other_sizes()
        self._add_faster_variants(self._dimensions[first])
        self.inputs = {
            name: info.with_shape([None] * arrays[name].ndim)
            if isinstance(info, Unranked)
            else info
            for name, info in source.inputs.items()
        }
        self.outputs = as_compiled(source.outputs, first)
        for variant in self.main.variants:
            for name, info in as_compiled(source.outputs, variant).items():
                sizes = zip(self.outputs[name].shape, info.shape, strict=False)
                self.outputs[name] = info.with_shape(a if a == b else None for a, b in sizes)

    def checks(self) -> Iterator[Check]:
        """Yields the self-test's cases for the plain kernels, and for the fast paths in use."""
        paths = {p for plan in self.plans for k in plan.kernels for p in k.fast_paths}
        kind, profile = self.backend.name, self.backend.target.profile
        for name, case, target in checks.planned(kind, profile, sorted(paths)):
            backend = OpenClBackend(kind, profile)
            backend.target = target
            compiler = Compiler([backend], _planned_by, {})
            network = copy(case.network)  # The compiler gives it symbols.
            yield Check(name, Function(variants=[compiler.variant(network)]), case)

    def first_sizes(self, step: Step) -> Sequence[int]:
        """Returns the symbols' values that a step was compiled with. A self-test's has none."""
        planned = self._executor.executables.get(step)
        return (planned.sizes or [0]) if isinstance(planned, _Planned) else ()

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
            if len(self.main.variants) >= _MOST_VARIANTS:
                self.unserved.append(shapes)
                return set()
            variant = self._add_main(network, call.generality)
        except _NOT_TAKEN as error:
            pairs = zip(self.source.inputs, shapes, self._usual, strict=True)
            changed = [f"{name} {list(new)}" for name, new, old in pairs if new != old.shape]
            cause = textwrap.shorten(str(error), _LONGEST_REASON)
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
            with suppress(*_NOT_TAKEN):
                self._variant(self.main, call := self._call(arrays, Generality.BUCKET))
                self._explore(call.arguments)

    def _is_served(self, shapes: Sequence[Shape]) -> bool:
        states = (value.shape for value in self.source.variables.values())
        call = Call.of_shapes([*shapes, *states], (), Generality.GENERAL)
        return any(self._executor.entry_sizes(v, call) is not None for v in self.main.variants)

    def _is_affordable(self, shapes: Sequence[Shape]) -> bool:
        usual = sum(array.size for array in self._usual)
        return sum(map(math.prod, shapes)) <= max(_MOST_ELEMENTS, 4 * usual)

    def _call(self, arrays: Sequence[Value], generality: Generality = Generality.GENERAL) -> Call:
        return Call([*arrays, *self.source.variables.values()], (), generality=generality)

    def _trace(self, call: Call) -> Network:
        return trace(self.source, self.source.inputs, call, True, call.generality)

    def _explore(self, arguments: Sequence[Value], is_made_up: bool = True) -> None:
        """Runs a model whose graph depends on its data, and makes it choose in other ways."""
        executor = self._executor
        variant, _ = executor.variant(self.main, Call(arguments, ()))
        if all(isinstance(step.command, Kernels) for step in variant.steps):
            return

        def compiles(forced: Mapping[str, Array]) -> bool:
            known, executor.forced = executor.loads, forced
            with suppress(*_NOT_TAKEN if forced or is_made_up else ()):
                executor.call(self.main, Call(arguments, ()), (), Log())
            return executor.loads > known

        executor.others = {}
        compiles({})
        choices = [(name, value) for name, values in executor.others.items() for value in values]
        special = [choice for choice in choices if compiles(dict([choice]))]
        together = chain.from_iterable(combinations(special, n + 2) for n in range(len(special)))
        for combination in islice(together, _MOST_VARIANTS):
            compiles(dict(combination))
        for function, call in [*self._changed]:
            arrays = [*map(np.asarray, call.arguments)]
            for shapes in grown([a.shape for a in arrays], self._compiler.first_shapes(function)):
                with suppress(*_NOT_TAKEN):
                    executor.variant(function, Call([*map(np.resize, arrays, shapes)], call.outer))
        self._changed.clear()

    def _variant(self, function: Function, call: Call) -> Variant:
        if function is self.main:
            return self._add_main(self._trace(call), call.generality)
        function.add(variant := self._compiler.subgraph_variant(function, call))
        self._changed.append((function, call))
        return variant

    def _add_main(self, network: Network, generality: Generality) -> Variant:
        self.main.add(variant := self._compiler.main_variant(network, generality))
        if generality is Generality.GENERAL:
            self._dimensions[variant] = Dimensions(network)
        return variant

    def _prepare(self, _: Backend, network: Network) -> Executable:
        """Plans kernels for a network, even for one that Python would compute on the host."""
        backend = self.backend
        # Only a GPU's compiler may refuse a schedule, or leave it too few registers.
        if backend.device and not backend.target.for_cpu:
            plan, executor = backend.bind(network, self._progress)
            command = executor.command
        else:
            command = link(plan := Plan.of(network, backend.target), backend.name)
        self.plans.append(plan)
        return _Planned(command, network)


def _through_failure(guards: Sequence[Expression], sizes: Sequence[int]) -> tuple[Expression, ...]:
    """Returns the guards up to the first that these sizes fail."""
    results = evaluator(guards)(sizes)
    return tuple(guards[: results.index(False) + 1])


def _planned_by(backend: Backend, network: Network) -> Executable:
    assert isinstance(backend, OpenClBackend)
    return _Planned(link(Plan.of(network, backend.target), backend.name), network)
