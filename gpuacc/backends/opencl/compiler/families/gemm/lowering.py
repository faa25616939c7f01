"""Chooses the algorithm of each convolution and fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from gpuacc.backends.opencl.compiler.families.gemm import exact_winograd, winograd
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE, tiled
from gpuacc.backends.opencl.compiler.families.weighted import exact_sums, finish
from gpuacc.backends.opencl.compiler.lowering import lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Tensor
from gpuacc.layers import Convolution2d, FullyConnected, Reshape
from gpuacc.passes.rewrite import Replacement, Rewriter


@lower.register
def _(
    layer: Convolution2d, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    window = layer.window(weights.shape)
    if winograd.pays(graph, x, weights, window, layer.groups, target):
        return finish(layer, graph, inputs, winograd.sums(graph, x, weights, window, target))
    if exact_winograd.pays(x, weights, window, layer.groups, target):
        return finish(layer, graph, inputs, exact_winograd.sums(graph, x, weights, window, target))
    sums = partial(tiled, graph, window=window, groups=layer.groups, target=target)
    return finish(layer, graph, inputs, exact_sums(graph, x, weights, (1, 2, 3), sums))


@lower.register
def _(
    layer: FullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    pixels = graph.add(Reshape((1, 1, math.prod(x.shape[:-1]), x.shape[-1])), x)
    sums = partial(tiled, graph, window=POINTWISE, groups=1, target=target)
    return finish(layer, graph, inputs, exact_sums(graph, pixels, weights, (1,), sums))
