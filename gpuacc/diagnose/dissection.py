"""A model taken apart into the kernels that `load` would run, in the model's own names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.executor import Executor
from gpuacc.backends.opencl.plan import Plan
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Node, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Reshape
from gpuacc.runtime.partition import Partition, partition
from gpuacc.runtime.placement import place, require_placed


@dataclass(frozen=True)
class Traced:
    """The one network that a model is for these inputs, whatever paths it has for others."""

    network: Network
    feeds: dict[Tensor, Array]
    layers: dict[str, Node]

    @staticmethod
    def of(source: Source, arrays: Mapping[str, Array]) -> Traced:
        given = {**arrays, **source.variables}
        known: dict[Tensor, Array] = {}
        deciding: dict[Tensor, None] = {}

        def resolve(tensor: Tensor, keep: Sequence[Tensor]) -> Array:
            known.update({network.inputs[name]: value for name, value in given.items()})
            deciding[tensor] = None
            return static_value(tensor, known)

        network = Network(resolve)
        source.trace_into(network, {name: value.shape for name, value in given.items()})
        network.resolver = None
        # A run computes these on the device too, though no output may read them.
        for number, tensor in enumerate(deciding):
            if tensor.producer:
                network.output(f"{tensor.producer.name} (decision {number})", tensor)
        feeds = {network.inputs[name]: value for name, value in given.items()}
        return Traced(network, feeds, {node.name: node for node in network.live_nodes()})


@dataclass(frozen=True)
class DevicePart:
    """A partition in kernels."""

    partition: Partition
    plan: Plan
    executor: Executor

    def leading_layer(self, position: int, layers: Mapping[str, Node]) -> Node:
        """The layer that a kernel is known by: the one with most of its loops, or else its last."""
        group = self.plan.lowered.groups[position]
        working = [node for node in group.nodes if not isinstance(node.layer, Reshape)]
        return heaviest_origin(group.anchors or working[-1:], layers)


def heaviest_origin(nodes: Sequence[Node], layers: Mapping[str, Node]) -> Node:
    origins = [layers[name] for node in nodes for name in reversed(node.origins)]
    return max(origins, key=lambda node: node.layer.multiply_adds(node.infos))


def dissect(
    network: Network, backends: Sequence[Backend], progress: Progress | None = None
) -> list[DevicePart | Partition]:
    """In order of execution. A partition that runs in NumPy is left as it is."""
    placed = place(network, backends)
    require_placed(list(placed.values()))
    devices = {b.name: b for b in backends if isinstance(b, OpenClBackend)}
    return [
        DevicePart(part, *devices[part.backend].bind(part.network, progress))
        if part.backend in devices
        else part
        for part in partition(network, placed)
    ]
