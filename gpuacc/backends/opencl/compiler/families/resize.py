"""Resizing, as an injective op that reads through tables of source rows and columns.

Where sizes are symbolic there can be no table, and the kernel works the positions out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Index, Site, c, emit, ravel, unravel
from gpuacc.backends.opencl.compiler.lowering import lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Shape, Tensor
from gpuacc.graph.sizes import same_shape, varies
from gpuacc.layers import Resize
from gpuacc.layers.resize import FRACTION_BITS
from gpuacc.passes.rewrite import Replacement, Rewriter


@lower.register
def _(layer: Resize, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    blends_quantized = layer.method != "nearest" and x.info.quantization
    if blends_quantized or not varies(*x.shape[1:3], *layer.size):
        return None
    if repeats := _repeats(layer, x.shape[1:3]):
        (batch, height, width, channels), (down, across) = x.shape, repeats
        cells = graph.reshaped(x, (batch, height, 1, width, 1, channels))
        cells = graph.broadcast(cells, (batch, height, down, width, across, channels))
        return graph.reshaped(cells, (batch, *layer.size, channels))
    y = x if layer.method == "nearest" else graph.cast(x, c.register_dtype(x.info.dtype))
    for axis in (2, 1):
        position = _positions(layer, graph, axis - 1, x.shape[axis])
        last = graph.size(x.shape[axis] - 1, np.float32)

        def inside(cells: Tensor, last: Tensor = last) -> Tensor:
            return graph.math("min", graph.math("max", cells, 0), last)

        if layer.method == "nearest":
            cells = inside(_rounded(graph, position, layer.rounding))
            y = graph.gather(y, graph.cast(cells, np.int32), axis)
            continue
        low, high = (inside(graph.math(whole, position)) for whole in ("floor", "ceil"))
        share = graph.along(graph.cast(graph.math("sub", position, low), y.info.dtype), axis, y)
        before, after = (graph.gather(y, graph.cast(end, np.int32), axis) for end in (low, high))
        before = graph.math("mul", before, graph.math("sub", 1, share))
        y = graph.math("add", before, graph.math("mul", after, share))
    return graph.cast(y, x.info.dtype, x.info.quantization)


def _repeats(layer: Resize, image: Shape) -> list[int] | None:
    """Returns how often each row and each column is repeated, if the layer does no more."""
    rule = layer.coordinates, layer.rounding.partition("_")[0]
    is_plain = rule in (("asymmetric", "floor"), ("half_pixel", "round"))
    counts = [int(scale or 0) for scale in layer.scales or ()]
    sizes = [count * length for count, length in zip(counts, image, strict=False)]
    is_whole = counts == list(layer.scales or ()) and same_shape(sizes, layer.size)
    return counts if layer.method == "nearest" and is_plain and is_whole else None


def _positions(layer: Resize, graph: Rewriter, axis: int, length: int) -> Tensor:
    """Returns the source position of each cell, with the same roundings as the reference."""
    source, target = (graph.size(span, np.float32) for span in layer.spans(axis, length))
    cells = graph.arange(layer.size[axis], np.float32)
    if layer.coordinates.startswith("half_pixel"):
        cells = graph.math("add", cells, 0.5)
    if layer.scales is None:
        position = graph.math("mul", cells, graph.math("div", source, target))
    elif layer.coordinates == "align_corners":
        position = graph.math("div", graph.math("mul", cells, source), target)
    else:
        position = graph.math("div", cells, layer.scales[axis] or graph.math("div", target, source))
    return graph.math("sub", position, 0.5) if layer.coordinates == "half_pixel" else position


def _rounded(graph: Rewriter, position: Tensor, rounding: str) -> Tensor:
    if rounding in ("floor", "ceil"):
        return graph.math(rounding, position)
    low = graph.math("floor", position)
    test = "greater" if rounding == "round_prefer_floor" else "greater_equal"
    is_up = graph.math(test, graph.math("sub", position, low), 0.5)
    return graph.math("add", low, graph.cast(is_up, np.float32))


@emit.register
def _(layer: Resize, site: Site) -> str:
    (x,) = site.node.infos
    image, *place, channel = unravel(site.index, site.node.output.shape)
    wide = {"u": np.float32, "i": np.int64}.get(x.dtype.kind, c.register_dtype(x.dtype))
    one = 1 << FRACTION_BITS if x.dtype.kind == "i" else 1

    def source(axis: int, end: str) -> Index:
        cells = getattr(layer.taps(axis, x), end)
        return site.looked_up(f"{end}_{'yx'[axis]}", cells, place[axis], x.shape[1 + axis])

    def sources(axis: int) -> list[tuple[Index, str]]:
        weights = layer.taps(axis, x).weight.reshape((-1,) + (1,) * (2 - axis))
        weight = site.parameter(f"weight_{'yx'[axis]}", weights, wide)
        rest = site.let(wide, f"{c.literal(one, wide)} - {weight}")
        return [(source(axis, "low"), rest), (source(axis, "high"), weight)]

    def pixel(row: Index, column: Index) -> str:
        return site.read(0, ravel([image, row, column, channel], x.shape))

    if layer.method == "nearest":
        return pixel(source(0, "low"), source(1, "low"))
    rows, columns = sources(0), sources(1)
    blend = " + ".join(
        f"{c.convert(pixel(row, column), wide, site.width)} * {down} * {across}"
        for column, across in columns
        for row, down in rows
    )
    if not x.quantization:
        return blend
    site.block.allows_contraction = False
    if x.dtype.kind == "u":
        return c.convert(f"{blend} + 0.5f", np.int32, site.width)
    return f"narrowing_shift{site.n}({blend}, {2 * FRACTION_BITS})"
