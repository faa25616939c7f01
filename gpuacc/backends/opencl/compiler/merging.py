"""Merges a GPU's kernels, where the cost model or the tuner finds that one beats several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.choices import choose_fusion
from gpuacc.backends.opencl.compiler.codegen.arguments import Storage
from gpuacc.backends.opencl.compiler.codegen.writer import when_launched
from gpuacc.backends.opencl.compiler.families.fused import chains, computed, moments, patches
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels
from gpuacc.backends.opencl.compiler.fusion import Group, has_room, is_view, sole_readers
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import same, typical
from gpuacc.layers import Require
from gpuacc.layers.elementwise import Elementwise

_FAMILIES = (patches.offers, computed.offers, chains.offers, moments.offers)


def merge_kernels(
    groups: Sequence[Group],
    network: Network,
    owner: Callable[[Tensor], Tensor],
    storage: Storage,
    target: Target,
) -> list[Group]:
    """Decides on each offer, from the largest estimated gain down. A group joins one at most."""
    readers = sole_readers(groups, network, owner)
    kernels = Kernels(groups, readers, network.use_counts(), storage, target)
    offers = [offer for family in _FAMILIES for offer in family(kernels)]
    merged: dict[Group, Group | None] = {}
    for offer in sorted(offers, key=lambda offer: -offer.times.gain):
        nodes = [node for group in offer.groups for node in group.nodes]
        if merged.keys() & offer.groups or not has_room(nodes, target.profile.max_parameter_size):
            continue
        layers = (origin for node in nodes for origin in node.origins)
        choice = offer.problem, offer.schedules, offer.times, layers, offer.estimator
        if schedule := choose_fusion(target, *choice):
            merged.update(dict.fromkeys(offer.groups))
            with when_launched(offer.groups[-1].nodes):
                merged[offer.groups[-1]] = offer.merge(schedule)
    return [kept for group in groups if (kept := merged.get(group, group))]


def inline_scalars(groups: Sequence[Group], network: Network, target: Target) -> list[Group]:
    """Has the readers of a single number each compute it, where that costs less than a launch."""
    profile, outputs = target.profile, set(network.outputs.values())
    order = {node: position for position, node in enumerate(network.nodes)}
    readers: defaultdict[Tensor, set[Group]] = defaultdict(set)
    kept = []
    for group in reversed(groups):
        own = readers[group.output]
        joined = {g: sorted({*group.nodes, *g.nodes}, key=order.__getitem__) for g in own}
        if _is_scalar(group) and group.output not in outputs and _may_compute(own, group.output):
            vectors = sum(typical(g.output.info.size) / target.vector_width for g in own)
            # All lanes of a vector share the number.
            slots = vectors * costs.arithmetic_slots(group.nodes) / target.vector_width
            fits = all(has_room(nodes, profile.max_parameter_size) for nodes in joined.values())
            if fits and costs.issue_cycles(profile, slots) < costs.launch_cycles(profile):
                for reader, nodes in joined.items():
                    reader.nodes = nodes
                for x in group.reads:
                    readers[x] |= own
                continue
        kept.append(group)
        for x in group.reads:
            readers[x].add(group)
    return kept[::-1]


def _is_scalar(group: Group) -> bool:
    def is_plain(node: Node) -> bool:
        is_formula = isinstance(node.layer, Elementwise) and not isinstance(node.layer, Require)
        return (is_formula or is_view(node)) and same(node.output.info.size, 1)

    return all(map(is_plain, group.nodes))


def _may_compute(readers: set[Group], x: Tensor) -> bool:
    """Whether these groups are kernels that need `x` only in formulas, and not in memory."""
    users = (node for group in readers for node in group.nodes if x in node.inputs)
    are_formulas = all(isinstance(node.layer, Elementwise) or is_view(node) for node in users)
    return are_formulas and not any(group.view_of for group in readers)
