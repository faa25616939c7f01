"""Keeps values in 8 bits between a quantized model's GEMMs and convolutions.

ONNX puts each operator between a Dequantize and a Quantize. Operators that only move elements run
on the bytes, and a function of one byte becomes a table of CpuRef's 256 results.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from gpuacc import layers
from gpuacc.graph import Array, Layer, Network, Node, Tensor, TensorInfo
from gpuacc.graph.evaluate import computed
from gpuacc.graph.sizes import same_shape
from gpuacc.layers import Cast, Concat, Dequantize, Quantize, Reshape, Transpose
from gpuacc.layers.arithmetic import MultiplyAdd
from gpuacc.layers.conversion import Conversion
from gpuacc.layers.elementwise import Elementwise
from gpuacc.layers.slicing import Slicing
from gpuacc.passes.folding import fold_constants
from gpuacc.passes.layout import merge_views
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite
from gpuacc.quant.affine import UNBOUNDED

_TABULATED = (
    Conversion
    | MultiplyAdd
    | layers.Activation
    | layers.Comparison
    | layers.ElementwiseBinary
    | layers.ElementwiseUnary
    | layers.Select
)
_INLINING = Elementwise | layers.LayerNormalization | layers.Reduce | layers.Softmax
_MOST_LAYERS = 24
"""The most layers to visit when searching for a function that one table can replace."""


@dataclass(frozen=True)
class Lookup(Conversion):
    """Maps 8-bit or 16-bit values through a table, which starts at the lowest value."""

    table: bytes = b""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        places = arrays[0].astype(np.int32) - np.iinfo(inputs[0].dtype).min
        return np.asarray(np.frombuffer(self.table, self.dtype)[places])


@dataclass(frozen=True)
class OwnDequantize(Dequantize):
    """A `Dequantize` for one reader, into whose kernel it fuses.

    A shared one would store floats.
    """

    number: int = 0


def stay_in_bytes(network: Network) -> Network:
    if not any(t.info.quantization for node in network.nodes for t in node.outputs):
        return network
    moves = merge_views, _merge_labels, _sink_dequantize, _hoist_quantize
    network, numbers = rewrite(network, fold_constants, *moves, _tabulate), count()

    def unshare(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        def own(x: Tensor) -> Tensor:
            if not (graph.uses[x] > 1 and (source := _dequantizing(x))):
                return x
            copy = OwnDequantize(x.info.dtype, number=next(numbers))
            return graph.network.add_node(copy, source.inputs, source.name, source.origins).output

        owned = [*map(own, inputs)] if isinstance(layer, _INLINING) else [*inputs]
        return None if owned == [*inputs] else graph.add_all(layer, *owned)

    return rewrite(network, _merge_tables, unshare)


def is_relabelling(node: Node) -> bool:
    """Whether a node casts to the same integer type, which changes only the quantization."""
    return isinstance(node.layer, Cast) and _relabels(node.layer, *node.infos)


def _relabels(layer: Cast, x: TensorInfo) -> bool:
    return layer.dtype == x.dtype and not x.is_float


def _is_byte(x: TensorInfo) -> bool:
    return x.dtype in (np.int8, np.uint8) and not x.is_per_axis


def _dequantizing(x: Tensor) -> Node | None:
    """Returns the `Dequantize` that makes `x` from 8-bit values with one scale, if any."""
    node = x.producer
    return node if node and isinstance(node.layer, Dequantize) and _is_byte(*node.infos) else None


def _merge_labels(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    x, source = inputs[0], inputs[0].producer
    if not (
        isinstance(layer, Cast) and _relabels(layer, x.info) and source and is_relabelling(source)
    ):
        return None
    graph.absorb(source)
    return graph.relabelled(source.inputs[0], layer.output)


def _only_picks(layer: Layer) -> bool:
    """Whether each output is an element of the first input, chosen by its place or its rank."""
    if isinstance(layer, layers.Pooling2d):
        is_plain = (layer.method, layer.clamp, layer.dilation) == ("max", UNBOUNDED, (1, 1))
        return is_plain and all(max(p) < n for p, n in zip(layer.padding, layer.size, strict=True))
    if isinstance(layer, layers.Resize):
        return layer.method == "nearest"
    return isinstance(layer, Reshape | Transpose | Slicing)


def _sink_dequantize(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    if not ((source := _dequantizing(inputs[0])) and _only_picks(layer)):
        return None
    graph.absorb(source)
    return graph.add(source.layer, graph.add(layer, *source.inputs))


def _hoist_quantize(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    x, source = inputs[0].info, graph.sole_producer(inputs[0])
    if not (isinstance(layer, Quantize) and x.is_float and _is_byte(layer.infer([x]))):
        return None
    if not (source and isinstance(source.layer, Concat | Reshape)):
        return None
    graph.absorb(source)
    return graph.add(source.layer, *(graph.add(layer, part) for part in source.inputs))


def _tabulate(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Replaces a function of one 8-bit tensor, such as a quantized x * sigmoid(x), with a table."""
    if not isinstance(layer, _TABULATED):
        return None
    is_costly = inputs[0].info.is_float or sum(not x.is_constant for x in inputs) > 1
    if not (is_costly and _is_byte(layer.infer([x.info for x in inputs]))):
        return None
    node = Node(layer, tuple(inputs), layer.kind, ())
    arguments = _arguments(node, [_MOST_LAYERS])
    return _as_table(graph, node, arguments[0]) if arguments else None


def _merge_tables(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    source = graph.sole_producer(inputs[0])
    if not (isinstance(layer, Lookup) and source and isinstance(source.layer, Lookup)):
        return None
    return _as_table(graph, Node(layer, tuple(inputs), layer.kind, ()), *source.inputs)


def _arguments(node: Node, budget: list[int]) -> list[Tensor]:
    """Returns each 8-bit tensor that alone determines the node's output, nearest first."""
    budget[0] -= 1
    if budget[0] < 0 or not isinstance(node.layer, _TABULATED) or node.output.info.is_per_axis:
        return []
    common: list[Tensor] | None = None
    for x in node.inputs:
        if x.number is not None:
            continue
        if x.is_constant or not same_shape(x.shape, node.output.shape):
            return []
        is_own = _is_byte(x.info) and not (x.producer and is_relabelling(x.producer))
        found = [x] * is_own + (_arguments(x.producer, budget) if x.producer else [])
        common = found if common is None else [each for each in common if each in found]
    return common or []


def _as_table(graph: Rewriter, last: Node, argument: Tensor) -> Tensor:
    limits, y = np.iinfo(argument.info.dtype), last.output.info
    known = {argument: np.arange(limits.min, limits.max + 1).astype(limits.dtype)}

    def values(x: Tensor) -> Array:
        if x.number is not None:
            return x.number.reshape(1)
        if x not in known:
            assert x.producer is not None
            arrays = [*map(values, x.producer.inputs)]
            infos = [i.with_shape(a.shape) for i, a in zip(x.producer.infos, arrays, strict=True)]
            (known[x],) = computed(x.producer.layer, infos, [x.info.with_shape((256,))], arrays)
            graph.absorb(x.producer)
        return known[x]

    table = values(last.output)
    if y.dtype == argument.info.dtype and np.array_equal(table, known[argument]):
        return graph.relabelled(argument, y.quantization)
    return graph.add(Lookup(y.dtype, y.quantization, table.tobytes()), argument)
