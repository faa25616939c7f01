"""Decides, before lowering, which results are stored as float16 at `precision="fp16"`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Network, Node, Tensor, Trait
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Reshape
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.provenance import contents_of

FLOAT16_MAX = 65504


@dataclass(frozen=True)
class Halves:
    """The layers that use float16, by their names in the model."""

    stored: frozenset[str] = frozenset()
    """The layers whose results are stored as float16."""
    computed: frozenset[str] = frozenset()
    """The stored layers whose fusable successors are stored too. These may multiply in float16."""

    @staticmethod
    def of(model: Network, optimized: Network, keep_float32: Collection[str]) -> Halves:
        nodes = [node for node in model.live_nodes() if not node.is_static]
        kept = [node for node in nodes if any(name in keep_float32 for name in node.origins)]
        edges = [*model.outputs.values(), *(tensor for node in kept for tensor in node.inputs)]
        wide = _after_sums_and_masks(nodes) | _before_scalings(nodes) | {*kept}
        wide |= {*filter(_is_scale, nodes), *(t.producer for t in edges if t.producer)}
        names = _with_aliases({node.name for node in wide}, optimized)
        stored = [node for node in nodes if node.name not in names]
        return Halves(
            frozenset(node.name for node in stored),
            frozenset(name for node in _before_halves(nodes, {*stored}) for name in node.origins),
        )

    def holds(self, network: Network, tensor: Tensor) -> bool:
        """Whether a rewritten network's tensor is stored as float16. Intermediates never are."""
        while tensor.producer and isinstance(tensor.producer.layer, Reshape):
            (tensor,) = tensor.producer.inputs
        # Only the first layer that it holds counts, so that no later rewrite changes the answer.
        held = contents_of(network, tensor)[:1] if self.stored else ()
        return tensor.info.dtype == np.float32 and any(h.layer in self.stored for h in held)


def _with_aliases(names: set[str], optimized: Network) -> set[str]:
    """Adds to `names` the layers whose results became the same tensors, or views of them."""
    tensors = (tensor for node in optimized.nodes for tensor in node.outputs)
    groups = [{h.layer for h in contents_of(optimized, tensor)} for tensor in tensors]
    while more := {name for group in groups if group & names for name in group} - names:
        names = names | more
    return names


def _before_halves(nodes: Sequence[Node], stored: set[Node]) -> set[Node]:
    """Returns the nodes of `stored` whose unbranched elementwise successors are all stored too."""
    readers: defaultdict[Node | None, set[Node]] = defaultdict(set)
    found: set[Node] = set()
    for node in reversed(nodes):
        after = readers[node]
        is_line = len(after) == 1 and all(isinstance(n.layer, Elementwise | Reshape) for n in after)
        if node in stored and (not is_line or after <= found):
            found.add(node)
        for tensor in node.inputs:
            readers[tensor.producer].add(node)
    return found


def _after_sums_and_masks(nodes: Sequence[Node]) -> set[Node]:
    """Returns sums, masks and their successors, up to a GEMM or the scaling of a larger tensor."""
    wide: set[Node] = set()
    for node in nodes:
        sizes = [tensor.info.size for tensor in node.inputs if tensor.producer in wide]
        # What is divided by a wide tensor is normalized, as in a layer normalization's parts.
        factors = sizes[-1:] if Trait.DIVIDES in node.layer.traits else sizes
        is_applied = Trait.SCALES in node.layer.traits and node.output.info.size > max(
            factors or [0]
        )
        follows = sizes and not is_applied and Trait.READS_SCORES not in node.layer.traits
        if Trait.ACCUMULATES in node.layer.traits or (
            not _is_gemm(node) and (follows or _has_huge_constant(node))
        ):
            wide.add(node)
    return wide


def _before_scalings(nodes: Sequence[Node]) -> set[Node]:
    """Returns the nodes whose results stay float32 because of how they are used later.

    They lead from a GEMM to a softmax or to a constant factor, or they are the large terms of a
    sum.
    """
    scores: set[Node] = set()
    scaled: set[Node] = set()
    terms: set[Node] = set()
    for node in reversed(nodes):
        sources = [tensor.producer for tensor in node.inputs if tensor.producer]
        if Trait.ACCUMULATES in node.layer.traits:
            terms.update(source for source in sources if Trait.WIDENS in source.layer.traits)
        if _is_gemm(node):
            continue
        if Trait.READS_SCORES in node.layer.traits or node in scores:
            scores.update(sources)
        has_factor = any(tensor.is_static and tensor.info.size == 1 for tensor in node.inputs)
        only_moves = not isinstance(node.layer, Elementwise)
        if (Trait.SCALES in node.layer.traits and has_factor) or (node in scaled and only_moves):
            scaled.update(sources)
    return scores | scaled | terms


def _is_scale(node: Node) -> bool:
    """Whether a node's varying inputs, or its outputs, are single numbers.

    Such scales in dynamic quantization are too small for float16.
    """
    varying = [tensor for tensor in node.inputs if not tensor.is_static]
    return any(all(t.info.size == 1 for t in tensors) for tensors in (varying, node.outputs))


def _is_gemm(node: Node) -> bool:
    return node.layer.multiply_adds(node.infos) > 0


def _has_huge_constant(node: Node) -> bool:
    operands = node.inputs if isinstance(node.layer, Elementwise) else ()
    constants = (static_value(t) for t in operands if t.is_static and t.info.dtype.kind == "f")
    return any((np.isfinite(c) & (np.abs(c) > FLOAT16_MAX)).any() for c in constants)
