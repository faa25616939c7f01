"""Resizing, as an injective op that reads through tables of source rows and columns.

Where sizes are symbolic, small kernels fill those tables in each run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.backends.opencl.compiler.codegen import Index, Site, c, emit, ravel, unravel
from gpuacc.backends.opencl.compiler.lowering import Primitive, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.builder.rounding import rounded
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import same_shape, varies
from gpuacc.layers import Resize
from gpuacc.layers.resize import FRACTION_BITS
from gpuacc.passes.rewrite import Replacement, Rewriter


@dataclass(frozen=True)
class Resample(Primitive):
    """Takes an image, and then the tables of its rows and those of its columns.

    An axis has one table of the nearest cells, or the three of `layers.resize.Taps`.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, rows, *_, columns = inputs
        return x.with_shape((x.shape[0], rows.size, columns.size, x.shape[3]))


@lower.register
def _(layer: Resize, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    if varies(*x.shape[1:3]) and (repeats := _repeats(layer, x.shape[1:3])):
        (batch, height, width, channels), (down, across) = x.shape, repeats
        cells = graph.reshaped(x, (batch, height, 1, width, 1, channels))
        cells = graph.broadcast(cells, (batch, height, down, width, across, channels))
        return graph.reshaped(cells, (batch, *layer.size, channels))
    tables: list[Tensor] = []
    for axis, length in enumerate(x.shape[1:3]):
        if varies(length, layer.size[axis]):
            taps = _computed_taps(layer, graph, axis, x.info)
        else:
            taps = [*map(Tensor.of, layer.taps(axis, x.info))]
        types = (np.int32,) if layer.method == "nearest" else (np.int32, np.int32, _wide(x.info))
        tables += map(graph.cast, taps, types)
    return graph.add(Resample(), x, *tables)


def _wide(x: TensorInfo) -> DTypeLike:
    """Returns the type in which an image is blended."""
    return {"u": np.float32, "i": np.int64}.get(x.dtype.kind, c.register_dtype(x.dtype))


def _computed_taps(layer: Resize, graph: Rewriter, axis: int, x: TensorInfo) -> list[Tensor]:
    """Returns `Resize.taps` as the results of layers."""
    length = x.shape[1 + axis]

    def inside(cells: Tensor) -> Tensor:
        return graph.math("min", graph.math("max", cells, 0), length - 1)

    if layer.method == "nearest":
        position = _positions(layer, graph, axis, length)
        return [inside(rounded(graph, position, layer.rounding, layer.tie_margin))]
    if x.dtype.kind != "i":
        position = _positions(layer, graph, axis, length)
        low, high = (inside(graph.math(whole, position)) for whole in ("floor", "ceil"))
        return [low, high, graph.math("sub", position, low)]
    one, (first, step) = 1 << FRACTION_BITS, layer.fixed_steps(axis, length)
    position = graph.math("add", graph.math("mul", graph.arange(layer.size[axis]), step), first)
    ends = position, graph.math("add", position, one - 1)
    low, high = (inside(graph.math("floor_div", end, one)) for end in ends)
    return [low, high, graph.math("sub", position, graph.math("mul", low, one))]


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


@emit.register
def _(layer: Resample, site: Site) -> str:
    x, *tables = site.node.infos
    image, *place, channel = unravel(site.index, site.node.output.shape)
    wide, count = _wide(x), len(tables) // 2
    one = 1 << FRACTION_BITS if x.dtype.kind == "i" else 1

    def source(axis: int, end: int) -> Index:
        site.uniform(place[axis])
        cell = site.block.value(site.node.inputs[1 + count * axis + end], place[axis], 1)
        return site.coordinate(cell, x.shape[1 + axis])

    def sources(axis: int) -> list[tuple[Index, str]]:
        weight = site.read(count * (axis + 1), place[axis])
        rest = site.let(wide, f"{c.literal(one, wide)} - {weight}")
        return [(source(axis, 0), rest), (source(axis, 1), weight)]

    def pixel(row: Index, column: Index) -> str:
        return site.read(0, ravel([image, row, column, channel], x.shape))

    if count == 1:
        return pixel(source(0, 0), source(1, 0))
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
