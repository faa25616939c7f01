"""Has a kernel store its result transposed, where the transpose would be a kernel of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuacc.backends.opencl.compiler.codegen import lanes
from gpuacc.backends.opencl.compiler.codegen.index import transposed, variable
from gpuacc.backends.opencl.compiler.fusion import Group, has_room, keeps_index, sole_readers
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import at_most, divides
from gpuacc.layers import Reshape, Transpose


def store_transposed(
    groups: Sequence[Group], network: Network, owner: Callable[[Tensor], Tensor], target: Target
) -> list[Group]:
    """Joins each group that transposes an anchor op's result to that anchor op's group."""
    merged: dict[Group, Group | None] = {}
    for writer, reader in sole_readers(groups, network, owner).items():
        if not writer.anchors or writer.owns_output or reader.anchors or reader in merged:
            continue
        nodes, transposes = writer.nodes + reader.nodes, _transposes(writer.output, reader)
        fits = has_room(nodes, target.profile.max_parameter_size)
        if transposes and fits and _stores_well(writer, transposes, target):
            merged[writer], merged[reader] = None, replace(reader, nodes=nodes)
    return [kept for group in groups if (kept := merged.get(group, group))]


def _transposes(x: Tensor, reader: Group) -> list[Node]:
    """Returns the transposes of `x`, if the group makes those first and then keeps the index."""
    found = []
    while len(users := [node for node in reader.nodes if x in node.inputs]) == 1:
        if not isinstance(users[0].layer, Reshape | Transpose):
            break
        found += users * isinstance(users[0].layer, Transpose)
        x = users[0].output
    reached = {x}
    for node in reader.nodes:
        if uses := [(node, n) for n, tensor in enumerate(node.inputs) if tensor in reached]:
            if not all(map(keeps_index, uses)):
                return []
            reached.add(node.output)
    return found


def _stores_well(writer: Group, transposes: Sequence[Node], target: Target) -> bool:
    """Whether the writer's vectors stay whole, or a GPU's rows are too short to hold several."""
    width, result = target.vector_width, writer.anchors[-1].output
    columns = result.shape[-1] if result.shape else 1
    if at_most(columns, width) and not target.for_cpu:
        return True
    if not divides(width, columns):
        return False
    at = variable("vector", result.info.size // width) * width + lanes(width)
    for node in transposes:
        assert isinstance(node.layer, Transpose)
        at = transposed(at, node.inputs[0].shape, node.layer.order)
    return at.is_contiguous
