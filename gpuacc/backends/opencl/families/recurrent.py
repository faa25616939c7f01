"""The pieces of recurrent cells, as expressions. `passes/recurrent.py` puts them together."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.families.elementwise import clamped
from gpuacc.layers.cell_parts import FixedPoint, Pick, Squash
from gpuacc.quant.gates import squash_table


@emit.register
def _(layer: Pick, site: Site) -> str:
    shape = site.node.inputs[0].shape
    length, inner = shape[layer.axis], math.prod(shape[layer.axis + 1 :])
    argument = site.block.arguments.scalar(site.node, np.array(layer.index, np.int32), "op_pick")
    row, column = divmod(site.index, inner)
    return site.read(0, (row * length + site.coordinate(argument, length)) * inner + column)


@emit.register
def _(layer: FixedPoint, site: Site) -> str:
    return clamped(site, f"{layer.function}{site.n}({', '.join(site.operands())})", layer.clamp)


@emit.register
def _(layer: Squash, site: Site) -> str:
    arguments, values = site.block.arguments, squash_table(layer.function, layer.integer_bits)
    table = arguments.buffer(arguments.table(layer, values, f"op_{layer.function}"))
    places = site.let(np.int32, f"({site.operands()[0]} + 32768) & 65535")
    entries = (f"{table}[{c.lane(places, lane, site.width)}]" for lane in range(site.width))
    return f"(int{site.n})({', '.join(entries)})"
