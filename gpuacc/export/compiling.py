"""Compiles all that an export may need, since it can compile nothing later."""

from __future__ import annotations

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
from gpuacc.export.coverage import Explorer, grown
from gpuacc.export.needs import Needs
from gpuacc.export.weights import Weights
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, TensorInfo
from gpuacc.module.expressions import Expression
from gpuacc.module.format import Function, Generality, Step, Variant, variants_within
from gpuacc.module.kernels import Kernels
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.executor import Call, Log
from gpuacc.runtime.model import as_compiled
from gpuacc.runtime.placement import require_layers
from gpuacc.runtime.tracing import trace

NOT_TAKEN = (ModelError, InputError, UnsupportedError)
"""The errors of a model that does not take the sizes that were made up for it."""
MOST_VARIANTS = 24
"""`create` compiles them all."""
LONGEST_REASON = 400


class _Planned(Executable):
    """Holds kernels without a device. CpuRef makes the runs that find the subgraphs' variants."""

    def __init__(self, command: Kernels, network: Network) -> None:
        self.command, self.network = command, network
        self.sizes = list(network.symbols.values if network.symbols else ())

    @cached_property
    def _reference(self) -> Executable:
        return CpuRef().prepare(self.network)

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
    """A model's variants. A subclass decides which sizes they are compiled for."""

    def __init__(
        self, source: Source, backend: OpenClBackend, weights: Weights, progress: Progress | None
    ) -> None:
        self.source, self.backend, self.weights, self.main = source, backend, weights, Function()
        self.inputs, self.needs = source.inputs, Needs()
        self.refusals: dict[tuple[Expression, ...], str] = {}
        """Why the model itself takes no sizes that fail only the last of some guards."""
        self._progress = progress
        self._executor = Explorer([], self._variant, None)
        self._changed: list[tuple[Function, Call]] = []
        """The calls that a subgraph's variants did not serve."""
        self._compiler = Compiler([backend], self._prepare, self._executor.executables)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """The outputs' infos, with those sizes that are the same number in every variant."""
        outputs, *others = (as_compiled(self.source.outputs, v) for v in self.main.variants)
        for name, info in (pair for other in others for pair in other.items()):
            sizes = zip(outputs[name].shape, info.shape, strict=False)
            outputs[name] = info.with_shape(a if a == b else None for a, b in sizes)
        return outputs

    def checks(self) -> Iterator[Check]:
        """Yields the self-test's cases for the plain kernels, and for the fast paths in use."""
        kind, profile = self.backend.name, self.backend.target.profile
        for name, case, target in checks.planned(kind, profile, sorted(self.needs.fast_paths)):
            backend = OpenClBackend(kind, profile)
            backend.target = target
            compiler = Compiler([backend], _planned_by, {})
            network = copy(case.network)  # The compiler gives it symbols.
            yield Check(name, Function(variants=[compiler.variant(network)]), case)

    def first_sizes(self, step: Step) -> Sequence[int]:
        """Returns the symbols' values that a step was compiled with. A self-test's has none."""
        planned = self._executor.executables.get(step)
        return (planned.sizes or [0]) if isinstance(planned, _Planned) else ()

    def _require_kept_layers(self) -> None:
        """Raises an error if `keep_float32` names a layer that the model has not."""
        names = [row.name for v in variants_within(self.main) for row in v.placement]
        require_layers(self.backend.target.keep_float32, names)

    def _call(self, arrays: Sequence[Value], generality: Generality = Generality.GENERAL) -> Call:
        return Call([*arrays, *self.source.variables.values()], (), generality=generality)

    def _trace(self, call: Call) -> Network:
        return trace(self.source, self.source.inputs, call, True, call.generality)

    def _explore(self, arguments: Sequence[Value], is_made_up: bool = True) -> None:
        """Runs a model whose graph depends on its data, and makes it choose in other ways."""
        executor = self._executor
        variant, _ = executor.variant(self.main, Call(arguments, ()))
        if _has_only_kernels(variant):
            return

        def compiles(forced: Mapping[str, Array]) -> bool:
            known, executor.forced = executor.loads, forced
            with suppress(*NOT_TAKEN if forced or is_made_up else ()):
                executor.call(self.main, Call(arguments, ()), (), Log())
            return executor.loads > known

        executor.others = {}
        compiles({})
        choices = [(name, value) for name, values in executor.others.items() for value in values]
        special = [choice for choice in choices if compiles(dict([choice]))]
        together = chain.from_iterable(combinations(special, n + 2) for n in range(len(special)))
        for combination in islice(together, MOST_VARIANTS):
            compiles(dict(combination))
        for function, call in [*self._changed]:
            arrays = [*map(np.asarray, call.arguments)]
            for shapes in grown([a.shape for a in arrays], self._compiler.first_shapes(function)):
                with suppress(*NOT_TAKEN):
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
        if _has_only_kernels(variant):  # It is never run, and its network holds weights.
            for planned in map(self._executor.executables.get, variant.steps):
                assert isinstance(planned, _Planned)
                del planned.network
        return variant

    def _prepare(self, _: Backend, network: Network) -> Executable:
        """Plans kernels for a network, even for one that Python would compute on the host."""
        backend, keep = self.backend, self.weights.keep
        # Only a GPU's compiler may refuse a schedule, or leave it too few registers.
        if backend.device and not backend.target.for_cpu:
            plan, executor = backend.bind(network, self._progress, keep=keep)
            command = executor.command
        else:
            command = link(plan := Plan.of(network, backend.target), backend.name, keep)
        for constant in command.constants:
            self.weights.store(constant)
        self.needs.add(plan)
        return _Planned(command, network)


def _has_only_kernels(variant: Variant) -> bool:
    return all(isinstance(step.command, Kernels) for step in variant.steps)


def _planned_by(backend: Backend, network: Network) -> Executable:
    assert isinstance(backend, OpenClBackend)
    return _Planned(link(Plan.of(network, backend.target), backend.name), network)
