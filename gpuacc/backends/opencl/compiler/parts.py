"""Has kernels write their results straight into the larger tensors that those become parts of.

A concatenation then needs no kernel of its own, and neither do the new rows of a state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gpuacc.backends.opencl.compiler.codegen.arguments import Part, Storage
from gpuacc.backends.opencl.compiler.fusion import Group, has_room, keeps_bytes
from gpuacc.backends.opencl.compiler.lowering import Grow
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import divides, same
from gpuacc.layers import Concat

_MOST_PARTS = 2
"""Each part that a kernel writes repeats its stores."""


def write_in_parts(
    groups: Sequence[Group],
    network: Network,
    owner: Callable[[Tensor], Tensor],
    storage: Storage,
    target: Target,
) -> list[Group]:
    """Returns the groups that still need a kernel, with their `parts` filled in."""
    writers: dict[Tensor, Group] = {}
    for group in groups:
        last = group.nodes[-1]
        if isinstance(last.layer, Grow):
            for rows in last.inputs[1:]:
                whole, past = owner(last.output), last.inputs[0].info.size
                part = Part(whole, past, rows.info.size, whole.info.size, last.origins)
                writers[rows].parts.append(part)
            continue
        found = _concatenated(group, writers, owner, storage, target)
        for writer, part in found:
            writer.parts.append(part)
            writers[writer.output] = writer
        if not found:
            writers[group.output] = group
    read = {owner(x) for group in writers.values() for x in group.reads}
    read.update(map(owner, network.outputs.values()))
    for group in writers.values():
        group.is_dense = not group.parts or group.output in read
    return list(writers.values())


def _concatenated(
    group: Group,
    writers: dict[Tensor, Group],
    owner: Callable[[Tensor], Tensor],
    storage: Storage,
    target: Target,
) -> list[tuple[Group, Part]]:
    """Returns the writer of each part of a concatenation, or nothing if its own kernel is better.

    One operand may be computed in the group itself, and then takes over its launch.
    """
    concat = _beneath_views(group.output, group).producer
    if not (concat and concat in group.nodes and isinstance(concat.layer, Concat)):
        return []
    axis, shape = concat.layer.axis, concat.output.shape
    pitch, start, found = math.prod(shape[axis:]), 0, list[tuple[Group, Part]]()
    for operand in concat.inputs:
        source, length = _beneath_views(operand, group), math.prod(operand.shape[axis:])
        is_inside = source.producer in group.nodes
        writer = Group(_ancestors(source, group)) if is_inside else writers.get(owner(source))
        # A vector that crossed the end of a run would be stored lane by lane.
        has_whole_vectors = same(math.prod(shape[:axis]), 1) or divides(target.vector_width, length)
        if not (writer and has_whole_vectors and _may_write_part(writer, concat, target)):
            return []
        if storage(writer.output) != storage(group.output) or any(writer is w for w, _ in found):
            return []
        found.append((writer, Part(group.output, start, length, pitch, concat.origins)))
        start += length
    added = sum(writer.output not in writers for writer, _ in found)
    return found if added <= 1 < len(found) else []


def _may_write_part(writer: Group, concat: Node, target: Target) -> bool:
    is_free = not writer.owns_output and len(writer.parts) < _MOST_PARTS
    return is_free and has_room([*writer.nodes, concat], target.profile.max_parameter_size)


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
