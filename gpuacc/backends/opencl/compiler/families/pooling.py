"""Pooling: a sum or a maximum over each window, finished by elementwise layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, Site, c, emit
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.quantized import ToQuantized, to_quantized
from gpuacc.backends.opencl.compiler.families.reduction import ReduceAxes
from gpuacc.backends.opencl.compiler.families.weighted import centring
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import maximum, may_be_nonzero, same_shape, varies
from gpuacc.layers import Activation, Cast, ElementwiseBinary, Pooling2d, Reshape
from gpuacc.layers.reduction import identity
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.affine import UNBOUNDED, Clamp, quantized_range


@dataclass(frozen=True)
class WindowReduce(AnchorOp):
    """Reduces the cells of each window that lie inside the image. Sums are of centred values."""

    operation: str
    window: Window

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, height, width, channels = inputs[0].shape
        shape = (batch, *self.window.output_size((height, width)), channels)
        return TensorInfo(shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,), y = inputs, self.infer(inputs)
        size, effort = (math.prod(y.shape[:3]), y.shape[3]), math.prod(self.window.size)
        names = {
            "window": self.window,
            "is_padded": _is_padded(self.window),
            "y": y,
            "start": c.literal(identity(self.operation, x.dtype), y.dtype),
            "zero": centring(x) if self.operation == "add" else None,
            "reduce": lambda width, a, b: combine(self.operation, y.dtype, width, a, b),
        }
        label = f"pool_{self.operation}_{c.stored(x.dtype)}"
        return grid_spec("pooling/window", label, size, target, names, effort=effort)


@dataclass(frozen=True)
class QuantizedMean(ToQuantized):
    """Divides sums of centred values by counts, rounding as the mean of the stored values would."""

    clamp: Clamp


@emit.register
def _(layer: QuantizedMean, site: Site) -> str:
    sums, counts = site.operands()
    zero = site.parameter("output_zero", layer.output.zero_point)
    mean = f"rounding_divide{site.n}({sums} + {zero} * {counts}, {counts})"
    return to_quantized(site, f"{mean} - {zero}", layer.clamp)


@lower.register
def _(layer: Pooling2d, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,), y = inputs, layer.infer([inputs[0].info])
    image = x.shape[1:3]
    if layer.method == "l2":
        x = graph.add(Activation("square"), graph.cast(x, c.register_dtype(y.dtype)))
    operation = "max" if layer.method == "max" else "add"
    window = layer.window(image).visible(image)
    if same_shape(y.shape[1:3], (1, 1)) and window == Window(image, window.stride):
        result = graph.add(Reshape(y.shape), graph.add(ReduceAxes(operation, (1, 2)), x))
    else:
        result = graph.add(WindowReduce(operation, window), x)

    if y.quantization and operation == "max":
        low, high = quantized_range(y, layer.clamp)
        result = graph.math("min", graph.math("max", result, low), high)
        return graph.add(Cast(y.dtype, y.qparams), result)
    if operation == "add":
        counts = graph.cast(_counts(layer, graph, image), result.info.dtype)
        if y.quantization:
            return graph.add(QuantizedMean(y.dtype, y.qparams, layer.clamp), result, counts)
        result = graph.add(ElementwiseBinary("div"), result, counts)
    if layer.method == "l2":
        result = graph.add(Activation("sqrt"), result)
    if layer.clamp != UNBOUNDED:
        result = graph.add(ElementwiseBinary("max", clamp=layer.clamp), result, result)
    return result if result.info.dtype == y.dtype else graph.add(Cast(y.dtype), result)


def _is_padded(window: Window) -> bool:
    """Whether the window may reach past the image, at any size."""
    return any(may_be_nonzero(width) for pair in window.padding for width in pair)


def _counts(layer: Pooling2d, graph: Rewriter, image: Shape) -> Tensor:
    """Returns the divisor of each window's mean."""
    if not varies(*image):
        counts = layer.counts(image).astype(np.float32)
        return Tensor.of(counts.flat[:1] if np.ptp(counts) == 0 else counts)
    window = layer.window(image)
    output = window.output_size(image)
    if layer.count_padding:  # Only what `ceil_mode` adds is then outside.
        pairs = list(zip(layer.padding, window.padding, strict=True))
        image = tuple(n + sum(own) for n, own in zip(image, layer.padding, strict=True))
        rows, columns = ((0, maximum(whole[1] - own[1], 0)) for own, whole in pairs)
        window = replace(window, padding=(rows, columns))
    window = window.visible(image)
    if not _is_padded(window):
        return graph.cast(graph.sizes([math.prod(window.size)], np.int32), np.float32)
    inside = graph.add(WindowReduce("add", window), graph.full((1, *image, 1), 1, np.float32))
    for axis, length in enumerate(output, 1):
        inside = graph.sliced(inside, axis, slice(length))
    return graph.math("max", inside, 1)
