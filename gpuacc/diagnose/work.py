"""Counts the arithmetic and the bytes of each kernel, and the time that ceilings allow for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.families.gemm.panels import GatherFromPanels
from gpuacc.backends.opencl.compiler.plan import LoweredGraph, Plan
from gpuacc.devices.ceilings import Ceilings
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import current
from gpuacc.layers.indexing import Gathering


@dataclass(frozen=True)
class Work:
    flops: int
    """Twice the multiply-adds of the model's layers, whatever algorithm the kernel follows."""
    activation_bytes: int
    """The bytes of the tensors that are read or written and are not constant, each counted once."""
    constant_bytes: int

    @property
    def bytes(self) -> int:
        return self.activation_bytes + self.constant_bytes


@dataclass(frozen=True)
class Estimate:
    """The time that a device's ceilings allow for some kernels. It is no measurement."""

    milliseconds: float
    """The sum of the three parts below."""
    arithmetic_milliseconds: float
    """The time of the kernels whose arithmetic takes longer than their memory traffic."""
    memory_milliseconds: float
    launch_milliseconds: float
    ceilings: Ceilings
    is_measured: bool
    """Whether the ceilings were measured on the device, rather than assumed from its profile."""

    @staticmethod
    def of(kernels: Iterable[Work], ceilings: Ceilings, is_measured: bool) -> Estimate:
        parts = dict.fromkeys(("arithmetic", "memory", "launch"), 0.0)
        for work in kernels:
            limits = ceilings.limits(work.flops, work.bytes)
            bound = max(limits, key=limits.__getitem__)
            parts[bound] += limits[bound] * 1e3
            parts["launch"] += ceilings.launch_microseconds / 1e3
        arithmetic, memory, launch = parts.values()
        return Estimate(sum(parts.values()), arithmetic, memory, launch, ceilings, is_measured)


def flops_of(node: Node) -> int:
    return 2 * current(node.layer.multiply_adds(node.infos))


def kernel_work(plan: Plan, network: Network) -> list[Work]:
    """Returns the work of each kernel in a plan of `network`."""
    lowered = plan.lowered
    # If a layer takes several kernels, count its arithmetic in the last one that it anchors.
    workers = {
        origin: position
        for position, group in enumerate(lowered.groups)
        for anchor in group.anchors
        for origin in anchor.origins
    }
    flops: Counter[int | None] = Counter()
    for node in network.live_nodes():
        flops[workers.get(node.origins[-1])] += flops_of(node)
    works = []
    for position, (group, kernel) in enumerate(zip(lowered.groups, plan.kernels, strict=True)):
        operands = {lowered.owner(x) for x in kernel.tensors[len(group.destinations) :]}
        sizes = {x: _bytes_read(x, group.nodes, lowered) for x in operands}
        read = sum(size for x, size in sizes.items() if not x.is_static)
        constants = sum(size for x, size in sizes.items() if x.is_static)
        written = sum(current(lowered.nbytes(part.held)) for part in group.destinations)
        works.append(Work(flops[position], read + written, constants))
    return works


def _bytes_read(x: Tensor, nodes: Iterable[Node], lowered: LoweredGraph) -> int:
    """Returns the bytes of `x` that a kernel reads. A gather reads only what it picks."""
    whole, picked = current(lowered.nbytes(x)), 0
    for node in nodes:
        places = [n for n, each in enumerate(node.inputs) if lowered.owner(each) is x]
        if places == [0] and isinstance(node.layer, Gathering | GatherFromPanels):
            picked += current(lowered.nbytes(node.output))
        elif places:
            return whole
    return min(picked, whole) or whole
