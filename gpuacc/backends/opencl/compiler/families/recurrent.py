"""The pieces of recurrent cells, as injective ops. `passes/recurrent.py` puts them together."""

from __future__ import annotations

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit
from gpuacc.backends.opencl.compiler.codegen.block import LanesDiverge
from gpuacc.backends.opencl.compiler.codegen.index import variable
from gpuacc.backends.opencl.compiler.families.elementwise import clamped
from gpuacc.layers.cell_parts import FixedPoint, Moment, Squash, Standardize
from gpuacc.quant.fixed_point import INT16_RANGE
from gpuacc.quant.gates import GATE_SCALE, LEAST_VARIANCE, NORM_BITS, squash_table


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


@emit.register
def _(layer: Moment, site: Site) -> str:
    """One work-item sums a whole row, since the order of the terms decides quantized values."""
    if site.width > 1:
        raise LanesDiverge
    block, cells = site.block, site.node.inputs[0].shape[1]
    block.allows_contraction = False
    count, (total, squares, i) = block.arguments.size(cells), (block.new_name() for _ in range(3))
    block.lines.append(f"float {total} = 0, {squares} = 0;")
    with block.scope(f"for (int {i} = 0; {i} < {count}; ++{i})"):
        x = site.let(np.float32, f"(float){site.read(0, site.index * cells + variable(i, cells))}")
        block.lines += [f"{total} += {x};", f"{squares} += {x} * {x};"]
    mean = site.let(np.float32, f"true_quotient({total}, {count})")
    if not layer.of_deviation:
        return mean
    variance = site.let(np.float32, f"true_quotient({squares}, {count}) - {mean} * {mean}")
    root = f"true_root({variance} > 0 ? {variance} : {site.constant(LEAST_VARIANCE, np.float32)})"
    return f"{variance} < 0 ? NAN : true_quotient(1, {root})"


@emit.register
def _(layer: Standardize, site: Site) -> str:
    site.block.allows_contraction = False
    x, mean, factor, weights, bias = (f"convert_float{site.n}({v})" for v in site.operands())
    scales = site.parameter("norm_scales", layer.scales, np.float32)
    fine, coarse = (site.constant(v, np.float32) for v in (2**-NORM_BITS, 1 / GATE_SCALE))
    real = f"({x} - {mean}) * {factor} * {weights} * {scales} + {bias} * ({scales} * {fine})"
    steps = site.let(np.float32, f"round(({real}) * {coarse})")
    held = f"fabs({steps}) < 0x1p31f ? {steps} : {site.constant(INT16_RANGE[0], np.float32)}"
    return clamped(site, f"convert_int{site.n}({held})", INT16_RANGE)
