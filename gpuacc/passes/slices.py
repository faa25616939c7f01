"""Rules that cancel slices against the concatenations before and after them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

from gpuacc.graph import Layer, Tensor
from gpuacc.graph.sizes import same, varies
from gpuacc.layers import Concat, Reshape, Transpose
from gpuacc.layers.slicing import Slicing
from gpuacc.passes.rewrite import Replacement, Rewriter

_Recipe: TypeAlias = Callable[[Rewriter], Tensor]
"""Adds the layers that make a tensor. Nothing is added until the whole of it is known to exist."""
_DEEPEST = 6
"""The most layers that are searched for a slice's concatenation."""


def range_of(layer: Layer, inputs: Sequence[Tensor]) -> tuple[int, int, int] | None:
    """Returns the axis, the start and the stop, if `layer` takes one fixed range of one axis."""
    if not isinstance(layer, Slicing):
        return None
    (x,) = inputs
    spans = enumerate(layer.spans(x.shape))
    cut = [(axis, span) for axis, span in spans if not span.is_whole(x.shape[axis])]
    if len(cut) != 1:
        return None
    ((axis, span),) = cut
    if varies(*span, x.shape[axis]) or span.step != 1:
        return None
    return axis, span.start, span.start + span.length


def rejoin_slices(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Replaces a concatenation's operands with their source, where they are all of it in order."""
    if not isinstance(layer, Concat):
        return None
    axis, operands = layer.axis % inputs[0].info.rank, list[Tensor]()
    for source, group in groupby(inputs, lambda x: x.producer and x.producer.inputs[:1]):
        run = list(group)
        ends = [0, *accumulate(x.shape[axis] for x in run)]
        wanted = [(axis, *pair) for pair in pairwise(ends)]
        found = [x.producer and range_of(x.producer.layer, x.producer.inputs) for x in run]
        is_whole = all(found) and found == wanted
        operands += source if source and is_whole and source[0].shape[axis] == ends[-1] else run
    return graph.add(layer, *operands) if len(operands) < len(inputs) else None


def slice_before_joining(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    """Takes a slice from the operands of an earlier concatenation, which it may leave unread."""
    found = range_of(layer, inputs)
    recipe = found and not inputs[0].info.quantization and _recipe(inputs[0], *found, _DEEPEST)
    return recipe(graph) if recipe else None


def _recipe(x: Tensor, axis: int, start: int, stop: int, depth: int) -> _Recipe | None:
    """Returns how to make a range of an axis of `x` from whole operands of concatenations."""
    node = x.producer
    if not (node and node.inputs and depth):
        return None
    layer, source = node.layer, node.inputs[0]
    sources: list[_Recipe | None] = [None]
    if isinstance(layer, Transpose):
        sources = [_recipe(source, layer.order[axis], start, stop, depth - 1)]
    elif isinstance(layer, Reshape) and (own := _same_axis(x, axis, source)) is not None:
        sources = [_recipe(source, own, start, stop, depth - 1)]
        layer = Reshape((*x.shape[:axis], stop - start, *x.shape[axis + 1 :]))
    elif isinstance(layer, Concat) and layer.axis % x.info.rank != axis:
        sources = [_recipe(operand, axis, start, stop, depth - 1) for operand in node.inputs]
    elif isinstance(layer, Concat):
        ends = [0, *accumulate(operand.shape[axis] for operand in node.inputs)]
        if not varies(*ends) and start < stop and {start, stop} <= {*ends}:
            sources = [*map(_existing, node.inputs[ends.index(start) : ends.index(stop)])]
    if None in sources:
        return None

    def build(graph: Rewriter) -> Tensor:
        operands = [source(graph) for source in sources if source]
        graph.absorb(node)
        is_alone = isinstance(layer, Concat) and len(operands) == 1
        return operands[0] if is_alone else graph.add(layer, *operands)

    return build


def _existing(x: Tensor) -> _Recipe:
    return lambda graph: x


def _same_axis(reshaped: Tensor, axis: int, source: Tensor) -> int | None:
    """Returns the axis of a reshape's source that it keeps as `axis`, if there is one."""
    before = math.prod(reshaped.shape[:axis])
    for own, length in enumerate(source.shape):
        if same(length, reshaped.shape[axis]) and same(math.prod(source.shape[:own]), before):
            return own
    return None
