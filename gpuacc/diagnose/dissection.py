"""Splits a model into the kernels that `load` would run, under the model's layer names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Node, Tensor
from gpuacc.graph.evaluate import Sample, static_value
from gpuacc.graph.sizes import current
from gpuacc.layers import Reshape
from gpuacc.layers.control import If, Loop
from gpuacc.layers.subgraph import Subgraph
from gpuacc.module.control import iterate
from gpuacc.module.format import Generality
from gpuacc.runtime.executor import Call
from gpuacc.runtime.partition import Partition, partition
from gpuacc.runtime.placement import place, require_placed
from gpuacc.runtime.program import Program
from gpuacc.runtime.tracing import trace


@dataclass(frozen=True)
class Traced:
    """A model traced for one set of inputs, with the branches and loop bodies that they run."""

    network: Network
    feeds: dict[Tensor, Array]
    layers: dict[str, Node]
    inner: dict[Node, Traced]
    """The branch that each If takes, and the body of each loop at its last iteration."""
    skipped: list[str]
    """The branches and bodies that these inputs do not reach, those within others too."""
    calls: int = 1
    """How often the graph runs in one run of the model. A loop's body may run many times."""

    @staticmethod
    def of(source: Source, arrays: Mapping[str, Array], is_general: bool = False) -> Traced:
        """Traces a model for these inputs. With `is_general`, its open sizes become symbols."""
        named = Generality.BUCKET if source.always_varies else Generality.EXACT
        kind = Generality.GENERAL if is_general else named
        given = [*(arrays[name] for name in source.inputs), *source.variables.values()]
        return Traced._fed(trace(source, source.inputs, Call(given, ()), True, kind), given)

    @property
    def all_layers(self) -> list[str]:
        return [*self.layers, *(name for inner in self.inner.values() for name in inner.all_layers)]

    @staticmethod
    def _fed(network: Network, arrays: Sequence[Array], calls: int = 1) -> Traced:
        feeds = dict(zip(network.inputs.values(), arrays, strict=True))
        known, inner, skipped = dict(feeds), {}, []
        for node in network.live_nodes():
            layer = node.layer
            if not isinstance(layer, If | Loop):
                continue
            call = _last_call(layer, [static_value(tensor, known) for tensor in node.inputs])
            names = (n for n, graph in layer.subgraphs.items() if not call or graph is not call[0])
            skipped += [f"the {_PARTS[name]} of {node.name!r}" for name in names]
            if call:
                graph, arguments, iteration = call
                sample = Sample(lambda name, given=arguments: given[int(name)])  # type: ignore[misc]
                shapes = [array.shape for array in arguments]
                own = graph.trace(shapes, [*graph.outer, *iteration], sample)
                inner[node] = Traced._fed(own, arguments, calls * (1 + sum(iteration)))
                skipped += inner[node].skipped
        layers = {node.name: node for node in network.live_nodes()}
        return Traced(network, feeds, layers, inner, skipped, calls)


_PARTS = {"then": "then branch", "otherwise": "else branch", "body": "body"}


def _last_call(
    layer: If | Loop, arrays: Sequence[Array]
) -> tuple[Subgraph, Sequence[Array], Sequence[int]] | None:
    """Returns the subgraph that runs last, its arguments, and for a loop the iteration."""
    if isinstance(layer, If):
        return *layer.taken(arrays), ()
    last, passed = None, arrays[2 + layer.carried :]

    def body(iteration: int, carried: Sequence[Array]) -> list[Array]:
        nonlocal last
        last = layer.body, [*carried, *passed], (iteration,)
        return layer.body.evaluate(last[1], iteration)

    iterate(layer.name, body, arrays[: 2 + layer.carried])
    return last


@dataclass(frozen=True)
class LoopPart:
    """A branch, a loop, or a layer that becomes a loop. It runs whole, as it does in a model."""

    partition: Partition
    program: Program


@dataclass(frozen=True)
class DevicePart:
    """A partition that runs in OpenCL kernels."""

    partition: Partition
    plan: Plan
    executor: Executor

    def leading_layer(self, position: int, layers: Mapping[str, Node]) -> Node:
        """Returns the layer that a kernel is named after: its heaviest anchor, or else its last."""
        group = self.plan.lowered.groups[position]
        working = [node for node in group.nodes if not isinstance(node.layer, Reshape)]
        return heaviest_origin(group.anchors or working[-1:], layers)


def heaviest_origin(nodes: Sequence[Node], layers: Mapping[str, Node]) -> Node:
    origins = [layers[name] for node in nodes for name in reversed(node.origins)]
    return max(origins, key=lambda node: current(node.layer.multiply_adds(node.infos)))


Part: TypeAlias = DevicePart | LoopPart | Partition


def dissect(
    traced: Traced, backends: Sequence[Backend], progress: Progress | None = None
) -> Iterator[tuple[Traced, Part]]:
    """Yields the parts of a traced model in order of execution, each with its traced graph.

    A subgraph's parts come before the branch or loop that holds them. A partition that runs in
    NumPy is yielded unchanged.
    """
    placed = place(traced.network, backends)
    require_placed(list(placed.values()))
    devices = {b.name: b for b in backends if isinstance(b, OpenClBackend)}
    for part in partition(traced.network, placed, backends):
        if part.control in traced.inner:
            yield from dissect(traced.inner[part.control], backends, progress)
        if part.control:
            if part.outputs:
                yield traced, LoopPart(part, Program.of(part.network, backends, progress))
        elif part.backend in devices:
            yield traced, DevicePart(part, *devices[part.backend].bind(part.network, progress))
        else:
            yield traced, part


def partition_of(part: Part) -> Partition:
    return part if isinstance(part, Partition) else part.partition


def all_feeds(traced: Traced) -> dict[Tensor, Array]:
    feeds = dict(traced.feeds)
    for inner in traced.inner.values():
        feeds |= all_feeds(inner)
    return feeds
