"""Compiles all that an export may need, since it can compile nothing later."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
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
from gpuacc.export.coverage import Explorer, grown, other_shapes
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network
from gpuacc.graph.types import Unranked
from gpuacc.module.format import Function, Variant, variants_within
from gpuacc.module.kernels import Kernels
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.executor import Call, Log
from gpuacc.runtime.model import as_compiled
from gpuacc.runtime.placement import require_layers
from gpuacc.runtime.tracing import trace

_NOT_TAKEN = (ModelError, InputError, UnsupportedError)
"""The errors of a model that does not take the sizes that were made up for it."""


class _Planned(Executable):
    """Holds kernels without a device. CpuRef makes the runs that find the subgraphs' variants."""

    def __init__(self, command: Kernels, network: Network) -> None:
        self.command, self._network = command, network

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
        self._progress = progress
        self._executor = Explorer([], self._variant, None)
        self._changed: list[tuple[Function, Call]] = []
        """The calls that a subgraph's variants did not serve."""
        self._compiler = Compiler([backend], self._prepare, self._executor.executables)
        usual = [arrays[name] for name in source.inputs]
        self._compile_for(usual)
        first = self.main.variants[0]
        names = [row.name for v in variants_within(self.main) for row in v.placement]
        require_layers(backend.target.keep_float32, names)
        for shapes in other_shapes(source, arrays):
            with suppress(*_NOT_TAKEN):
                self._compile_for([*map(np.resize, usual, shapes)])
        self.main.variants.sort(key=lambda variant: variant is not first)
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

    def _compile_for(self, arrays: Sequence[Array]) -> None:
        arguments, executor = [*arrays, *self.source.variables.values()], self._executor
        variant, _ = executor.variant(self.main, Call(arguments, ()))
        if all(isinstance(step.command, Kernels) for step in variant.steps):
            return
        executor.forced, executor.others = {}, {}
        executor.call(self.main, Call(arguments, ()), (), Log())
        for name, others in [*executor.others.items()]:
            for value in others:
                executor.forced = {name: value}
                with suppress(*_NOT_TAKEN):
                    executor.call(self.main, Call(arguments, ()), (), Log())
        for function, call in [*self._changed]:
            arrays = [*map(np.asarray, call.arguments)]
            for shapes in grown([a.shape for a in arrays], self._compiler.first_shapes(function)):
                with suppress(*_NOT_TAKEN):
                    executor.variant(function, Call([*map(np.resize, arrays, shapes)], call.outer))
        self._changed.clear()

    def _variant(self, function: Function, call: Call) -> Variant:
        if function is self.main:
            variant = self._compiler.variant(
                trace(self.source, self.source.inputs, call, True, True)
            )
        else:
            variant = self._compiler.subgraph_variant(function, call)
            self._changed.append((function, call))
        self._executor.put_first(function, variant)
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


def _planned_by(backend: Backend, network: Network) -> Executable:
    assert isinstance(backend, OpenClBackend)
    return _Planned(link(Plan.of(network, backend.target), backend.name), network)
