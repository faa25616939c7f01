"""Finds a tensor's least and greatest values in one pass, as dynamic quantization needs them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Tensor, TensorInfo
from gpuacc.layers import Reduce
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite


@dataclass(frozen=True)
class Extremes(Layer):
    """Gives the negated least and the greatest element of a float32 tensor. Both are maxima."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((2,))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.array([np.max(x, initial=-np.inf) for x in (-arrays[0], arrays[0])])


def join_extremes(network: Rewritten) -> Rewritten:
    """Replaces the minimum and the maximum of the same whole tensor with one `Extremes`."""
    found: defaultdict[Tensor, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for node in network.live_nodes():
        if end := _end_of(node.layer, node.inputs):
            found[node.inputs[0]][end] = node.origins
    paired = {origins for ends in found.values() if len(ends) == 2 for origins in ends.values()}

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if graph.origins not in paired or not (end := _end_of(layer, inputs)):
            return None
        both, (y,) = graph.add(Extremes(), *inputs), layer.outputs([inputs[0].info])
        own = graph.sliced(both, 0, slice(0, 1) if end == "min" else slice(1, 2))
        return graph.reshaped(graph.math("neg", own) if end == "min" else own, y.shape)

    return rewrite(network, rule) if paired else network


def _end_of(layer: Layer, inputs: Sequence[Tensor]) -> str | None:
    """Returns "min" or "max" if the layer reduces all of a float32 tensor so."""
    if not (isinstance(layer, Reduce) and layer.operation in ("min", "max")):
        return None
    x = inputs[0].info
    is_whole = 0 < len(layer.reduced_axes(x.rank)) == x.rank
    return layer.operation if is_whole and x.dtype == np.float32 else None
