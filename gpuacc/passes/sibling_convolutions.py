"""Joins convolutions of one input, with the activations after them, as in a detector's heads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from gpuacc.graph import Layer, Node, Tensor
from gpuacc.graph.sizes import as_key
from gpuacc.layers import Convolution2d
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, identity_of, rewrite
from gpuacc.passes.siblings import stacked

_MOST_MEMBERS = 3
"""The joined kernel repeats its stores for each member."""
_MOST_NODES, _LANES = 12, 4


@dataclass(frozen=True, eq=False)
class Sibling:
    """A convolution, and then the elementwise layers that read only it and single numbers."""

    nodes: tuple[Node, ...]

    @property
    def convolution(self) -> Node:
        return self.nodes[0]

    @property
    def end(self) -> Node:
        return self.nodes[-1]

    @property
    def origins(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(origin for node in self.nodes for origin in node.origins))

    @property
    def form(self) -> object:
        """Is equal for siblings that differ only in their filters."""
        places = {node.output: place for place, node in enumerate(self.nodes)}
        x, weights, *_ = self.convolution.inputs
        tail = (
            (node.layer, *(places.get(t, identity_of(t)) for t in node.inputs))
            for node in self.nodes[1:]
        )
        return as_key(self.convolution.layer), x, weights.info.dtype, weights.shape[1:], *tail


def join_convolutions(network: Rewritten, wants: Callable[[Sequence[Sibling]], bool]) -> Rewritten:
    """Makes one convolution of each family that `wants` accepts. Its members become slices."""
    members = {
        (sibling.convolution.origins, sibling.convolution.inputs[1]): (family, place)
        for family in filter(wants, _families(network))
        for place, sibling in enumerate(family)
    }
    slices: dict[Tensor, tuple[Tensor, Sequence[Sibling], int]] = {}
    constants = cache(stacked)

    def joined(
        graph: Rewriter, layer: Layer, inputs: Sequence[Tensor], family: Sequence[Sibling], at: int
    ) -> Tensor:
        """Applies a layer for the whole family, and returns one member's slice of the result."""
        graph.origins = tuple(origin for sibling in family for origin in sibling.origins)
        whole = graph.add(layer, *inputs)
        graph.network.join(whole, network, [sibling.end.output for sibling in family])
        graph.origins = family[at].origins
        ends = [0, *accumulate(sibling.end.output.shape[3] for sibling in family)]
        slices[own := graph.sliced(whole, 3, slice(ends[at], ends[at + 1]))] = whole, family, at
        return own

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if isinstance(layer, Convolution2d) and (found := members.get((graph.origins, inputs[1]))):
            operands = constants(tuple(sibling.convolution.inputs[1:] for sibling in found[0]))
            return joined(graph, layer, [inputs[0], *operands], *found)
        # Only a member's own elementwise layers read its slices, as `_sibling` ensures.
        if isinstance(layer, Elementwise) and (
            own := next((x for x in inputs if x in slices), None)
        ):
            wholes = [slices[x][0] if x in slices else x for x in inputs]
            return joined(graph, layer, wholes, *slices[own][1:])
        return None

    return rewrite(network, rule) if members else network


def _families(network: Rewritten) -> list[list[Sibling]]:
    nodes, outputs = network.live_nodes(), set(network.outputs.values())
    readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
    order = {node: position for position, node in enumerate(nodes)}
    found: defaultdict[object, list[Sibling]] = defaultdict(list)
    for node in filter(_is_plain_convolution, nodes):
        if sibling := _sibling(node, readers, order, outputs):
            found[sibling.form].append(sibling)
    families = (
        alike[start : start + _MOST_MEMBERS]
        for alike in found.values()
        for start in range(0, len(alike), _MOST_MEMBERS)
    )
    return [family for family in families if len(family) > 1]


def _is_plain_convolution(node: Node) -> bool:
    if not (isinstance(node.layer, Convolution2d) and node.layer.groups == 1):
        return False
    _, weights, *_ = node.inputs
    is_constant = all(x.is_constant for x in node.inputs[1:])
    return is_constant and node.output.info.is_float and weights.shape[0] % _LANES == 0


def _sibling(
    convolution: Node,
    readers: Mapping[Tensor, Sequence[Node]],
    order: Mapping[Node, int],
    outputs: set[Tensor],
) -> Sibling | None:
    """Returns the convolution with its activation, unless more would be fused after it."""
    found, pending = {convolution}, [convolution]
    while pending:
        after = {n for n in readers[pending.pop().output] if isinstance(n.layer, Elementwise)}
        pending += after - found
        found |= after
        if len(found) > _MOST_NODES:
            return None
    nodes = sorted(found, key=order.__getitem__)
    operands = (x for node in nodes[1:] for x in node.inputs if x.producer not in found)
    are_numbers = all(x.is_constant and x.info.size == 1 for x in operands)
    inner = [node.output for node in nodes[:-1]]
    is_closed = outputs.isdisjoint(inner) and all(found.issuperset(readers[x]) for x in inner)
    keeps_shape = nodes[-1].output.info.rank == 4
    return Sibling(tuple(nodes)) if are_numbers and is_closed and keeps_shape else None
