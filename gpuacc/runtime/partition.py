"""Cuts a placed network into networks that each run on one backend."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from gpuacc.backends.base import Backend
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Debug, PreCompiled
from gpuacc.module.format import Placed
from gpuacc.runtime.placement import is_copied

HOST = "host"
"""The backend name for layers that call Python (`Debug`, `PreCompiled`), wherever they are placed.
"""


@dataclass(frozen=True)
class Partition:
    backend: str
    network: Network
    inputs: list[Tensor]
    """The whole network's tensors that the partition reads, in the order of its own inputs."""
    outputs: list[Tensor]
    control: Node | None = None
    """The partition's only layer, if that is a control layer or becomes a loop."""


def partition(
    network: Network, placed: Mapping[Node, Placed], backends: Sequence[Backend]
) -> list[Partition]:
    """Splits a network into partitions, in order of execution.

    Each backend runs as many layers in a row as it can, to save copies. No layer moves past a
    control layer, since later layers may need the symbols that it binds.
    """
    nodes = [node for node in placed if not is_copied(node)]
    calls = {node: HOST for node in nodes if isinstance(node.layer, Debug | PreCompiled)}
    where = {node: str(placed[node].backend) for node in nodes} | calls
    by_name = {backend.name: backend for backend in backends}

    def stands_alone(node: Node) -> bool:
        backend = by_name.get(where[node])
        return node.layer.is_control or bool(backend and backend.needs_loop(node.layer, node.infos))

    runs: list[tuple[str, list[Node]]] = []
    controls: set[Node] = set()
    for is_alone, neighbours in groupby(nodes, stands_alone):
        group = list(neighbours)
        controls.update(group if is_alone else ())
        runs += (
            [(where[n], [n]) for n in group] if is_alone else _runs({n: where[n] for n in group})
        )
    run_of = {node: position for position, (_, run) in enumerate(runs) for node in run}
    exported = {*network.outputs.values(), *(t for node in controls for t in node.outputs)} | {
        tensor
        for node in nodes
        for tensor in node.inputs
        if tensor.producer in run_of and run_of[tensor.producer] != run_of[node]
    }
    partitions = []
    for backend, run in runs:
        outputs = [tensor for node in run for tensor in node.outputs if tensor in exported]
        part, inputs = extract(network, run, outputs)
        control = run[0] if run[0] in controls else None
        partitions.append(Partition(backend, part, inputs, outputs, control))
    return partitions


def extract(
    whole: Network, nodes: Collection[Node], outputs: Sequence[Tensor]
) -> tuple[Network, list[Tensor]]:
    """Copies `nodes` into a new network, and returns it with the original tensors of its inputs."""
    network = Network().continue_from(whole)
    inputs: list[Tensor] = []
    copies: dict[Tensor, Tensor] = {}

    def copy_of(tensor: Tensor) -> Tensor:
        if tensor.info.is_empty and tensor.is_static:
            return Tensor(tensor.info, static_value(tensor))
        if not tensor.is_constant and tensor not in copies:
            copies[tensor] = network.input(str(len(inputs)), tensor.info)
            inputs.append(tensor)
        return copies.get(tensor, tensor)

    members = _with_copied(nodes, outputs)
    for node in (node for node in whole.nodes if node in members):
        copy = network.add_node(node.layer, [*map(copy_of, node.inputs)], node.name, node.origins)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    for position, tensor in enumerate(outputs):
        network.output(str(position), copy_of(tensor))
    return network, inputs


def _runs(backends: Mapping[Node, str]) -> list[tuple[str, list[Node]]]:
    nodes = list(backends)
    waits_for = {n: {t.producer for t in n.inputs if t.producer in backends} for n in nodes}
    readers = defaultdict(list)
    ready: defaultdict[str, deque[Node]] = defaultdict(deque)
    for node in nodes:
        for source in waits_for[node]:
            readers[source].append(node)
        if not waits_for[node]:
            ready[backends[node]].append(node)
    runs = []
    while backend := next((name for name, queue in ready.items() if queue), None):
        run = []
        while ready[backend]:
            run.append(node := ready[backend].popleft())
            for reader in readers[node]:
                waits_for[reader].remove(node)
                if not waits_for[reader]:
                    ready[backends[reader]].append(reader)
        runs.append((backend, run))
    return runs


def _with_copied(nodes: Collection[Node], outputs: Sequence[Tensor]) -> set[Node]:
    """The nodes, and the layers on constants and sizes that they or the outputs need."""
    members, pending = set(nodes), [*outputs, *(t for node in nodes for t in node.inputs)]
    while pending:
        if (source := pending.pop().producer) and is_copied(source) and source not in members:
            members.add(source)
            pending += source.inputs
    return members
