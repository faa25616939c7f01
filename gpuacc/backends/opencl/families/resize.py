"""Resizing, as an injective op that reads through tables of source rows and columns."""

from __future__ import annotations

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.codegen.index import Index, ravel, unravel
from gpuacc.layers import Resize
from gpuacc.layers.resize import FRACTION_BITS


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
