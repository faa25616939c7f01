"""Decomposes Arm NN's special layers. Most need no kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.graph import Tensor
from gpuacc.layers import (
    BroadcastTo,
    Cast,
    ElementwiseBinary,
    FakeQuantization,
    Fill,
    MemCopy,
    Quantize,
    Reshape,
    ShapeOf,
    Switch,
)
from gpuacc.layers.identity import Identity
from gpuacc.passes.decompose import parts
from gpuacc.passes.rewrite import Replacement, Rewriter


@parts.register
def _(layer: Identity, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    return inputs[0]


@parts.register
def _(layer: MemCopy, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,) = inputs
    return graph.add(Cast(x.info.dtype, x.info.quantization), x)


@parts.register
def _(layer: Switch, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    """Passes the input on, since the branch was chosen when the network was traced."""
    return inputs[0], inputs[0]


@parts.register
def _(layer: Fill, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    return graph.add(BroadcastTo(layer.shape), graph.add(Reshape(()), *inputs))


@parts.register
def _(layer: ShapeOf, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    return Tensor.of(layer.value(inputs[0].info))


@parts.register
def _(layer: FakeQuantization, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,) = inputs
    steps = graph.cast(graph.add(Quantize(np.int16, layer.steps.qparams), x), np.int32)
    offset = Tensor.of(np.int32(layer.offset))
    quants = graph.add(ElementwiseBinary("add", clamp=(0, 255)), steps, offset)
    return graph.cast(quants, x.info.dtype)
