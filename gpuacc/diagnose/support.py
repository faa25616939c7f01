"""Reports where each layer would run, and the kernels and memory needed, without compiling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuacc.backends.base import Backend
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.devices.ceilings import Ceilings, ceilings_of
from gpuacc.diagnose.work import Estimate, Work, kernel_work
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import current
from gpuacc.layers.control import Control
from gpuacc.module.format import Placed
from gpuacc.passes import as_loops
from gpuacc.runtime.partition import Partition, partition
from gpuacc.runtime.placement import place


@dataclass(frozen=True)
class Share:
    """The part of a model that one backend would run."""

    name: str
    device: str | None
    layers: int
    work: float
    """The backend's share of the multiply-adds. Other layers count one for each output element."""
    launches: int | None = None
    """This and the fields after it are `None` if the model cannot run."""
    activation_bytes: int | None = None
    """The sum, over the kernels, of the bytes of the non-constant tensors that each moves."""
    device_bytes: int | None = None
    estimate: Estimate | None = None
    """A backend that has no kernels has no estimate either."""


@dataclass(frozen=True)
class Copy:
    """A tensor that crosses from one backend to another in every run."""

    layer: str
    source: str
    target: str
    bytes: int


@dataclass(frozen=True)
class SupportReport:
    supported: bool
    layers: list[Placed]
    backends: list[Share]
    copies: list[Copy]
    not_covered: list[str]
    """Branches and loops with a part that cannot be traced for these inputs."""


def support_report(
    network: Network, backends: Sequence[Backend], measured: Mapping[str, Ceilings] | None = None
) -> SupportReport:
    """Places a network on the backends, covering both branches of an If and a loop's body once.

    `measured` has ceilings by the backend's name. Other backends have their profile's.
    """
    untraced: list[str] = []
    placed, parts = _placed(network, backends, untraced)
    supported = all(row.backend for row in placed.values())
    total = sum(map(_work, placed)) or 1
    shares = []
    for backend in backends:
        nodes = [node for node, row in placed.items() if row.backend == backend.name]
        device, memory, estimate, kernels = None, 0, None, list[Work]()
        if isinstance(backend, OpenClBackend):
            profile, own = backend.target.profile, (measured or {}).get(backend.name)
            device, (kernels, memory) = profile.name, _needs(parts, backend)
            if kernels:
                is_measured = bool(own or profile.calibration)
                estimate = Estimate.of(kernels, own or ceilings_of(profile), is_measured)
        moved = sum(kernel.activation_bytes for kernel in kernels)
        needs = (len(kernels), moved, memory, estimate) if supported else ()
        work = sum(map(_work, nodes)) / total
        shares.append(Share(backend.name, device, len(nodes), work, *needs))
    copies = [
        Copy(source.name, str(placed[source].backend), part.backend, current(tensor.info.nbytes))
        for part in parts
        for tensor in part.inputs
        if (source := tensor.producer) and placed[source].backend != part.backend
    ]
    return SupportReport(supported, list(placed.values()), shares, copies, untraced)


def _placed(
    network: Network, backends: Sequence[Backend], untraced: list[str]
) -> tuple[dict[Node, Placed], list[Partition]]:
    """Returns each layer's place, and the partitions. There are none if a layer fits nowhere."""
    placements = [(graph, place(graph, backends)) for graph in _with_subgraphs(network, untraced)]
    placed = {node: row for _, own in placements for node, row in own.items()}
    supported = all(row.backend for row in placed.values())
    return placed, [part for pair in placements if supported for part in partition(*pair, backends)]


def _with_subgraphs(network: Network, untraced: list[str]) -> Iterator[Network]:
    yield network
    for node in network.live_nodes():
        for graph in node.layer.subgraphs.values() if isinstance(node.layer, Control) else ():
            if graph.first is None:
                untraced.append(node.name)
            else:
                yield from _with_subgraphs(graph.first, untraced)


def _work(node: Node) -> int:
    if node.is_static:
        return 0
    return current(node.layer.multiply_adds(node.infos) or sum(t.info.size for t in node.outputs))


def _needs(parts: Sequence[Partition], backend: OpenClBackend) -> tuple[list[Work], int]:
    """Returns the kernels' work and the device bytes that a backend needs for its partitions.

    Equal weights are counted separately, though a device holds them once.
    """
    kernels, memory = list[Work](), 0
    for part in parts:
        if part.backend != backend.name or (part.control and part.control.layer.is_control):
            continue
        if part.control:
            inner, held = _needs(_placed(as_loops(part.network), [backend], [])[1], backend)
            kernels, memory = kernels + inner, memory + held
        else:
            plan = Plan.of(part.network, backend.target)
            weights: set[Tensor] = {t for k in plan.kernels for t in k.tensors if t.is_static}
            kernels += kernel_work(plan, part.network)
            memory += sum(current(cache.info.nbytes) for cache in plan.lowered.states)
            memory += sum(plan.pool.sizes) + sum(tensor.info.nbytes for tensor in weights)
    return kernels, memory
