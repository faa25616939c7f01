"""Makes key-value caches state buffers, which grow in place where the file concatenates them.

On the device a cache is [time, batch, group, channel], so that new rows only extend it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.codegen import Site, emit
from gpuacc.backends.opencl.compiler.families.attention import (
    MOST_APPENDING_HEADS,
    AppendingAttention,
)
from gpuacc.backends.opencl.compiler.lowering import Grow, Primitive
from gpuacc.graph import Layer, Network, Tensor, TensorInfo
from gpuacc.layers import Attention, Transpose
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.caches import Cache
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite

_TIME_FIRST, _TIME_THIRD = Transpose((2, 0, 1, 3)), Transpose((1, 2, 0, 3))


@dataclass(frozen=True)
class Copy(Primitive, Elementwise):
    """Ensures that a kernel writes its input's values, even if they are an input or a view."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]


@emit.register
def _(layer: Copy, site: Site) -> str:
    return site.operands()[0]


def grow_in_place(network: Network, caches: Sequence[Cache]) -> Rewritten:
    """Returns the network with each cache's input and output transposed, and joined by `Grow`."""
    by_name = {cache.past: cache for cache in caches}
    pasts: dict[Tensor, tuple[Cache, Tensor]] = {}
    unwritten: dict[Tensor, Tensor] = {}

    def entry(graph: Rewriter, name: str, old: Tensor) -> Tensor:
        if name not in by_name:
            return graph.network.input(name, old.info)
        past = graph.network.input(name, _TIME_FIRST.infer([old.info]))
        pasts[view := graph.network.add(_TIME_THIRD, past)] = by_name[name], past
        return view

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if type(layer) is Attention and inputs[1] in unwritten:
            appending = AppendingAttention(**vars(layer))
            return graph.add(appending, *inputs, unwritten[inputs[1]], unwritten[inputs[2]])
        if inputs[0] not in pasts:
            return None
        (cache, past), new = pasts[inputs[0]], inputs[1]
        heads, groups = (x.shape[1] for x in cache.reader.inputs[:2])
        if cache.is_one_token and heads // groups <= MOST_APPENDING_HEADS:
            unwritten[present := graph.add(_TIME_THIRD, graph.add(Grow(), past))] = new
            return present
        rows = graph.add(Copy(), graph.add(_TIME_FIRST, new))
        return graph.add(_TIME_THIRD, graph.add(Grow(), past, rows))

    grown = rewrite(network, rule, entry=entry)
    for cache in caches:
        view = grown.outputs[cache.present].producer
        assert view is not None
        grown.outputs[cache.present] = view.inputs[0]
    return grown
