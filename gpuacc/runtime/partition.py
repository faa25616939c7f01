"""Cuts a placed network into networks that each run on one backend."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuacc.graph import Network, Node, Tensor
from gpuacc.layers import Debug, PreCompiled
from gpuacc.runtime.placement import Placed

HOST = "host"
"""Stands for the backend of layers that are calls from Python, wherever they are placed."""


@dataclass(frozen=True)
class Partition:
    backend: str
    network: Network
    inputs: list[Tensor]
    """The tensors of the whole network that it reads, in the order of its own inputs."""
    outputs: list[Tensor]


def partition(network: Network, placed: Mapping[Node, Placed]) -> list[Partition]:
    """In an order of execution. A backend keeps going while it can, to save copies."""
    nodes = [node for node in placed if not node.is_static]
    calls = {node: HOST for node in nodes if isinstance(node.layer, Debug | PreCompiled)}
    runs = _runs(nodes, {node: str(placed[node].backend) for node in nodes} | calls)
    run_of = {node: position for position, (_, run) in enumerate(runs) for node in run}
    exported = set(network.outputs.values()) | {
        tensor
        for node in nodes
        for tensor in node.inputs
        if tensor.producer in run_of and run_of[tensor.producer] != run_of[node]
    }
    order = {node: position for position, node in enumerate(placed)}
    partitions = []
    for backend, run in runs:
        outputs = [tensor for node in run for tensor in node.outputs if tensor in exported]
        part, inputs = extract(sorted(_with_constants(run), key=order.__getitem__), outputs)
        partitions.append(Partition(backend, part, inputs, outputs))
    return partitions


def extract(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> tuple[Network, list[Tensor]]:
    """A network of copies of `nodes`, and the tensors that its inputs stand for."""
    network = Network()
    inputs: list[Tensor] = []
    copies: dict[Tensor, Tensor] = {}

    def copy_of(tensor: Tensor) -> Tensor:
        if tensor.data is None and tensor not in copies:
            copies[tensor] = network.input(str(len(inputs)), tensor.info)
            inputs.append(tensor)
        return copies.get(tensor, tensor)

    for node in nodes:
        copy = network.add_node(node.layer, [*map(copy_of, node.inputs)], node.name, node.origins)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    for position, tensor in enumerate(outputs):
        network.output(str(position), copy_of(tensor))
    return network, inputs


def _runs(nodes: list[Node], backends: Mapping[Node, str]) -> list[tuple[str, list[Node]]]:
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


def _with_constants(run: list[Node]) -> set[Node]:
    """The nodes, and the layers on constants that they need: those are not copied at run time."""
    nodes, pending = set(run), list(run)
    while pending:
        for tensor in pending.pop().inputs:
            if (source := tensor.producer) and source.is_static and source not in nodes:
                nodes.add(source)
                pending.append(source)
    return nodes
