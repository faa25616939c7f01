"""Layout layers, as maps from an output's index to an input's."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.codegen.index import Index, ravel, strided, strides_of, unravel
from gpuacc.backends.opencl.families.matmul import stored_transposed
from gpuacc.backends.opencl.families.quantized import lookup
from gpuacc.backends.opencl.lowering import lower
from gpuacc.backends.opencl.target import Target
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import divides, may_be_nonzero, varies
from gpuacc.layers import BroadcastTo, Concat, Pad, Reshape, Transpose
from gpuacc.layers.size_tensors import Iota, Sizes
from gpuacc.layers.slicing import Slicing
from gpuacc.passes.layout import moves_nothing
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant import tables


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
def _(layer: Iota, site: Site) -> str:
    lanes = ", ".join(site.block.text(site.index.at_lane(lane)) for lane in range(site.width))
    return c.convert(f"(int{site.n})({lanes})", c.register_dtype(layer.dtype), site.width)


@emit.register
def _(layer: BroadcastTo, site: Site) -> str:
    return site.operands()[0]


@emit.register
def _(layer: Pad, site: Site) -> str:
    (x,), y = site.node.infos, site.node.output.info
    coordinates, inside = unravel(site.index, y.shape), []
    for axis, (before, after) in enumerate(layer.widths):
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
    with site.block.scope(f"if ({' && '.join(inside)})"):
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
    result, start = site.block.new_name(), 0
    site.block.lines.append(f"{c.register(y.dtype, site.width)} {result};")
    for position, x in enumerate(site.node.infos):
        length, is_last = math.prod(x.shape[axis:]), position == len(site.node.inputs) - 1
        heading = "else" if is_last else f"if ({_below(site, column, start + length)})"
        with site.block.scope(heading if is_last or not position else f"else {heading}"):
            own = column - start
            if column.lane_stride == 0 and site.width > 1:
                own = site.coordinate(site.block.text(own), length)  # Its bound cancels divisions.
            value = site.read(position, row * length + own)
            site.block.lines.append(f"{result} = {value};")
        start += length
    return result


def _below(site: Site, index: Index, limit: int) -> str:
    """The condition index < limit. All lanes agree on it if no vector straddles the limit."""
    first = index.at_lane(0)
    if index.is_contiguous and divides(site.width, limit) and first.is_multiple_of(site.width):
        index = first
    return f"{site.uniform(index)} < {site.block.arguments.size(limit)}"
