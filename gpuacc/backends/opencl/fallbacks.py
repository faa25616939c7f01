"""What follows when a driver refuses a kernel: a simpler schedule, and then the next backend.

The compiler has by then tried the kernel in a program of its own.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from gpuacc.backends.base import LayersRefused
from gpuacc.backends.opencl.compiler.target import Chooser, Problem, Schedule, Target, simplest
from gpuacc.backends.opencl.runtime.programs import KernelRefused
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.errors import GpuAccWarning
from gpuacc.graph import Layer, Network, TensorInfo

if TYPE_CHECKING:
    from gpuacc.backends.opencl.compiler.codegen.writer import Kernel

T = TypeVar("T")

_MOST_HANDOVERS = 4
"""Each costs a new placement. After so many, a whole partition is given up at once."""


class PlanRefused(KernelRefused):
    """A refusal with the plan's own kernels, whose schedules and layers may be blamed."""

    def __init__(self, error: KernelRefused, kernels: Sequence[Kernel]) -> None:
        super().__init__(str(error), error.cause, error.names)
        self.kernels = kernels


class Fallbacks:
    def __init__(self, selftest: SelfTest | None) -> None:
        self.enabled = True
        self.were_needed = False
        """The cause may pass, so what was compiled then is not to be cached."""
        self._selftest = selftest
        self._unbuilt: dict[tuple[Layer, tuple[TensorInfo, ...]], str] = {}
        self._handovers = 0

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        """The reason against a layer that the driver has built no kernel for, if it is one."""
        reason = self._unbuilt.get((layer, tuple(inputs))) if self._unbuilt else None
        return [reason] if reason else []

    def bind(self, network: Network, target: Target, attempt: Callable[[Target], T]) -> T:
        """Gives the first `attempt` that the driver takes, each on simpler schedules."""
        chooser, first = _Avoiding(target.chooser), None
        while True:
            try:
                bound = attempt(replace(target, chooser=chooser))
            except PlanRefused as error:
                if not self.enabled:
                    raise
                schedules = [kernel.schedule for kernel in error.kernels]
                paths = {path for schedule in schedules for path in schedule.fast_paths}
                if self._selftest and self._selftest.finds_fault(paths):
                    continue
                self.were_needed = True
                if not chooser.avoid(schedules):
                    raise self._hand_over(network, error) from error
                first = first or error.cause
            else:
                if first:
                    message = f"using simpler kernels, since the driver refused others: {first}"
                    warnings.warn(message, GpuAccWarning, stacklevel=2)
                return bound

    def _hand_over(self, network: Network, error: PlanRefused) -> LayersRefused:
        """From now on the backend refuses the layers whose work those kernels do."""
        self._handovers += 1
        origins = {origin for kernel in error.kernels for origin in kernel.origins}
        nodes = [node for node in network.live_nodes() if not node.is_static]
        blamed = [node for node in nodes if not origins.isdisjoint(node.origins)]
        if not blamed or self._handovers > _MOST_HANDOVERS:
            blamed = nodes
        known = len(self._unbuilt)
        reason = f"the driver refused its kernel: {error.cause}"
        self._unbuilt.update({(node.layer, node.infos): reason for node in blamed})
        return LayersRefused(str(error), len(self._unbuilt) - known)


@dataclass(eq=False)
class _Avoiding:
    """A `Chooser` that goes from a refused schedule to a plain one, and then to the simplest."""

    usual: Chooser
    refused: list[tuple[Problem, Schedule]] = field(default_factory=list)
    replaceable: dict[int, tuple[Problem, Schedule]] = field(default_factory=dict)
    """The choices since the last refusal that have a simpler one left, by the schedule's `id`."""
    only_simplest: bool = False

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        last = simplest(problem, candidates)
        chosen = last if self.only_simplest else self.usual(problem, candidates)
        if chosen.fast_paths and (problem, chosen) in self.refused:
            chosen = next((s for s in candidates if not s.fast_paths), last)
        if chosen is last or (problem, chosen) in self.refused:
            return last
        chosen = copy(chosen)  # Other problems may have the same, and are not to lose it.
        self.replaceable[id(chosen)] = problem, chosen
        return chosen

    def avoid(self, schedules: Sequence[Schedule]) -> bool:
        """Whether the next plan will differ. With no schedule to blame, all are made simplest."""
        choices, self.replaceable = self.replaceable, {}
        blamed = [choices[id(schedule)] for schedule in schedules if id(schedule) in choices]
        self.refused += blamed
        self.only_simplest |= not schedules
        return bool(blamed if schedules else choices)
