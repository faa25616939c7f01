"""What surrounds the sums of a weighted layer: preparing its weights, and finishing its result.

Both are ordinary layers. They fold away when the weights are constant, and run in kernels when
the weights arrive as inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.families.quantized import HighByte, Requantize
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.dtypes import dtype_named
from gpuacc.graph import Quantization, Shape, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Activation, Cast, ElementwiseBinary, Reshape
from gpuacc.layers.weighted import Weighted
from gpuacc.passes.precision import FLOAT16_MAX
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant.affine import UNBOUNDED, centred
from gpuacc.quant.fixed_point import INT32_MAX
from gpuacc.quant.ratios import product_ratio

FEWEST_HALVED_WEIGHTS = 10_000
"""Float16 saves nothing on fewer weights, and their short sums do not average its errors away."""
_FIRST_TRIED = 256


def sum_dtype(x: TensorInfo) -> np.dtype[Any]:
    return c.register_dtype(x.dtype)


def zero_point(x: TensorInfo) -> np.ndarray[Any, Any]:
    """Returns the stored value that stands for 0."""
    return np.array(x.qparams.zero_point if x.quantization else 0, x.dtype)


def centring(x: TensorInfo) -> np.ndarray[Any, Any] | None:
    """Returns what a kernel subtracts from each value before it sums them, if anything."""
    return zero_point(x) if x.quantization else None


def plain_weights(
    graph: Rewriter, weights: Tensor, target: Target, however_few: bool = False
) -> Tensor:
    """Returns the weights with their zero point subtracted, in the narrowest type that serves."""
    info = weights.info
    if not info.quantization:
        halve = halves_weights(weights, graph.origins, target, however_few)
        return graph.cast(weights, np.float16) if halve else as_published(graph, weights, target)
    wide = np.int16 if info.dtype.itemsize == 1 else np.int32
    zeros = info.qparams.arrays(info.rank)[1].astype(wide)
    if not zeros.any():
        return graph.cast(weights, info.dtype)
    return graph.add(ElementwiseBinary("sub"), graph.cast(weights, wide), Tensor.of(zeros))


def halves_weights(
    weights: Tensor, layers: Sequence[str], target: Target, however_few: bool = False
) -> bool:
    """Whether `precision="fp16"` rounds these weights of the model's `layers` to float16."""
    info = weights.info
    halve = target.half_storage and info.dtype == np.float32 and weights.is_constant
    halve = halve and (however_few or info.size >= FEWEST_HALVED_WEIGHTS)
    halve = halve and target.keep_float32.isdisjoint(layers)
    return halve and bool(np.abs(static_value(weights)).max(initial=0) <= FLOAT16_MAX)


def narrowed(graph: Rewriter, constant: Tensor) -> Tensor:
    """Returns a constant in 16 bits if no value changes, as for weights that were published so."""
    if not constant.is_constant or constant.info.dtype != np.float32:
        return constant
    narrow = map(dtype_named, ("bfloat16", "float16"))
    exact = (dtype for dtype in narrow if is_exact_in(constant, dtype))
    return graph.cast(constant, next(exact, np.float32))


def as_published(graph: Rewriter, weights: Tensor, target: Target) -> Tensor:
    """Keeps a file's float16 weights so for a GPU. Widening them takes a CPU's multipliers."""
    is_kept = not target.for_cpu and is_exact_in(weights, np.float16)
    return graph.cast(weights, np.float16) if is_kept else weights


def is_exact_in(constant: Tensor, dtype: DTypeLike) -> bool:
    """Whether a tensor is a float32 constant that loses nothing in a narrower type."""
    if not constant.is_constant or constant.info.dtype != np.float32:
        return False
    values = static_value(constant)
    with np.errstate(over="ignore"):
        return all(
            (part.astype(dtype) == part).all() for part in (values.flat[:_FIRST_TRIED], values)
        )


def are_halves(graph: Rewriter, x: Tensor, weights: Tensor, target: Target) -> bool:
    """Whether the input, the `plain_weights` and the result are all stored as float16."""
    return weights.info.dtype == np.float16 and is_between_halves(graph, x, target)


def is_between_halves(graph: Rewriter, x: Tensor, target: Target) -> bool:
    """Whether the input and the result of the layer being lowered are stored as float16."""
    if not (halves := target.halves):
        return False
    return halves.holds(graph.network, x) and halves.computed.issuperset(graph.origins)


def exact_sums(
    graph: Rewriter,
    x: Tensor,
    weights: Tensor,
    axes: Shape,
    sums: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Returns `sums(x, weights)`, which runs over `axes` of the weights, free of overflow.

    Kernels sum integers in 32 bits. Where 16-bit values could overflow that, their two bytes are
    summed apart and joined in 64 bits, which costs a GPU less than 64-bit products would.
    """
    wide = [t for t in (x, weights) if t.info.type_name == "QSymmS16"]
    if not wide or _largest_sum(x, weights, axes) <= INT32_MAX:
        return sums(x, weights)
    pairs = ((byte, weights) if wide[0] is x else (x, byte) for byte in _bytes_of(graph, wide[0]))
    high, low = (exact_sums(graph, *pair, axes, sums) for pair in pairs)
    raised = graph.math("mul", graph.cast(high, np.int64), 256)
    return graph.math("add", raised, graph.cast(low, np.int64))


def _largest_sum(x: Tensor, weights: Tensor, axes: Shape) -> int:
    def reach(info: TensorInfo) -> int:
        limits, zeros = np.iinfo(info.dtype), info.qparams.zero_points
        return int(max(limits.max - min(zeros), max(zeros) - limits.min))

    if not weights.is_constant:
        return reach(x.info) * reach(weights.info) * math.prod(weights.shape[a] for a in axes)
    return reach(x.info) * int(np.abs(centred(static_value(weights), weights.info)).sum(axes).max())


def _bytes_of(graph: Rewriter, x: Tensor) -> tuple[Tensor, Tensor]:
    qparams = x.info.qparams
    high, low = (
        Quantization(qparams.scales, z, qparams.axis) for z in np.divmod(qparams.zero_points, 256)
    )
    return graph.add(HighByte(np.dtype(np.int8), high), x), graph.add(Cast(np.uint8, low), x)


def finish(layer: Weighted, graph: Rewriter, inputs: Sequence[Tensor], sums: Tensor) -> Tensor:
    """Adds the bias to channels-last sums, and requantizes or clamps them as the layer says."""
    x, weights, *biases = inputs
    infos = [tensor.info for tensor in inputs]
    y = layer.infer(infos)
    result = graph.add(Reshape(y.shape), sums)
    for bias in biases:
        dtype = np.int64 if x.info.type_name == "QSymmS16" else sums.info.dtype
        result = graph.math("add", graph.cast(result, dtype), graph.cast(bias, dtype))
    if y.quantization:
        ratio = product_ratio(x.info, weights.info, y).tolist()
        rounding = layer.rounding(infos)
        return graph.add(Requantize(y.dtype, y.qparams, ratio, layer.clamp, rounding), result)
    if layer.clamp != UNBOUNDED:
        result = graph.add(Activation("clamp", *layer.clamp), result)
    return graph.cast(result, y.dtype)
