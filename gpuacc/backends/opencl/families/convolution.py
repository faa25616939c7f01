"""Convolutions and fully connected layers, as tiled products over packed weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.writer import Recipe
from gpuacc.backends.opencl.families import winograd
from gpuacc.backends.opencl.families.tiles import CpuTiles, GpuTiles, Product, choose_tiles
from gpuacc.backends.opencl.families.weighted import (
    exact_sums,
    finish,
    plain_weights,
    sum_dtype,
    zero_point,
)
from gpuacc.backends.opencl.lowering import Routine, lower
from gpuacc.backends.opencl.target import Target, ceil_div
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Tensor, TensorInfo, rules
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Convolution2d, FullyConnected, Pad, Reshape, Transpose
from gpuacc.layers.spatial import Window
from gpuacc.passes.decompose import cast
from gpuacc.passes.rewrite import Replacement, Rewriter


@dataclass(frozen=True)
class TiledProduct(Routine):
    """Inputs: NHWC images, and weights as [group, panel, tap and channel, column in panel]."""

    window: Window
    product: Product
    schedule: CpuTiles | GpuTiles

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.product
        return TensorInfo((p.rows, p.groups * p.columns), sum_dtype(inputs[0]))

    def recipe(self, inputs: Sequence[TensorInfo], target: Target) -> Recipe:
        x, s = inputs[0], self.schedule
        is_pointwise = self.window == Window((1, 1))
        kind = "product" if is_pointwise else "conv{}x{}".format(*self.window.size)
        template = "gpu" if isinstance(s, GpuTiles) else "cpu_gathered" if s.gathers else "cpu"
        names = {
            "p": self.product,
            "window": self.window,
            "is_pointwise": is_pointwise,
            "sum_dtype": sum_dtype(x),
            "zero": zero_point(x),
            "zeros": np.full(max(self.product.depth, 2), zero_point(x)),
        }
        return Recipe(
            f"convolution/{template}",
            f"{kind}_{c.stored(x.dtype)}_{s.rows}x{s.vectors * s.width}",
            s,
            s.items(self.product),
            names,
        )


@lower.register
def _(
    layer: Convolution2d, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    window = layer.window(weights.shape)
    if winograd.pays(x, weights, window, layer.groups, target):
        patches = graph.add(winograd.PatchTransform(window), x)
        filters = Tensor.of(winograd.transformed_filters(static_value(weights)))
        products = _tiled(graph, patches, filters, Window((1, 1)), winograd.PATCH**2, target)
        plain = graph.add(Transpose((1, 2, 3, 0)), weights)
        result = graph.add(winograd.ResultTransform(window), products, x, plain)
        return finish(layer, graph, inputs, result)
    sums = partial(_tiled, graph, window=window, groups=layer.groups, target=target)
    return finish(layer, graph, inputs, exact_sums(graph, x, weights, (1, 2, 3), sums))


@lower.register
def _(
    layer: FullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    pixels = graph.add(Reshape((1, 1, math.prod(x.shape[:-1]), x.shape[-1])), x)
    sums = partial(_tiled, graph, window=Window((1, 1)), groups=1, target=target)
    return finish(layer, graph, inputs, exact_sums(graph, pixels, weights, (1,), sums))


def _tiled(
    graph: Rewriter, x: Tensor, weights: Tensor, window: Window, groups: int, target: Target
) -> Tensor:
    if not x.info.size:
        raise UnsupportedError("the input is empty, but the output is not")
    p = Product(
        rows=x.shape[0] * math.prod(window.output_size(x.shape[1:3])),
        columns=weights.shape[0] // groups,
        depth=weights.shape[-1],
        taps=math.prod(window.size),
        groups=groups,
        sum_bytes=sum_dtype(x.info).itemsize,
        has_8_bit_codes=all(t.info.type_name in rules.QUANTIZED_8 for t in (x, weights)),
    )
    schedule = choose_tiles(p, target)
    panels, length = ceil_div(p.columns, schedule.panel), p.taps * p.depth
    together = 2 if schedule.pairs else 1
    packed = graph.add(Reshape((groups, p.columns, length)), plain_weights(graph, weights, target))
    if schedule.pairs:
        packed = cast(graph, packed, np.int16)
    spare = ((0, 0), (0, panels * schedule.panel - p.columns), (0, length % together))
    if np.any(spare):
        packed = graph.add(Pad(spare), packed)
    packed = graph.add(Reshape((groups, panels, schedule.panel, -1, together)), packed)
    packed = graph.add(Transpose((0, 1, 3, 2, 4)), packed)
    return graph.add(TiledProduct(window, p, schedule), x, packed)
