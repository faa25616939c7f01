"""Has kernels write their results straight into the tensors that those become, or become parts of.

A concatenation or a split then needs no kernel of its own, and neither do the new rows of a state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuacc.backends.opencl.compiler.codegen.arguments import Columns, Part, Storage
from gpuacc.backends.opencl.compiler.fusion import Group, has_room, keeps_bytes
from gpuacc.backends.opencl.compiler.lowering import Grow
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import divides, same, varies
from gpuacc.layers import Concat
from gpuacc.passes.slices import range_of

_MOST_COPIES, _MOST_PARTS = 2, 4
"""Each part that a kernel writes repeats its stores. Slices share the vectors between them."""


def write_in_parts(
    groups: Sequence[Group],
    network: Network,
    owner: Callable[[Tensor], Tensor],
    storage: Storage,
    target: Target,
) -> list[Group]:
    """Returns the groups that still need a kernel, with their `parts` filled in."""
    placer = _Placer(owner, storage, target)
    for group in groups:
        placer.add(group)
    kernels = list(placer.kernels.values())
    read = {owner(x) for group in kernels for x in group.reads}
    read.update(map(owner, network.outputs.values()))
    for group in kernels:
        group.parts = [p for p in group.parts if p.offset is not None or p.whole in read]
        group.is_dense = not group.parts or group.output in read
    return kernels


class _Placer:
    def __init__(self, owner: Callable[[Tensor], Tensor], storage: Storage, target: Target) -> None:
        self._owner, self._storage, self._target = owner, storage, target
        self.kernels: dict[Tensor, Group] = {}
        """The groups that need a kernel, by their output."""
        self._slices: dict[Tensor, tuple[Group, Part]] = {}
        """The slices that the kernels of their sources write."""

    def add(self, group: Group) -> None:
        last = group.nodes[-1]
        if isinstance(last.layer, Grow):
            for rows in last.inputs[1:]:
                whole, past = self._owner(last.output), last.inputs[0].info.size
                part = Part(rows, whole, past, rows.info.size, whole.info.size, last.origins)
                self.kernels[rows].parts.append(part)
        elif (sliced := self._sliced(group)) and self._have_room([sliced], last):
            sliced[0].parts.append(sliced[1])
            self._slices[group.output] = sliced
        elif found := self._concatenated(group):
            for writer, part in found:
                writer.parts.append(part)
                self.kernels[writer.output] = writer
        else:
            self.kernels[group.output] = group

    def _sliced(self, group: Group) -> tuple[Group, Part] | None:
        """Returns the kernel that could write the group's output, if the group only slices."""
        working = [node for node in group.nodes if not keeps_bytes(node)]
        if len(working) != 1 or not (found := range_of(working[0].layer, working[0].inputs)):
            return None
        (source,), (axis, start, stop) = working[0].inputs, found
        writer = self.kernels.get(self._owner(_beneath_views(source, group)))
        inner = math.prod(source.shape[axis + 1 :])
        if (
            not writer
            or varies(inner)
            or self._storage(writer.output) != self._storage(group.output)
        ):
            return None
        columns = Columns(start * inner, (stop - start) * inner, source.shape[axis] * inner)
        # A CPU's map may go down the columns, and would then store them lane by lane.
        is_by_rows = bool(writer.anchors) or not self._target.for_cpu
        if not (is_by_rows and all(divides(self._target.vector_width, n) for n in columns)):
            return None
        return writer, replace(Part.all_of(group.output), origins=working[0].origins, taken=columns)

    def _concatenated(self, group: Group) -> list[tuple[Group, Part]]:
        """Returns the writer of each part of a concatenation, or nothing if its kernel is better.

        One operand may be computed in the group itself, and then takes over its launch.
        """
        concat = _beneath_views(group.output, group).producer
        if not (concat and concat in group.nodes and isinstance(concat.layer, Concat)):
            return []
        axis, shape, width = concat.layer.axis, concat.output.shape, self._target.vector_width
        pitch, start, found = math.prod(shape[axis:]), 0, list[tuple[Group, Part]]()
        for operand in concat.inputs:
            made, length = self._maker(operand, group), math.prod(operand.shape[axis:])
            # A vector that crossed the end of a run would be stored lane by lane.
            has_whole_vectors = same(math.prod(shape[:axis]), 1) or divides(width, length)
            if not (made and has_whole_vectors):
                return []
            writer, own = made
            is_repeated = any(part.held is own.held for _, part in found)
            if is_repeated or self._storage(writer.output) != self._storage(group.output):
                return []
            place = group.output, start, length, pitch
            found.append((writer, Part(own.held, *place, own.origins + concat.origins, own.taken)))
            start += length
        added = sum(writer.output not in self.kernels for writer, _ in found)
        return found if added <= 1 < len(found) and self._have_room(found, concat) else []

    def _maker(self, operand: Tensor, group: Group) -> tuple[Group, Part] | None:
        """Returns the group that computes an operand of `group`, and the operand's own place."""
        source = _beneath_views(operand, group)
        # A single number may be computed in several groups, of which one kernel is enough.
        if writer := self.kernels.get(self._owner(source)):
            return writer, Part.all_of(writer.output)
        if source.producer in group.nodes:
            inner = Group(_ancestors(source, group))
            return self._sliced(inner) or (inner, Part.all_of(source))
        return self._slices.get(self._owner(source))

    def _have_room(self, added: Sequence[tuple[Group, Part]], node: Node) -> bool:
        """Whether each kernel may write its added parts, for which `node` stands."""
        for writer in {writer for writer, _ in added}:
            parts = [*writer.parts, *(part for own, part in added if own is writer)]
            copies = sum(part.taken is None for part in parts)
            if writer.owns_output or copies > _MOST_COPIES or len(parts) > _MOST_PARTS:
                return False
            if not has_room([*writer.nodes, node], self._target.profile.max_parameter_size):
                return False
        return True


def _beneath_views(tensor: Tensor, group: Group) -> Tensor:
    while tensor.producer and tensor.producer in group.nodes and keeps_bytes(tensor.producer):
        tensor = tensor.producer.inputs[0]
    return tensor


def _ancestors(tensor: Tensor, group: Group) -> list[Node]:
    """Returns the nodes of a group that `tensor` is computed from, in order."""
    needed, nodes = {tensor}, []
    for node in reversed(group.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]
