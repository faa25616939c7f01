"""Joins GEMMs that share an input and whose results meet again, as Q, K and V do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from gpuacc.graph import Layer, Network, Node, Tensor
from gpuacc.graph.evaluate import folded
from gpuacc.graph.sizes import may_be_nonzero
from gpuacc.layers import Attention, BlockFullyConnected, Concat, FullyConnected
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite


def join_siblings(network: Rewritten) -> Rewritten:
    """Merges sibling GEMMs into one, which saves launches and leaves their input one reader."""
    families = {(n.origins, n.inputs[1]): family for family in _families(network) for n in family}
    constants = cache(stacked)

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        key = graph.origins, inputs[1] if _is_product(layer) else None
        if (family := families.get(key)) is None:  # type: ignore[arg-type]
            return None
        own, graph.origins = graph.origins, tuple(o for node in family for o in node.origins)
        joined = graph.add(layer, inputs[0], *constants(tuple(node.inputs[1:] for node in family)))
        graph.network.join(joined, network, [node.output for node in family])
        graph.origins = own
        ends = [0, *accumulate(node.output.shape[-1] for node in family)]
        at = [(node.origins, node.inputs[1]) for node in family].index(key)  # type: ignore[arg-type]
        return graph.sliced(joined, -1, slice(ends[at], ends[at + 1]))

    return rewrite(network, rule) if families else network


def _is_product(layer: Layer) -> bool:
    return isinstance(layer, FullyConnected | BlockFullyConnected)


def _families(network: Network) -> list[list[Node]]:
    """Returns the groups of GEMMs that share an input and feed the same GEMM or attention."""
    sinks: defaultdict[Node | None, frozenset[Node]] = defaultdict(frozenset)
    found: defaultdict[object, list[Node]] = defaultdict(list)
    for node in reversed(network.live_nodes()):
        is_heavy = may_be_nonzero(node.layer.multiply_adds(node.infos))
        reached = frozenset([node]) if is_heavy else sinks[node]
        for tensor in node.inputs:
            sinks[tensor.producer] |= reached
        if not (_is_product(node.layer) and node.output.info.is_float and len(sinks[node]) == 1):
            continue
        (x, weights, *others), (sink,) = node.inputs, sinks[node]
        is_transformer = _is_product(sink.layer) or isinstance(sink.layer, Attention)
        if is_transformer and all(t.is_constant for t in (weights, *others)):
            # A bias that is missing counts as zeros.
            alike = (
                node.infos[1:] if isinstance(node.layer, BlockFullyConnected) else [weights.info]
            )
            found[node.layer, x, sink, *((t.dtype, t.shape[1:]) for t in alike)].insert(0, node)
    return [family for family in found.values() if len(family) > 1]


def stacked(members: tuple[tuple[Tensor, ...], ...]) -> list[Tensor]:
    """Concatenates the members' weights, and likewise their other constants."""

    def part(member: tuple[Tensor, ...], position: int) -> Tensor:
        if position < len(member):
            return member[position]
        dtype = max(members, key=len)[position].info.dtype
        return Tensor.of(np.zeros(member[0].shape[0], dtype))

    positions = range(max(map(len, members)))
    return [folded(Concat(0), [part(member, n) for member in members])[0] for n in positions]
