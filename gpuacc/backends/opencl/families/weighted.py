"""What surrounds the sums of a weighted layer: preparing its weights, and finishing its result.

Both are ordinary layers. They fold away when the weights are constant, and run in kernels when
the weights arrive as inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.families.quantized import Requantize
from gpuacc.backends.opencl.precision import FLOAT16_MAX
from gpuacc.backends.opencl.target import Target
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.layers import Activation, ElementwiseBinary, FullyConnected, Reshape
from gpuacc.layers.weighted import Weighted
from gpuacc.passes.decompose import cast
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant.affine import UNBOUNDED
from gpuacc.quant.ratios import product_ratio


def sum_dtype(x: TensorInfo) -> np.dtype[Any]:
    return c.register_dtype(x.dtype)


def zero_point(x: TensorInfo) -> np.ndarray[Any, Any]:
    """The stored value that stands for 0."""
    return np.array(x.codes.zero_point if x.quantization else 0, x.dtype)


def plain_weights(graph: Rewriter, weights: Tensor, target: Target) -> Tensor:
    """Weights with no zero point left to subtract, in the narrowest type that serves."""
    info, values = weights.info, weights.data
    if not info.quantization:
        halve = target.half_storage and info.dtype == np.float32 and values is not None
        halve = halve and target.keep_float32.isdisjoint(graph.origins)
        fits = halve and np.abs(np.asarray(values)).max(initial=0) <= FLOAT16_MAX
        return cast(graph, weights, np.float16) if fits else weights
    zeros = info.codes.arrays(info.rank)[1].astype(np.int16)
    if not zeros.any():
        return cast(graph, weights, info.dtype)
    return graph.add(ElementwiseBinary("sub"), cast(graph, weights, np.int16), Tensor.of(zeros))


def finish(layer: Weighted, graph: Rewriter, inputs: Sequence[Tensor], sums: Tensor) -> Tensor:
    """From channels-last sums to the layer's output."""
    x, weights, *biases = inputs
    y = layer.infer([tensor.info for tensor in inputs])
    result = graph.add(Reshape(y.shape), sums)
    for bias in biases:
        result = graph.add(ElementwiseBinary("add"), result, cast(graph, bias, sums.info.dtype))
    if y.quantization:
        ratio = product_ratio(x.info, weights.info, y).tolist()
        rounds_once = isinstance(layer, FullyConnected)
        return graph.add(Requantize(y.dtype, y.codes, ratio, layer.clamp, rounds_once), result)
    if layer.clamp != UNBOUNDED:
        result = graph.add(Activation("clamp", *layer.clamp), result)
    return cast(graph, result, y.dtype)
