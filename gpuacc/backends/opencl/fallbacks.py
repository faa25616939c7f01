"""What follows when a driver refuses a kernel: a simpler schedule, and then the next backend.

The runtime has by then tried the kernel in a program of its own.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from gpuacc.backends.base import LayersRefused
from gpuacc.backends.opencl.compiler.target import Chooser, Problem, Schedule, Target, simplest
from gpuacc.backends.opencl.runtime.errors import KernelRefused
from gpuacc.errors import GpuAccWarning
from gpuacc.graph import Layer, Network, TensorInfo
from gpuacc.graph.sizes import current, map_sizes

if TYPE_CHECKING:
    from gpuacc.backends.opencl.compiler.codegen.writer import Kernel

T = TypeVar("T")

_MOST_HANDOVERS = 4
"""Each handover costs a new placement. After so many, a whole partition is given up."""


class PlanRefused(KernelRefused):
    """A refusal with the plan's own kernels, whose schedules and layers may be blamed."""

    def __init__(self, error: KernelRefused, kernels: Sequence[Kernel]) -> None:
        super().__init__(str(error), error.cause, error.names)
        self.kernels = kernels


class Fallbacks:
    def __init__(self, finds_fault: Callable[[Iterable[str]], bool] | None = None) -> None:
        """`finds_fault` tests fast paths that were never tested, and says whether one fails."""
        self.enabled = True
        self.were_needed = False
        """Whether the driver refused a kernel. The cause may pass, so nothing is then cached."""
        self._finds_fault = finds_fault
        self._unbuilt: dict[object, str] = {}
        self._handovers = 0

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        """Returns the reason against a layer for which the driver has built no kernel."""
        reason = self._unbuilt.get(_key(layer, inputs)) if self._unbuilt else None
        return [reason] if reason else []

    def bind(self, network: Network, target: Target, attempt: Callable[[Target], T]) -> T:
        """Repeats `attempt` with ever simpler schedules, until the driver takes all the kernels."""
        chooser, first, given_up = _Avoiding(target.chooser), None, set[str]()

        def allows(path: str) -> bool:
            return path not in given_up and target.allows(path)

        while True:
            try:
                bound = attempt(replace(target, chooser=chooser, allows=allows))
            except PlanRefused as error:
                if not self.enabled:
                    raise
                schedules = [kernel.schedule for kernel in error.kernels]
                paths = {path for kernel in error.kernels for path in kernel.fast_paths}
                if self._finds_fault and self._finds_fault(paths):
                    continue
                self.were_needed = True
                if not chooser.avoid(schedules):
                    if paths <= given_up:
                        raise self._hand_over(network, error) from error
                    given_up |= paths  # Float16 arithmetic is chosen before any schedule is.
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
        self._unbuilt.update({_key(node.layer, node.infos): reason for node in blamed})
        return LayersRefused(str(error), len(self._unbuilt) - known)


def _key(layer: Layer, inputs: Sequence[TensorInfo]) -> object:
    """Each attempt traces the model with new symbols, so only their values can match."""
    return map_sizes((layer, tuple(inputs)), current)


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
