"""Fuses attention and rotary embeddings from small operators, or decomposes attention into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuacc import layers
from gpuacc.graph import Layer, Node, Tensor, TensorInfo
from gpuacc.graph.sizes import current, same, same_shape, varies
from gpuacc.layers import Attention, ElementwiseBinary, Reshape, Transpose
from gpuacc.layers.attention import HIDING
from gpuacc.layers.slicing import Slicing, Span
from gpuacc.passes.decompose import parts
from gpuacc.passes.patterns import made_by, number
from gpuacc.passes.rewrite import Replacement, Rewriter

_DEEPEST_HEAD = 256
"""The largest head size for the attention kernels, which hold a query's sums in registers."""
_ADD, _MUL, _DIV = map(ElementwiseBinary, ("add", "mul", "div"))


def has_kernel(keys: TensorInfo, values: TensorInfo) -> bool:
    sizes = keys.shape[-1], values.shape[-1]
    return keys.dtype.itemsize <= 4 and not varies(*sizes) and max(sizes) <= _DEEPEST_HEAD


@parts.register
def _(layer: Attention, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    if has_kernel(inputs[1].info, inputs[2].info):
        return None
    dtype = inputs[0].info.dtype
    q, k, v, *bias = (graph.cast(x, np.promote_types(dtype, np.float32)) for x in inputs)
    (batch, heads, count, depth), (_, groups, keys, _) = q.shape, k.shape
    rows = graph.reshaped(q, (batch, groups, heads // groups * count, depth))
    scores = graph.reshaped(graph.matmul(rows, graph.moved(k, 2, 3)), (batch, heads, count, keys))
    scores = graph.math("mul", scores, layer.scale)
    if layer.softcap:
        scores = graph.add(
            layers.Activation("scaled_tanh", layer.softcap, 1 / layer.softcap), scores
        )
    for term in bias:
        scores = graph.math("add", scores, term)
        if layer.bias_hides:
            scores = graph.where(graph.math("less_equal", term, HIDING), term, scores)
    if layer.first_position is not None:
        positions = graph.math("add", graph.arange(count, np.int32), layer.first_position)
        age = graph.math("sub", graph.expanded(positions, 1), graph.arange(keys, np.int32))
        scores = graph.where(graph.math("greater_equal", age, 0), scores, -math.inf)
        if layer.window:
            scores = graph.where(graph.math("less", age, layer.window), scores, -math.inf)
    weights = graph.add(layers.Softmax(), scores)
    if layer.zeroes == "blind":
        peaks = graph.reduce("max", scores, [-1], keep=True)
        weights = graph.where(graph.math("equal", peaks, -math.inf), 0, weights)
    elif layer.zeroes == "all":
        weights = graph.where(graph.math("equal", weights, weights), weights, 0)
    sums = graph.matmul(graph.reshaped(weights, (*rows.shape[:3], keys)), v)
    return graph.cast(graph.moved(graph.reshaped(sums, (*q.shape[:3], v.shape[3])), 1, 2), dtype)


def attention(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Fuses softmax(queries @ keys.T) @ values, with any scale, cap and mask, into `Attention`."""
    if layer != layers.BatchMatMul() or not inputs[0].info.is_float:
        return None
    match = _Match(graph)
    scores = match.before_softmax(inputs[0])
    product = scores and graph.sole_producer(match.unscaled(match.uncapped(match.unmasked(scores))))
    if not (product and isinstance(product.layer, layers.BatchMatMul)):
        return None
    q, k, v = *map(match.unscaled, product.inputs), inputs[1]
    if product.layer.transpose_a or not q.info.rank == k.info.rank == v.info.rank in (3, 4):
        return None
    is_plain = same_shape(product.output.shape, inputs[0].shape) and math.isfinite(
        match.layer.scale
    )
    if not (is_plain and all(same_shape(q.shape[:-2], x.shape[:-2]) for x in (k, v))):
        return None
    k = k if product.layer.transpose_b else match.unscaled(_turned(graph, k))
    if not (has_kernel(k.info, v.info) and all(current(x.info.size) for x in (q, k, v))):
        return None
    for node in (*match.nodes, product):
        graph.absorb(node)
    operands = [q, k, v, *match.bias(q)]
    if q.info.rank == 3:
        operands = [graph.expanded(x, -3) if x.info.rank == 3 else x for x in operands]
    shared = [_unrepeated(graph, x) for x in operands[1:3]]
    if same(shared[0].shape[1], shared[1].shape[1]):
        operands[1:3] = shared
    result = graph.moved(graph.add(match.layer, *operands), 1, 2)
    return graph.reshaped(result, (*q.shape[:-1], v.shape[-1]))


def scale_before_transposing(
    graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]
) -> Replacement:
    """Moves PyTorch's scaling of the keys before their transpose, which one query then skips."""
    scaling = inputs[-1].producer
    if layer != layers.BatchMatMul() or not (scaling and same(inputs[0].shape[-2], 1)):
        return None
    if not (isinstance(scaling.layer, ElementwiseBinary) and scaling.output.info.is_float):
        return None
    keys, factor = scaling.inputs
    is_number = same(factor.info.size, 1) and same_shape(keys.shape, scaling.output.shape)
    if not (is_number and (turn := keys.producer) and isinstance(turn.layer, Transpose)):
        return None
    graph.absorb(scaling)
    scaled = graph.add(scaling.layer, turn.inputs[0], factor)
    return graph.add(layer, inputs[0], graph.add(turn.layer, scaled))


class _Match:
    """Matches attention backward, from the softmax to queries @ keys.T.

    Each method steps over the nodes that it recognizes, and records them in `layer` and `nodes`.
    """

    def __init__(self, graph: Rewriter) -> None:
        self.layer, self.nodes = Attention(), list[Node]()
        self._graph, self._terms = graph, list[Tensor]()
        self._mask: Node | None = None

    def before_softmax(self, weights: Tensor) -> Tensor | None:
        node, readers = self._graph.sole_producer(weights), 1
        if node and isinstance(
            node.layer, layers.Select
        ):  # PyTorch's guard for queries that see no key.
            test, zero, weights = (
                made_by(node.inputs[0], layers.Comparison("not_equal")),
                *node.inputs[1:],
            )
            if not (test and test.inputs == (weights, weights) and number(zero, weights) == 0):
                return None
            self.layer, self.nodes, readers = replace(self.layer, zeroes="all"), [node, test], 3
        node = made_by(weights, layers.Softmax(), layers.Softmax(axis=weights.info.rank - 1))
        if not node or self._graph.uses[weights] != readers:
            return None
        self.nodes.append(node)
        return node.inputs[0]

    def unmasked(self, scores: Tensor) -> Tensor:
        while node := self._graph.sole_producer(scores):
            sides = node.inputs[-2:]
            if node.layer == _ADD and not self._mask:
                scores, term = sides if _is_product(sides[0]) else sides[::-1]
                self._terms.append(term)
            elif isinstance(node.layer, layers.Select) and not self._mask:
                kept = [x for x in sides if not (number(x, scores) or 0) <= HIDING]
                if len(kept) != 1:
                    break
                scores, self._mask = kept[0], node
                self.layer = replace(self.layer, bias_hides=True)
            else:
                break
            self.nodes.append(node)
        return scores

    def uncapped(self, scores: Tensor) -> Tensor:
        outer, factor = self._scaling(scores)
        inner = outer and made_by(outer.inputs[0], layers.Activation("tanh"))
        if not (outer and inner and factor > 0):
            return scores
        self.nodes += [outer, inner]
        self.layer = replace(self.layer, softcap=factor, scale=self.layer.scale * factor)
        return inner.inputs[0]

    def unscaled(self, x: Tensor) -> Tensor:
        while (found := self._scaling(x)) and (node := found[0]):
            self.nodes.append(node)
            x, self.layer = node.inputs[0], replace(self.layer, scale=self.layer.scale * found[1])
        return x

    def bias(self, like: Tensor) -> list[Tensor]:
        """Returns the masks and additive terms summed into one bias, or an empty list."""
        graph, terms = self._graph, list(self._terms)
        if self._mask:
            condition, *sides = self._mask.inputs
            sides = [x if x.is_constant else graph.like(like, 0) for x in sides]
            terms.insert(0, graph.where(condition, *sides))
        for term in terms[1:]:
            terms[0] = graph.math("add", terms[0], term)
        return terms[:1]

    @staticmethod
    def _scaling(x: Tensor) -> tuple[Node | None, float]:
        """Returns the node and the factor, if `x` is a tensor times or over a constant number."""
        node = made_by(x, _MUL, _DIV)
        if node and (factor := number(node.inputs[1], node.inputs[0])):
            return node, factor if node.layer == _MUL else 1 / factor
        return None, 1


def _is_product(x: Tensor) -> bool:
    """Whether `x` comes from a `BatchMatMul` through elementwise layers alone."""
    pending = [x]
    for tensor in pending:
        if not (node := tensor.producer) or len(pending) > 16:
            continue
        if isinstance(node.layer, layers.BatchMatMul):
            return True
        if isinstance(node.layer, ElementwiseBinary | layers.Activation | layers.Select):
            pending += node.inputs
    return False


def _turned(graph: Rewriter, x: Tensor) -> Tensor:
    """Swaps the last two axes of `x`, undoing the reshapes of PyTorch's newer exporter."""
    outer = x.producer
    inner = outer and isinstance(outer.layer, Reshape) and outer.inputs[0].producer
    is_swap = inner and inner.layer == Transpose((0, 2, 1))
    if inner and is_swap and same_shape(inner.output.shape[1:], x.shape[-2:]):
        return graph.reshaped(inner.inputs[0], (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return graph.moved(x, -1, -2)


def _unrepeated(graph: Rewriter, x: Tensor) -> Tensor:
    """Returns the keys or values of each group, if `x` repeats them for the group's heads."""
    joined = x.producer
    spread = joined and isinstance(joined.layer, Reshape) and joined.inputs[0].producer
    if not (
        spread and isinstance(spread.layer, layers.BroadcastTo) and spread.output.info.rank == 5
    ):
        return x
    (source,), (batch, groups, _, *rest) = spread.inputs, spread.output.shape
    is_repeat = same_shape(source.shape, (batch, groups, 1, *rest))
    if not (is_repeat and same_shape((x.shape[0], *x.shape[2:]), (batch, *rest))):
        return x
    return graph.reshaped(source, (batch, groups, *rest))


def unbind_before_turning(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Slices Q, K and V apart before their transpose.

    Exporters transpose all three together, which takes a kernel. Each one's own transpose is only a
    view.
    """
    if not isinstance(layer, Attention):
        return None
    operands = [*(_sliced_first(graph, x) for x in inputs[:3]), *inputs[3:]]
    return None if operands == list(inputs) else graph.add(layer, *operands)


def _sliced_first(graph: Rewriter, x: Tensor) -> Tensor:
    part = x.producer.inputs[0] if x.producer and isinstance(x.producer.layer, Reshape) else x
    if not ((cut := part.producer) and isinstance(cut.layer, layers.StridedSlice)):
        return x
    if not ((turn := cut.inputs[0].producer) and isinstance(turn.layer, Transpose)):
        return x
    sliced = cut.layer.transposed(tuple(map(int, np.argsort(turn.layer.order))))
    assert sliced
    return graph.reshaped(graph.add(turn.layer, graph.add(sliced, *turn.inputs)), x.shape)


def rotary_embedding(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Fuses x * cos + concat(-second half of x, first half of x) * sin into `RotaryEmbedding`."""
    if layer != _ADD or not inputs[0].info.is_float:
        return None
    straight, crossed = (made_by(tensor, _MUL) for tensor in inputs)
    joined = crossed and crossed.inputs[0].producer
    if not (straight and crossed and joined and isinstance(joined.layer, layers.Concat)):
        return None
    (x, cosines), sines = straight.inputs, crossed.inputs[1]
    negated = made_by(joined.inputs[0], layers.ElementwiseUnary("neg"))
    if not negated or len(joined.inputs) != 2 or not same_shape(joined.output.shape, x.shape):
        return None
    halves = [joined.inputs[1].producer, negated.inputs[0].producer]
    if not all(node and _is_half(node, x, which) for which, node in enumerate(halves)):
        return None
    rotary = layers.RotaryEmbedding()
    if not same_shape(cosines.shape[-1:], x.shape[-1:]) or rotary.problems(
        [x.info, cosines.info, sines.info]
    ):
        return None
    for node in filter(None, (straight, crossed, joined, negated, *halves)):
        graph.absorb(node)
    return graph.add(rotary, x, cosines, sines)


def _is_half(node: Node, x: Tensor, which: int) -> bool:
    if not isinstance(node.layer, Slicing) or node.inputs != (x,) or varies(x.shape[-1]):
        return False
    *others, last = node.layer.spans(x.shape)
    half = x.shape[-1] // 2
    is_whole = all(map(Span.is_whole, others, x.shape))
    return is_whole and (last.start, last.step, node.output.shape[-1]) == (which * half, 1, half)
