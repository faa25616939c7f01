"""The instructions and the schedules that a GEMM over packed weights may have on a CPU."""

from __future__ import annotations

from dataclasses import replace

from gpuacc.backends.opencl.compiler.families.blocks.problem import BlockProduct, BlockTiles
from gpuacc.backends.opencl.compiler.families.gemm.instructions import (
    BLOCK_DOTS,
    offered,
    vector_registers,
)
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph.sizes import typical

_BLOCK_ROWS = 128
_TALLEST = 8
"""The rows of a tile whose float sums fit 32 registers."""


def dots(p: BlockProduct, target: Target) -> list[str]:
    """Returns the instructions for which it pays to quantize the input, the best first."""
    rows = {name: BLOCK_DOTS[name] for name in offered(BLOCK_DOTS, target)}
    serving = (name for name, row in rows.items() if p.format.level_bits in row.level_bits)
    return [name for name in serving if rows[name].rows == 1 or not p.is_cpu_gemv]


def roundings(p: BlockProduct, dot: str, target: Target) -> int:
    """Returns how often the input is quantized, where `dot` is the best instruction that works."""
    if p.format.lookup and not target.allows("byte_shuffles"):
        return 0
    return 2 if p.is_cpu_gemv and BLOCK_DOTS[dot].refines_gemv else 1


def schedules(p: BlockProduct, dot: str, target: Target) -> list[BlockTiles]:
    width, shuffles = target.vector_width, bool(p.format.lookup) and dot not in ("", "parts")
    s = BlockTiles(1, 3 if width == 16 else 2, width, (1, 1), dot, shuffles=shuffles)
    if p.is_cpu_gemv:
        panels, cores = ceil_div(p.n, s.panel), target.profile.compute_units
        blocks = (ceil_div(panels, cores * share) for share in (2, 1, 4))
        return [replace(s, block=n, splits=1, stages=True) for n in blocks]
    tallest = BLOCK_DOTS[dot].tallest if dot else _TALLEST
    # With 16-bit sums, sharing the levels among more rows repays keeping the real sums in memory.
    if not (dot and BLOCK_DOTS[dot].widen):
        tallest = tallest * vector_registers(target) // 32
    heights = (min(n, typical(p.m)) for n in (tallest, tallest * 3 // 4))
    return [replace(s, rows=n, block=_BLOCK_ROWS // n) for n in heights]
