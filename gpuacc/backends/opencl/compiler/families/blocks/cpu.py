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
_FLOAT_ROWS = {16: (6, 4), 32: (8, 6)}
"""By the count of vector registers, the heights of a tile that multiplies floats."""
_CHUNK_LEVEL_BYTES = 2**14
"""A chunk's levels stay in the first cache, beside the input that passes through it."""
_CHUNK_FLOAT_BYTES = 2**15
"""Floats are multiplied slowly enough to come from the second cache."""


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


def widens(dot: str) -> bool:
    return bool(dot) and BLOCK_DOTS[dot].widens


def schedules(p: BlockProduct, dot: str, target: Target) -> list[BlockTiles]:
    width, shuffles = target.vector_width, bool(p.format.lookup) and dot not in ("", "parts")
    s = BlockTiles(1, 3 if width == 16 else 2, width, (1, 1), dot, shuffles=shuffles)
    if p.is_cpu_gemv:
        panels, cores = ceil_div(p.n, s.panel), target.profile.compute_units
        blocks = (ceil_div(panels, cores * share) for share in (2, 1, 4))
        return [replace(s, block=n, splits=1, stages=True) for n in blocks]
    weights = _CHUNK_LEVEL_BYTES // (1 + widens(dot)) if dot else _CHUNK_FLOAT_BYTES // 4
    slices = min(weights // (s.panel * p.slice), p.slices)
    heights = (min(n, typical(p.m)) for n in _heights(dot, vector_registers(target)))
    return [replace(s, rows=n, block=_BLOCK_ROWS // n, unpacked=slices) for n in heights]


def _heights(dot: str, registers: int) -> tuple[int, int]:
    if not dot:
        return _FLOAT_ROWS[registers]
    tallest = BLOCK_DOTS[dot].tallest
    # 16-bit sums come on top of the integer and the real ones, and would push those out.
    if BLOCK_DOTS[dot].widen and registers == 16:
        return tallest // 2, tallest
    return tallest, tallest * 3 // 4
