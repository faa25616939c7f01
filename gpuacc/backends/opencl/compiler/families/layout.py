"""Layout layers, as maps from an output's index to an input's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, count

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import (
    Index,
    Site,
    c,
    emit,
    lanes,
    ravel,
    strided,
    unravel,
)
from gpuacc.backends.opencl.compiler.codegen.index import strides_of
from gpuacc.backends.opencl.compiler.families.matmul import stored_transposed
from gpuacc.backends.opencl.compiler.families.quantized import lookup
from gpuacc.backends.opencl.compiler.lowering import lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import divides, may_be_nonzero, varies
from gpuacc.layers import BroadcastTo, Concat, Pad, Reshape, Transpose
from gpuacc.layers.size_tensors import Empty, Iota, Sizes
from gpuacc.layers.slicing import Slicing
from gpuacc.passes.layout import moves_nothing
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant import tables

_NARROWEST_TESTED = 8


@emit.register
def _(layer: Reshape, site: Site) -> str:
    return site.read(0, site.index)


@lower.register
def _(layer: Transpose, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    output = layer.infer([inputs[0].info])
    if not moves_nothing(layer, output.shape) or output.is_per_axis:
        return stored_transposed(graph, layer, *inputs)
    return graph.add(Reshape(output.shape), *inputs)


@emit.register
def _(layer: Transpose, site: Site) -> str:
    strides = strides_of(site.node.inputs[0].shape)
    moved = [strides[axis] for axis in layer.order]
    return site.read(0, strided(site.index, site.node.output.shape, moved))


@emit.register
def _(layer: Slicing, site: Site) -> str:
    shape = site.node.inputs[0].shape
    axes = list(zip(layer.spans(shape), strides_of(shape), strict=True))
    start = sum(span.start * stride for span, stride in axes)
    strides = [span.step * stride for span, stride in axes]
    return site.read(0, strided(site.index, site.node.output.shape, strides) + start)


@emit.register
def _(layer: Sizes, site: Site) -> str:
    def element(size: int) -> str:
        text = site.block.arguments.size(size) if varies(size) else c.literal(size, np.int64)
        return c.convert(text, c.register_dtype(layer.dtype), 1)

    *others, last = layer.values
    at = site.uniform(site.index) if others else ""
    choices = "".join(f"{at} == {n} ? {element(size)} : " for n, size in enumerate(others))
    return f"({c.register(layer.dtype, site.width)})({choices}{element(last)})"


@emit.register
def _(layer: Empty, site: Site) -> str:
    return site.constant(0, layer.dtype)  # No work-item ever comes here.


@emit.register
def _(layer: Iota, site: Site) -> str:
    lanes = ", ".join(site.block.text(site.index.at_lane(lane)) for lane in range(site.width))
    return c.convert(f"(int{site.n})({lanes})", c.register_dtype(layer.dtype), site.width)


@emit.register
def _(layer: BroadcastTo, site: Site) -> str:
    return site.operands()[0]


@emit.register
def _(layer: Pad, site: Site) -> str:
    (x,), y = site.node.infos, site.node.output.info
    coordinates = unravel(site.index, y.shape)
    if not x.rank or not _straddles(site, coordinates[-1], x.shape[-1], *layer.widths[-1]):
        return _padded(layer, site, coordinates, layer.widths)

    def middle(column: Index) -> str:
        return _padded(layer, site, [*coordinates[:-1], column], layer.widths[:-1])

    return _by_parts(site, coordinates[-1], [(layer.widths[-1][0], x.shape[-1], middle)])


def _padded(
    layer: Pad, site: Site, coordinates: list[Index], widths: Sequence[tuple[int, int]]
) -> str:
    (x,), inside = site.node.infos, []
    for axis, (before, after) in enumerate(widths):
        at, length = coordinates[axis], x.shape[axis]
        if not (may_be_nonzero(before) or may_be_nonzero(after)):
            continue
        if layer.mode == "constant":
            inside += [f"!({_below(site, at, before)})"] if may_be_nonzero(before) else []
            inside += [_below(site, at, before + length)] if may_be_nonzero(after) else []
            coordinates[axis] = at - before
        else:
            place, size = site.uniform(at - before), site.block.arguments.size(length)
            coordinates[axis] = site.coordinate(f"{layer.mode}_index({place}, {size})", length)
    if not inside:
        return site.read(0, ravel(coordinates, x.shape))
    result, fill = site.block.new_name(), site.parameter("fill", layer.fill(x), x.dtype)
    site.block.lines.append(f"{c.register(x.dtype, site.width)} {result} = {fill};")
    with site.block.scope(f"if (({') & ('.join(inside)}))" if inside[1:] else f"if ({inside[0]})"):
        value = site.read(0, ravel(coordinates, x.shape))
        site.block.lines.append(f"{result} = {value};")
    return result


@lower.register
def _(layer: Concat, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    y = layer.infer([tensor.info for tensor in inputs])
    if all(x.info.quantization == y.quantization for x in inputs):
        return inputs[0] if len(inputs) == 1 else None

    def rescaled(x: Tensor) -> Tensor:
        if x.info.quantization == y.quantization:
            return x
        return lookup(graph, x, tables.concatenated(tables.every_value(x.info), x.info, y), y)

    return graph.add(layer, *map(rescaled, inputs))


@emit.register
def _(layer: Concat, site: Site) -> str:
    y = site.node.output.info
    axis = layer.axis % y.rank
    row, column = divmod(site.index, math.prod(y.shape[axis:]))
    lengths = [math.prod(x.shape[axis:]) for x in site.node.infos]
    if _straddles(site, column, *lengths):

        def reader(position: int) -> Callable[[Index], str]:
            return lambda own: site.read(position, row * lengths[position] + own)

        starts = accumulate(lengths, initial=0)
        return _by_parts(site, column, [*zip(starts, lengths, map(reader, count()), strict=False)])
    result, start = site.block.new_name(), 0
    site.block.lines.append(f"{c.register(y.dtype, site.width)} {result};")
    for position, length in enumerate(lengths):
        is_last = position == len(lengths) - 1
        heading = "else" if is_last else f"if ({_below(site, column, start + length)})"
        with site.block.scope(heading if is_last or not position else f"else {heading}"):
            own = column - start
            if column.lane_stride == 0 and site.width > 1:
                own = site.coordinate(site.block.text(own), length)  # Its bound cancels divisions.
            value = site.read(position, row * length + own)
            site.block.lines.append(f"{result} = {value};")
        start += length
    return result


def _straddles(site: Site, column: Index, *lengths: int) -> bool:
    """Whether a CPU's vector may cross from one part of a row to the next, though few do."""
    if site.width < _NARROWEST_TESTED or not column.is_contiguous or varies(*lengths):
        return False
    is_aligned = column.at_lane(0).is_multiple_of(site.width)
    fits = is_aligned and all(length % site.width == 0 for length in lengths)
    return not fits and max(lengths) >= 2 * site.width


def _by_parts(
    site: Site, column: Index, parts: Sequence[tuple[int, int, Callable[[Index], str]]]
) -> str:
    """Reads a vector whole where it lies within a part, and otherwise lane by lane.

    A part is its start, its length, and how to read it at a column of its own.
    """
    block, y, result, otherwise = site.block, site.node.output, site.block.new_name(), ""
    vector = c.register(y.info.dtype, site.width)
    block.lines.append(f"{vector} {result};")
    for start, length, read in parts:
        if (places := length - site.width + 1) > 0:
            first = block.text(column.at_lane(0) - start)
            with block.scope(f"{otherwise}if (within({first}, {places}))"):
                value = read(site.coordinate(first, places) + lanes(site.width))
                block.lines.append(f"{result} = {value};")
            otherwise = "else "
    with block.scope(otherwise):
        each = [block.value(y, site.index.at_lane(lane), 1) for lane in range(site.width)]
        block.lines.append(f"{result} = ({vector})({', '.join(each)});")
    return result


def _below(site: Site, index: Index, limit: int) -> str:
    """Returns C for index < limit. All lanes agree on it if no vector straddles the limit."""
    first = index.at_lane(0)
    if index.is_contiguous and divides(site.width, limit) and first.is_multiple_of(site.width):
        index = first
    return f"{site.uniform(index)} < {site.block.arguments.size(limit)}"
