"""Which tensors between kernels are stored as float16 at `precision="fp16"`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from gpuacc.backends.opencl.fusion import Group
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.provenance import provenance_of

FLOAT16_MAX = 65504
_WIDENING = ("square", "pow", "exp", "mul")
_SCALING = ("mul", "div")


def halved_tensors(
    model: Network,
    lowered: Network,
    groups: Sequence[Group],
    owner: Callable[[Tensor], Tensor],
    keep_float32: Collection[str],
) -> set[Tensor]:
    """Never the ends that face the host, nor what a layer makes on the way to its outputs."""
    kept = [*lowered.inputs.values(), *lowered.outputs.values()]
    for group in groups:
        if any(origin in keep_float32 for node in group.nodes for origin in node.origins):
            kept += [group.output, *(tensor for node in group.nodes for tensor in node.inputs)]
    nodes = [node for node in model.live_nodes() if not node.is_static]
    wide = {node.name for node in _after_sums_and_masks(nodes) | _before_scalings(nodes)}
    wide.update(node.name for node in nodes if _is_scale(node))
    wide.update(tensor.producer.name for tensor in model.outputs.values() if tensor.producer)

    def may_halve(tensor: Tensor) -> bool:
        layers = {source.layer for source in provenance_of(lowered, tensor)}
        return tensor.info.dtype == np.float32 and bool(layers) and wide.isdisjoint(layers)

    return {group.output for group in groups if may_halve(group.output)} - {*map(owner, kept)}


def _after_sums_and_masks(nodes: Sequence[Node]) -> set[Node]:
    """Sums, masks and what follows, up to a GEMM or to the scaling of a larger tensor."""
    wide: set[Node] = set()
    for node in nodes:
        sizes = [tensor.info.size for tensor in node.inputs if tensor.producer in wide]
        # What is divided by a wide tensor is normalized, as in a layer normalization's parts.
        factors = sizes[-1:] if _operation(node) == "div" else sizes
        is_applied = _operation(node) in _SCALING and node.output.info.size > max(factors or [0])
        follows = sizes and not is_applied and not _is_softmax(node)
        if _is_sum(node) or (not _is_gemm(node) and (follows or _has_huge_constant(node))):
            wide.add(node)
    return wide


def _before_scalings(nodes: Sequence[Node]) -> set[Node]:
    """What leads from a GEMM to a softmax or to a constant factor, and the terms of sums."""
    scores: set[Node] = set()
    scaled: set[Node] = set()
    terms: set[Node] = set()
    for node in reversed(nodes):
        sources = [tensor.producer for tensor in node.inputs if tensor.producer]
        if _is_sum(node):
            terms.update(source for source in sources if _operation(source) in _WIDENING)
        if _is_gemm(node):
            continue
        if _is_softmax(node) or node in scores:
            scores.update(sources)
        has_factor = any(tensor.is_static and tensor.info.size == 1 for tensor in node.inputs)
        only_moves = not isinstance(node.layer, Elementwise)
        if (_operation(node) in _SCALING and has_factor) or (node in scaled and only_moves):
            scaled.update(sources)
    return scores | scaled | terms


def _is_scale(node: Node) -> bool:
    """One number, or constants times one. In dynamic quantization they are too small for half."""
    varying = [tensor for tensor in node.inputs if not tensor.is_static]
    return any(all(t.info.size == 1 for t in tensors) for tensors in (varying, node.outputs))


def _operation(node: Node) -> str | None:
    return getattr(node.layer, "operation", None) or getattr(node.layer, "function", None)


def _is_sum(node: Node) -> bool:
    return node.layer.kind == "CumSum" or _operation(node) in ("sum", "mean", "prod")


def _is_softmax(node: Node) -> bool:
    return node.layer.kind in ("Softmax", "LogSoftmax")


def _is_gemm(node: Node) -> bool:
    return node.layer.multiply_adds(node.infos) > 0


def _has_huge_constant(node: Node) -> bool:
    operands = node.inputs if isinstance(node.layer, Elementwise) else ()
    constants = (static_value(t) for t in operands if t.is_static and t.info.dtype.kind == "f")
    return any((np.isfinite(c) & (np.abs(c) > FLOAT16_MAX)).any() for c in constants)
