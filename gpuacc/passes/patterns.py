"""Fuses layers that a file builds from small operators."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.graph import Layer, Node, Tensor
from gpuacc.layers import (
    Activation,
    ElementwiseBinary,
    ElementwiseUnary,
    LayerNormalization,
    Reduce,
    RmsNormalization,
)
from gpuacc.passes.rewrite import Replacement, Rewriter

_ADD, _SUB, _MUL, _DIV, _POW = map(ElementwiseBinary, ("add", "sub", "mul", "div", "pow"))
_SQUARE = Activation("square")
_ROOTS = (Activation("sqrt"), ElementwiseUnary("sqrt"))


def small_powers(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Replaces squares and cubes with multiplications, which cost about 1/50 of a general power."""
    x = inputs[0]
    if not x.info.is_float:
        return None
    if layer == _MUL and inputs[1] is x:
        return graph.add(_SQUARE, x)
    exponent = number(inputs[1], x) if layer == _POW else None
    if exponent not in (2, 3):
        return None
    square = graph.add(_SQUARE, x)
    return square if exponent == 2 else graph.add(_MUL, square, x)


def layer_normalization(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Fuses (x - mean(x)) / sqrt(variance(x) + epsilon) into `LayerNormalization`."""
    if layer not in (_DIV, _MUL) or not inputs[0].info.is_float:
        return None
    for centred, factor in (inputs, inputs[::-1]) if layer == _MUL else (inputs,):
        root = made_by(factor, *(_ROOTS if layer == _DIV else [ElementwiseUnary("rsqrt")]))
        difference, shifted = made_by(centred, _SUB), root and made_by(root.inputs[0], _ADD)
        if not (root and difference and shifted):
            continue
        x, mean = difference.inputs[0], difference.inputs[1].producer
        variance, epsilon = shifted.inputs[0].producer, number(shifted.inputs[1], x)
        square = variance and made_by(variance.inputs[0], _SQUARE)
        if not (mean and variance and square and epsilon is not None):
            continue
        axis = _first_of_last_axes(mean)
        is_whole = mean.inputs == (x,) and square.inputs == (centred,)
        if is_whole and axis is not None and axis == _first_of_last_axes(variance):
            for node in (root, shifted, variance, square, difference, mean):
                graph.absorb(node)
            return graph.add(LayerNormalization(axis=axis, epsilon=epsilon), x)
    return None


def rms_normalization(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Fuses x / sqrt(mean(x^2) + epsilon) over the last axes into `RmsNormalization`."""
    if layer not in (_DIV, _MUL) or not inputs[0].info.is_float:
        return None
    for x, factor in (inputs, inputs[::-1]) if layer == _MUL else (inputs,):
        nodes = _inverse_root(factor) if layer == _MUL else [made_by(factor, *_ROOTS)]
        shifted = nodes[-1] and made_by(nodes[-1].inputs[-1], _ADD)
        mean = shifted and shifted.inputs[0].producer
        square = mean and mean.inputs and made_by(mean.inputs[0], _SQUARE)
        if not (shifted and mean and square and square.inputs == (x,)):
            continue
        axis, epsilon = _first_of_last_axes(mean), number(shifted.inputs[1], x)
        if axis is not None and epsilon is not None:
            for node in filter(None, (*nodes, shifted, mean, square)):
                graph.absorb(node)
            return graph.add(RmsNormalization(axis=axis, epsilon=epsilon), x)
    return None


def _inverse_root(factor: Tensor) -> list[Node | None]:
    """Returns the nodes that make `factor` as 1 / sqrt(...), last first.

    On no match, the list ends in `None`.
    """
    quotient = made_by(factor, _DIV)
    is_inverse = quotient and number(quotient.inputs[0], factor) == 1
    inverse = quotient if is_inverse else made_by(factor, ElementwiseUnary("reciprocal"))
    if not inverse:
        return [made_by(factor, ElementwiseUnary("rsqrt"))]
    return [inverse, made_by(inverse.inputs[-1], *_ROOTS)]


def _first_of_last_axes(node: Node) -> int | None:
    """Returns the first reduced axis, if `node` is a mean of the last axes with `keep_dims`."""
    layer, rank = node.layer, node.inputs[0].info.rank
    if not (isinstance(layer, Reduce) and layer.operation == "mean" and layer.keep_dims):
        return None
    axes = layer.reduced_axes(rank)
    return axes[0] if axes and axes == tuple(range(axes[0], rank)) else None


def made_by(tensor: Tensor, *layers: Layer) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.layer in layers else None


def number(tensor: Tensor, beside: Tensor) -> float | None:
    """Returns a constant's value, if it is one number and broadcasts to `beside`."""
    if tensor.number is None or tensor.info.rank > beside.info.rank:
        return None
    return float(tensor.number.item())
