"""Makes layers compute in float32 on tensors that are stored as bfloat16."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.graph import Layer, Tensor
from gpuacc.layers import Cast, FullyConnected, Gather, Reshape, Transpose
from gpuacc.passes.rewrite import Replacement, Rewriter


def widen_bfloat16(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Leaves bfloat16 values only to casts, to moves, and to the GEMMs whose weights they are."""
    if isinstance(layer, Reshape | Transpose) or not any(t.info.is_bfloat16 for t in inputs):
        return None
    # Widening a matrix of weights would double the memory that it takes.
    is_gemm = isinstance(layer, FullyConnected) and not inputs[0].info.is_bfloat16
    if is_gemm or (isinstance(layer, Gather) and inputs[0].is_static):
        return None
    widen = Cast(np.float32)
    if layer == widen:
        return None
    wide = [graph.add(widen, tensor) if tensor.info.is_bfloat16 else tensor for tensor in inputs]
    outputs = layer.outputs([tensor.info for tensor in inputs])
    return [
        result if result.info.dtype == info.dtype else graph.add(Cast(info.dtype), result)
        for result, info in zip(graph.add_all(layer, *wide), outputs, strict=True)
    ]
