"""Groups the layers of a lowered network into kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.codegen.arguments import Part
from gpuacc.backends.opencl.compiler.lowering import AnchorOp
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import same
from gpuacc.layers import (
    BroadcastTo,
    Cast,
    Concat,
    Dequantize,
    ElementwiseBinary,
    ElementwiseUnary,
    Pad,
    Require,
    Reshape,
    RotaryEmbedding,
    Transpose,
)
from gpuacc.layers.elementwise import Elementwise
from gpuacc.layers.slicing import Slicing
from gpuacc.passes.quantized import is_relabelling

Use: TypeAlias = tuple[Node, int]
"""A node, and the position of one of its inputs."""
_View = Reshape | Transpose | Slicing | BroadcastTo
_ReadsOnce = Transpose | Slicing | Pad | Concat | RotaryEmbedding

_MOST_NODES = 32
_RESERVED_ARGUMENT_BYTES = 64
_ARGUMENT_BYTES_PER_NODE = 48


@dataclass(eq=False)
class Group:
    """Layers that become one kernel, whose result is the output of the last."""

    nodes: list[Node] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    """The places in other tensors to which the kernel writes its result, or slices of it."""
    is_dense: bool = True
    """Whether the kernel writes its result as a tensor of its own."""
    spec: KernelSpec | None = None
    """How to make the kernel, if it was merged from several."""
    handed: list[Tensor] = field(default_factory=list)
    """What those would have handed each other in memory. It is still rounded as stored."""

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def destinations(self) -> list[Part]:
        return [Part.all_of(self.output)] * self.is_dense + self.parts

    @property
    def results(self) -> list[Tensor]:
        """The tensors whose values the kernel leaves in memory."""
        return list(dict.fromkeys(part.held for part in self.destinations))

    @property
    def reads(self) -> list[Tensor]:
        return [x for node in self.nodes for x in node.inputs if x.producer not in self.nodes]

    @property
    def anchors(self) -> list[Node]:
        """A group has at most one anchor op, unless it was joined from several."""
        return [node for node in self.nodes if isinstance(node.layer, AnchorOp)]

    @property
    def after_anchors(self) -> list[Node]:
        """The nodes that depend on an anchor op of the group."""
        found: dict[Tensor, Node] = {anchor.output: anchor for anchor in self.anchors}
        for node in self.nodes:
            if not found.keys().isdisjoint(node.inputs):
                found[node.output] = node
        return [node for node in found.values() if not isinstance(node.layer, AnchorOp)]

    @property
    def owns_output(self) -> bool:
        return any(map(owns_output, self.nodes))

    @property
    def view_of(self) -> Tensor | None:
        """The tensor whose memory is the output, if the group needs no kernel."""
        return self.nodes[0].inputs[0] if all(map(keeps_bytes, self.nodes)) else None


def fuse(network: Network, argument_bytes: int) -> list[Group]:
    """Returns the groups in the order that they run. A layer joins the group of its readers."""
    nodes, outputs = network.live_nodes(), set(network.outputs.values())
    uses: defaultdict[Tensor, list[Use]] = defaultdict(list)
    for node in nodes:
        for position, tensor in enumerate(node.inputs):
            uses[tensor].append((node, position))
    leaders = _leaders(nodes, uses, outputs)
    groups = _grouped(nodes, uses, outputs, leaders, argument_bytes)
    # Layers that waited for an anchor op which could not take them are free to join their readers.
    if stranded := {n for g in groups if not g.anchors for n in g.nodes if n in leaders}:
        leaders = {node: leader for node, leader in leaders.items() if node not in stranded}
        groups = _grouped(nodes, uses, outputs, leaders, argument_bytes)
    return groups


def _grouped(
    nodes: list[Node],
    uses: dict[Tensor, list[Use]],
    outputs: set[Tensor],
    leaders: dict[Node, Node],
    argument_bytes: int,
) -> list[Group]:
    groups: dict[Node, Group] = {}
    last_of: dict[Node, Node] = {}
    # The nearest use on the way to the store that changes the index; None where none does.
    detours: dict[Node, Use | None] = {}

    def joinable(node: Node) -> tuple[Node, Use | None] | None:
        places = {
            (last_of[use[0]], detours[use[0]] if keeps_index(use) else use)
            for use in uses[node.output]
        }
        if len(places) != 1 or node.output in outputs:
            return None
        last, detour = places.pop()
        if not has_room([node, *groups[last].nodes], argument_bytes):
            return None
        if node in leaders and detour is None and leaders[node] is leaders.get(last):
            return last, detour
        # What could follow an anchor op stays with it, unless it would then store more bytes.
        is_free = node not in leaders or _widens(node)
        return (last, detour) if is_free and _may_inline(node, detour, detours) else None

    for node in reversed(nodes):
        last_of[node], detours[node] = joinable(node) or (node, None)
        groups.setdefault(last_of[node], Group()).nodes.insert(0, node)
    return list(groups.values())[::-1]


def pair(
    groups: list[Group],
    network: Network,
    argument_bytes: int,
    may_pair: Callable[[Node, Node], bool],
) -> list[Group]:
    """Joins a group to the anchor op that alone reads it, where one template serves both."""
    uses = network.use_counts()
    pending: dict[Tensor, Group] = {}
    for group in groups:
        for core in group.anchors:
            before = pending.get(core.inputs[0])
            if not before or len(before.anchors) != 1 or uses[before.output] != 1:
                continue
            nodes = before.nodes + group.nodes
            if may_pair(before.anchors[0], core) and has_room(nodes, argument_bytes):
                del pending[before.output]
                group = Group(nodes)
        pending[group.output] = group
    return list(pending.values())


def sole_readers(
    groups: Sequence[Group], network: Network, owner: Callable[[Tensor], Tensor]
) -> dict[Group, Group]:
    """Maps each group whose output is needed by just one other group to that group."""
    readers: defaultdict[Tensor, set[tuple[Group | None, Tensor]]] = defaultdict(set)
    for x in network.outputs.values():
        readers[owner(x)].add((None, x))
    for group in groups:
        for x in group.reads:
            readers[owner(x)].add((group, x))
    return {
        group: reader
        for group in groups
        if len(readers[group.output]) == 1 and not group.parts
        for reader, x in readers[group.output]
        if reader and x is group.output
    }


def _leaders(
    nodes: list[Node], uses: dict[Tensor, list[Use]], outputs: set[Tensor]
) -> dict[Node, Node]:
    """Maps each layer that could run in the store of an anchor op to the latest such anchor op."""
    order = {node: position for position, node in enumerate(nodes)}
    leaders: dict[Node, Node] = {}
    for node in nodes:
        anchors = [
            leaders[tensor.producer]
            for tensor in node.inputs
            if tensor.producer in leaders
            and not owns_output(tensor.producer)
            and tensor not in outputs
            and all(map(keeps_index, uses[tensor]))
        ]
        if isinstance(node.layer, AnchorOp):
            leaders[node] = node
        elif anchors:
            leaders[node] = max(anchors, key=order.__getitem__)
    return leaders


def owns_output(node: Node) -> bool:
    return isinstance(node.layer, AnchorOp) and node.layer.owns_output


def keeps_bytes(node: Node) -> bool:
    return is_relabelling(node) or isinstance(node.layer, Reshape)


def is_view(node: Node) -> bool:
    return isinstance(node.layer, _View)


def _widens(node: Node) -> bool:
    return isinstance(node.layer, Dequantize) and node.infos[0].dtype.itemsize < 4


def keeps_index(use: Use) -> bool:
    node, position = use
    same_size = same(node.inputs[position].info.size, node.output.info.size)
    return same_size and isinstance(node.layer, Elementwise | Reshape)


def _may_inline(node: Node, detour: Use | None, detours: dict[Node, Use | None]) -> bool:
    """Arithmetic is inlined only where each element is computed about once, or is cheap."""
    if isinstance(node.layer, Require):  # Its reader might skip some elements.
        return detour is None
    is_product = isinstance(node.layer, ElementwiseBinary) and node.layer.operation == "mul"
    is_one_float = node.output.info.is_float and same(node.output.info.size, 1)
    is_free = is_view(node) or (is_product and is_one_float)
    while detour is not None:
        reader = detour[0].layer
        if isinstance(reader, AnchorOp):
            return reader.inlines(detour[1], is_view(node))
        if not (is_free or isinstance(reader, _ReadsOnce)):
            return False
        detour = detours[detour[0]]
    return True


def _has_no_parameters(node: Node) -> bool:
    if isinstance(node.layer, ElementwiseBinary | ElementwiseUnary):
        return not any(info.quantization for info in node.infos)
    return isinstance(node.layer, _View | Cast)


def has_room(nodes: list[Node], argument_bytes: int) -> bool:
    own = (8 if _has_no_parameters(node) else _ARGUMENT_BYTES_PER_NODE for node in nodes)
    needed = sum(own) + sum(8 * len(node.inputs) for node in nodes)
    return len(nodes) <= _MOST_NODES and needed + _RESERVED_ARGUMENT_BYTES <= argument_bytes
