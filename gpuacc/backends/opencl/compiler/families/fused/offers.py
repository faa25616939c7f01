"""What the families of fused kernels are given, and what they offer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.codegen.arguments import Storage
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Estimator, Problem, Schedule, Target, Times
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import typical
from gpuacc.layers import Transpose


@dataclass(frozen=True)
class Offer:
    groups: tuple[Group, ...]
    """The kernels that would become one, which runs in the place of the last."""
    problem: Problem
    schedules: Sequence[Schedule]
    """The best guess is first."""
    times: Times
    merge: Callable[[Any], Group]
    """Makes the one group, given one of the schedules."""
    estimator: Estimator | None = None


@dataclass(frozen=True)
class Kernels:
    """A plan's groups before any are merged."""

    groups: Sequence[Group]
    sole_readers: Mapping[Group, Group]
    uses: Mapping[Tensor, int]
    """How often each tensor is read."""
    storage: Storage
    target: Target

    def fed_by(self, group: Group) -> Group | None:
        """Returns the group whose one anchor op alone reads this one's output, as its input."""
        reader = self.sole_readers.get(group)
        if not reader or len(reader.anchors) != 1 or group.owns_output or _is_transposed(group):
            return None
        is_input = reader.anchors[0].inputs[0] is group.output
        return reader if is_input and reader.reads.count(group.output) == 1 else None

    def traffic(self, x: Tensor) -> float:
        nbytes = typical(x.info.size) * self.storage(x).itemsize
        return costs.traffic_cycles(self.target.profile, nbytes)

    def times(self, groups: Sequence[Group], apart: float, fused: float) -> Times:
        """Adds the launches, and the traffic of what the groups hand on, to the given cycles."""
        launch = costs.launch_cycles(self.target.profile)
        handed = sum(2 * self.traffic(group.output) for group in groups[:-1])
        return Times(apart + len(groups) * launch + handed, fused + launch)


def in_series(groups: Sequence[Group], spec: KernelSpec) -> Group:
    """Returns one group in which each of these hands its output to the next."""
    nodes = list(dict.fromkeys(node for group in groups for node in group.nodes))
    handed = [group.output for group in groups[:-1]]
    return replace(groups[-1], nodes=nodes, spec=spec, handed=handed)


def _is_transposed(group: Group) -> bool:
    """Whether the group transposes its anchor op's result, which only a store can do."""
    return any(isinstance(node.layer, Transpose) for node in group.after_anchors)
