"""Finds key-value caches, and has them grow in place where the file concatenates them.

On the device a cache is [time, batch, group, channel], so that new rows only extend it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec
from gpuacc.backends.opencl.compiler.families.attention import (
    MOST_APPENDING_HEADS,
    AppendingAttention,
)
from gpuacc.backends.opencl.compiler.families.grid import choose_grid
from gpuacc.backends.opencl.compiler.lowering import InPlace
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Layer, Network, Node, Tensor, TensorInfo
from gpuacc.graph.sizes import same
from gpuacc.layers import Attention, Concat, Transpose
from gpuacc.module.format import CACHE_ORDER
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite

_TIME_FIRST, _TIME_THIRD = Transpose(CACHE_ORDER), Transpose((1, 2, 0, 3))


@dataclass(frozen=True)
class Append(InPlace):
    """Inputs: a cache, and its new rows."""

    def inlines(self, position: int, is_view: bool) -> bool:
        return position == 1

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        past, new = inputs
        return past.with_shape((past.shape[0] + new.shape[0], *past.shape[1:]))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        past, new = inputs
        rows, columns = new.size // new.shape[3], new.shape[3]
        schedule = choose_grid(rows, columns, target)
        names = {"rows": rows, "columns": columns, "start": past.size}
        return KernelSpec(
            "attention/append", "append", schedule, schedule.items(rows, columns), names
        )


@dataclass(frozen=True)
class Grown(InPlace):
    """A cache with one more row, which the `AppendingAttention` that reads it writes."""

    has_kernel = False

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (past,) = inputs
        return past.with_shape((past.shape[0] + 1, *past.shape[1:]))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        raise TypeError("it has no kernel")


def grow_caches_in_place(network: Network) -> tuple[Network, dict[str, str]]:
    """Also gives the name of each cache's output, by that of its input."""
    inputs = {tensor: name for name, tensor in network.inputs.items()}
    outputs = {tensor: name for name, tensor in network.outputs.items()}
    caches: dict[str, str] = {}
    is_deferred: dict[str, bool] = {}
    for reader, joins in _cached_attention(network):
        (_, heads, queries, _), groups = reader.inputs[0].shape, reader.inputs[1].shape[1]
        is_step = all(same(n, 1) for n in (queries, *(join.inputs[1].shape[2] for join in joins)))
        layer = reader.layer
        assert isinstance(layer, Attention)
        sees_last = layer.first_position is None or same(
            layer.first_position, joins[0].inputs[0].shape[2]
        )
        for join in joins:
            caches[name := inputs[join.inputs[0]]] = outputs[join.output]
            is_deferred[name] = is_step and sees_last and heads // groups <= MOST_APPENDING_HEADS
    pasts: dict[Tensor, tuple[str, Tensor]] = {}
    unwritten: dict[Tensor, Tensor] = {}

    def entry(graph: Rewriter, name: str, old: Tensor) -> Tensor:
        if name not in caches:
            return graph.network.input(name, old.info)
        past = graph.network.input(name, _TIME_FIRST.infer([old.info]))
        pasts[view := graph.network.add(_TIME_THIRD, past)] = name, past
        return view

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if type(layer) is Attention and inputs[1] in unwritten:
            appending = AppendingAttention(**vars(layer))
            return graph.add(appending, *inputs, unwritten[inputs[1]], unwritten[inputs[2]])
        if inputs[0] not in pasts:
            return None
        (name, past), new = pasts[inputs[0]], inputs[1]
        if not is_deferred[name]:
            return graph.add(_TIME_THIRD, graph.add(Append(), past, graph.add(_TIME_FIRST, new)))
        unwritten[present := graph.add(_TIME_THIRD, graph.add(Grown(), past))] = new
        return present

    if not caches:
        return network, caches
    grown = rewrite(network, rule, entry=entry)
    for name in caches.values():
        view = grown.outputs[name].producer
        assert view is not None
        grown.outputs[name] = view.inputs[0]
    return grown, caches


def _cached_attention(network: Network) -> list[tuple[Node, list[Node]]]:
    """Those whose keys and values are an input and new rows, and are outputs, and no more."""
    uses, outputs = network.use_counts(), set(network.outputs.values())

    def is_cache(join: Node) -> bool:
        layer, past = join.layer, join.inputs[0] if join.inputs else join.output
        is_appended = isinstance(layer, Concat) and layer.axis % 4 == 2 and len(join.inputs) == 2
        is_input = past.producer is None and past.data is None and uses[past] == 1
        return is_appended and is_input and join.output in outputs and uses[join.output] == 2

    readers = (node for node in network.live_nodes() if isinstance(node.layer, Attention))
    found = (
        (n, [t.producer for t in n.inputs[1:3] if t.producer and is_cache(t.producer)])
        for n in readers
    )
    return [(reader, joins) for reader, joins in found if len(joins) == 2]
