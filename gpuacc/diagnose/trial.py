"""Runs a backend's own kernels twice: end to end, and each alone on the reference's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl.watching import Result, run_watched
from gpuacc.diagnose.differences import Difference, Tolerance, difference
from gpuacc.diagnose.dissection import (
    DevicePart,
    LoopPart,
    Part,
    Traced,
    all_feeds,
    dissect,
    partition_of,
)
from gpuacc.diagnose.results import LayerComparison, Status
from gpuacc.diagnose.units import Unit, device_units, handed_units, host_units
from gpuacc.graph import Array, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.runtime.partition import extract
from gpuacc.runtime.program import Program

_OUTPUT_LIMIT = 1e-3
_OUTPUT_LIMIT_AFTER_ROUNDING = 5e-2
"""A quantized value that rounds the other way passes a whole step of error to later layers."""


def with_fallback(backend: Backend) -> list[Backend]:
    return [backend] if isinstance(backend, CpuRef) else [backend, CpuRef()]


class Reference:
    """Computes and holds the reference backend's values of a model's tensors."""

    def __init__(self, traced: Traced, backend: Backend, progress: Progress | None) -> None:
        self.values = all_feeds(traced)
        self._backend, self._progress = backend, progress

    def compute(self, traced: Traced, tensors: Iterable[Tensor]) -> None:
        if missing := [tensor for tensor in dict.fromkeys(tensors) if tensor not in self.values]:
            nodes = [node for node in traced.layers.values() if node.outputs]
            network, reads = extract(traced.network, nodes, missing)
            program = Program.of(network, with_fallback(self._backend), self._progress)
            results = program.run_on_host([self.values[tensor] for tensor in reads])
            self.values.update(zip(missing, results, strict=True))


class Trial:
    def __init__(
        self,
        traced: Traced,
        backend: Backend,
        reference: Reference,
        tolerance: Callable[[Unit], Tolerance],
        progress: Progress | None,
    ) -> None:
        self._traced, self._backend, self._expected = traced, backend, reference.values
        self._parts: list[tuple[Part, dict[Tensor, Unit]]] = []
        outputs, handed = traced.network.outputs, list[Unit]()
        needed = {id(traced): (traced, list(outputs.values()))}
        for graph, part in dissect(traced, with_fallback(backend), progress):
            if isinstance(part, DevicePart):
                units, hidden = device_units(part, graph.layers), handed_units(part, graph.layers)
            else:
                hidden = []
                units = {unit.tensor: unit for unit in host_units(partition_of(part), graph.layers)}
            self._parts.append((part, units))
            tensors = needed.setdefault(id(graph), (graph, []))[1]
            tensors += [unit.tensor for unit in (*units.values(), *hidden)]
            tensors += partition_of(part).inputs
            handed += hidden
        self._tolerances = {u: tolerance(u) for _, units in self._parts for u in units.values()}
        for graph, tensors in needed.values():
            reference.compute(graph, tensors)

        values = all_feeds(traced)
        end_to_end, alone = self._run(values, alone=False), self._run(self._expected, alone=True)
        self.output_limit = _output_limit(self._tolerances.values())
        limit = Tolerance(
            self.output_limit, max((t.steps for t in self._tolerances.values()), default=0)
        )
        self.outputs = {
            name: difference(static_value(t, values), self._expected[t], t.info, limit)
            for name, t in outputs.items()
        }
        self._unfit = {unit for unit in alone if not self._fits(unit)}
        self.rows = {unit: self._row(unit, alone[unit], end_to_end[unit]) for unit in alone}
        if not self.ok and all(row.ok for row in self.rows.values()):
            self._blame_drift()
        self._tolerances |= {unit: tolerance(unit) for unit in handed}
        self.may_hide_fault = bool(handed) and not (self.ok and all(map(self._fits, handed)))
        """Whether a tensor within a merged kernel may be at fault, which no row shows."""

    @property
    def ok(self) -> bool:
        outputs_agree = all(d.is_within(self.output_limit) for d in self.outputs.values())
        return outputs_agree and all(row.ok for row in self.rows.values())

    def _run(self, values: dict[Tensor, Array], alone: bool) -> dict[Unit, Difference]:
        found: dict[Unit, Difference] = {}

        def watch(units: Mapping[Tensor, Unit], position: int, result: Result) -> None:
            if unit := units.get(result.tensor):
                found[unit] = self._measure(unit, unit.as_in_model(result.read()))
                if alone:
                    result.write(unit.as_stored(self._expected[unit.tensor]))

        for part, units in self._parts:
            if isinstance(part, DevicePart):
                arrays = [values[tensor] for tensor in part.partition.inputs]
                results = run_watched(part.plan, part.executor, arrays, partial(watch, units))
                if not alone:
                    values.update(zip(part.partition.outputs, results, strict=True))
                continue
            if isinstance(part, LoopPart):
                results = part.program.run_on_host([values[t] for t in part.partition.inputs])
                made = dict(zip(part.partition.outputs, results, strict=True))
                found |= {unit: self._measure(unit, made[unit.tensor]) for unit in units.values()}
                values |= {} if alone else made
                continue
            for unit in units.values():
                known = values
                if alone:
                    known = {t: values[t] for t in unit.leader.inputs if not t.is_static}
                found[unit] = self._measure(unit, static_value(unit.tensor, known))
        return found

    def _measure(self, unit: Unit, actual: Array) -> Difference:
        tensor = unit.tensor
        return difference(actual, self._expected[tensor], tensor.info, self._tolerances[unit])

    def _fits(self, unit: Unit) -> bool:
        """Whether the expected result stays within tolerance when cast to the storage type."""
        if unit.storage == unit.tensor.info.dtype:
            return True
        stored = unit.as_stored(self._expected[unit.tensor])
        return not self._measure(unit, unit.as_in_model(stored)).wrong

    def _status(self, unit: Unit, alone: Difference) -> Status:
        if unit in self._unfit:
            expected = self._expected[unit.tensor]
            overflows = np.isinf(unit.as_stored(expected)).sum() > alone.expected_infinities
            return Status.OVERFLOW if overflows else Status.LOST_PRECISION
        if not alone.wrong:
            return Status.OK if unit.backend == self._backend.name else Status.FALLBACK
        if not self._unfit.isdisjoint(unit.sources.values()):
            return Status.UNJUDGED
        if np.isinf(alone.max_abs):
            return Status.NOT_FINITE
        return Status.LOST_PRECISION if unit.is_halved else Status.WRONG

    def _row(self, unit: Unit, alone: Difference, end_to_end: Difference) -> LayerComparison:
        return LayerComparison(
            unit.leader.name,
            unit.leader.layer.kind,
            tuple(node.name for node in unit.nodes),
            unit.backend,
            tuple(kernel.name for kernel in unit.kernels),
            str(unit.tensor.info),
            self._status(unit, alone),
            alone,
            end_to_end,
            self._tolerances[unit],
        )

    def _blame_drift(self) -> None:
        for unit, row in self.rows.items():
            if not row.end_to_end.is_within(self.output_limit):
                self.rows[unit] = replace(row, status=Status.DRIFT)
                return


def _output_limit(tolerances: Iterable[Tolerance]) -> float:
    limit = 0.0
    for tolerance in tolerances:
        if tolerance.flip or tolerance.steps:
            limit = max(limit, _OUTPUT_LIMIT_AFTER_ROUNDING)
        if tolerance.relative:
            limit = max(limit, _OUTPUT_LIMIT, tolerance.relative)
    return limit
