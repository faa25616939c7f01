"""Schedules of tiled GEMMs on a CPU, and the count of cycles that ranks them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import product

from gpuacc.backends.opencl.compiler.families.gemm.instructions import (
    BYTE_DOTS,
    offered,
    vector_registers,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.target import MOST_STACK_BYTES, Target, ceil_div, round_up
from gpuacc.graph import Shape
from gpuacc.graph.sizes import map_sizes, maximum, minimum, typical, varies

_CACHE_BYTES = 256 * 1024
"""So many bytes may be counted on to stay in one core's own cache."""
_FEW_TILES = 16
_MOST_ROWS = 12
_LONGEST_RUN = 14
_PADDING_BYTES = 128
LONGEST_ON_STACK = 8192
"""The most terms of a gathered window or a staged row, which lie on a CPU thread's stack."""


@dataclass(frozen=True)
class CpuTiles:
    """A work-item computes a block of tiles, each `rows` by `vectors` registers."""

    rows: int
    vectors: int
    width: int
    block: tuple[int, int]
    """Tiles down, and tiles across."""
    gathers: bool = False
    """Whether a tile's windows are first copied together, instead of read from the image."""
    together: int = 1
    """The gathered 8-bit values that one lane multiplies and adds at once."""
    fetches_ahead: bool = False
    """Whether the next panel's weights are fetched while this one's are used."""
    in_runs: bool = False
    """Whether a tile lies along an output row, so that its windows are gathered all in one."""
    dot: str = ""
    """The row of `BYTE_DOTS` that multiplies those 8-bit values."""
    kind = "cpu"
    work_group = (1, 1, 1)
    local_bytes = 0
    in_image = False
    items_per_row = 1
    sub_groups = False

    @property
    def template(self) -> str:
        return "cpu_runs" if self.in_runs else "cpu_gathered" if self.gathers else "cpu"

    @property
    def fast_paths(self) -> frozenset[str]:
        return cpu_paths(self.dot)

    @property
    def panel(self) -> int:
        """The columns that lie together in the packed weights."""
        return self.vectors * self.width

    def items(self, p: Gemm) -> Shape:
        down, across = self.block
        return ceil_div(p.m, self.rows * down), ceil_div(p.n, self.panel * across), p.groups


def cpu_paths(dot: str) -> frozenset[str]:
    return frozenset([dot] if dot else [])


def gathered_bytes(p: Gemm, dot: str, rows: int) -> int:
    """Returns the stack that so many gathered windows take at most, apart or in a run."""
    value_bytes = BYTE_DOTS[dot].dtype.itemsize if dot else p.sum_bytes
    return rows * (p.k * value_bytes + _PADDING_BYTES)


def cpu_schedules(
    actual: Gemm, target: Target, breadth: int | None = None, is_narrow: bool = False
) -> list[CpuTiles]:
    """`breadth` is the length of the output's rows, if their windows may be gathered in runs.

    An input that `is_narrow` has to be widened, which is best done once, as it is gathered.
    """
    p = map_sizes(actual, typical)
    may_gather = p.k <= LONGEST_ON_STACK and not varies(actual.k)
    dots = [*(offered(BYTE_DOTS, target) if may_gather and p.operands == "bytes" else ()), ""]
    candidates = []
    for dot in dots:
        together = BYTE_DOTS[dot].together if dot else 1
        # With few channels, finding each tap's pixels would cost more than its products.
        gathers = bool(dot) or (may_gather and p.taps > 1 and p.k_per_tap < 8)
        gathers |= may_gather and is_narrow and p.m > 1
        options = target.vector_width, vector_registers(target), gathers, dot
        usual = p.packed_as(target)
        panel = usual and _tiles(usual, *options)[0][1:]
        shapes = _tiles(p, *options, panel)
        if breadth is not None and gathers:
            line = replace(p, m=typical(breadth))
            for rows, vectors, width in _tiles(line, *options, panel, _LONGEST_RUN)[:3]:
                block = _block(in_runs(actual, breadth, rows), rows, vectors * width, True, target)
                tiles = CpuTiles(rows, vectors, width, block, True, together, dot=dot)
                candidates.append(replace(tiles, in_runs=True))
        for rows, vectors, width in shapes if dot == dots[0] else shapes[:1]:
            down, across = _block(actual, rows, vectors * width, gathers, target)
            tiles = CpuTiles(rows, vectors, width, (down, across), gathers, together, dot=dot)
            candidates.append(replace(tiles, fetches_ahead=_gains_by_fetching(actual, tiles)))
    return candidates


def in_runs(p: Gemm, breadth: int, rows: int) -> Gemm:
    """Returns the problem with each output row filled up to whole runs."""
    return replace(p, m=p.m // breadth * round_up(breadth, rows))


def tile_rows(count: int, vectors: int, target: Target, dot: str = "") -> int:
    """Returns the height of the tile of 32-bit sums that covers `count` rows in fewest cycles."""
    heights = [
        rows
        for rows in range(1, min(_MOST_ROWS, count) + 1)
        if _fits(rows, vectors, vector_registers(target), dot)
    ]

    def cycles(rows: int) -> float:
        return ceil_div(count, rows) * _step_cycles(_computed_rows(rows, dot), vectors)

    return min(heights, key=cycles)


def _computed_rows(rows: int, dot: str) -> int:
    """An instruction for two rows computes an odd tile's last row twice."""
    return round_up(rows, BYTE_DOTS[dot].rows) if dot else rows


def _fits(rows: int, vectors: int, registers: int, dot: str) -> bool:
    """Whether the registers hold a tile's sums, a row of weights and one word of the input."""
    spare = BYTE_DOTS[dot].spare_registers if dot else 0
    return (_computed_rows(rows, dot) + 1) * vectors < registers - spare


@cache
def _step_cycles(rows: int, vectors: int) -> float:
    """A core does two multiply-adds or two loads a cycle, and a sum is ready after four."""
    return max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.15 * (rows + 2 * vectors)


@lru_cache(1024)
def _tiles(
    p: Gemm,
    native: int,
    registers: int,
    gathers: bool,
    dot: str,
    panel: tuple[int, int] | None = None,
    tallest: int = _MOST_ROWS,
) -> list[tuple[int, int, int]]:
    """Returns the best tiles, as (rows, vectors, width). `panel` fixes the last two."""
    # Each row of a window in the image needs a pointer, and those share 16 general registers.
    most_rows = min(tallest if p.taps == 1 or gathers else 8, p.m)
    if gathers:
        most_rows = min(most_rows, MOST_STACK_BYTES // gathered_bytes(p, dot, 1))

    def cycles(tile: tuple[int, int, int]) -> float:
        rows, vectors, width = tile
        tiles = math.ceil(p.m / rows) * math.ceil(p.n / (vectors * width))
        tail = p.m * (p.n % width) * 2
        step = _step_cycles(_computed_rows(rows, dot), vectors)
        return tiles * (p.k * step + 2 * rows * vectors) + tail

    tiles = [
        (rows, vectors, width)
        for rows, vectors, width in product(range(1, most_rows + 1), range(1, 9), {native, 8, 4})
        if width <= native
        and _fits(rows, vectors, registers * 4 // p.sum_bytes, dot)
        and panel in (None, (vectors, width))
    ]
    return sorted(tiles, key=cycles)[:8]


def _gains_by_fetching(p: Gemm, s: CpuTiles) -> bool:
    """Few tiles do not hide the wait for a panel, and the cache has room for two small ones."""
    if s.gathers or varies(p.m, p.k, p.n) or s.block[1] > 1:
        return False
    is_small = p.k * s.panel * p.sum_bytes <= _CACHE_BYTES
    return is_small and p.n > s.panel and s.vectors <= p.m // s.rows <= _FEW_TILES


def _block(p: Gemm, rows: int, panel: int, gathers: bool, target: Target) -> tuple[int, int]:
    """Keeps in cache whichever is read again: all the weights, or else one panel of them."""
    tiles, panels = ceil_div(p.m, rows), ceil_div(p.n, panel)
    weights = p.k * panel * panels * (1 if p.operands == "bytes" else p.sum_bytes)
    if typical(weights) <= _CACHE_BYTES and typical(tiles) >= target.busy_items:
        return maximum(minimum(tiles // target.busy_items, 4), 1), panels
    if gathers:  # Each work-item gathers anew, so it takes as many panels as it can.
        cached = max(_CACHE_BYTES * typical(panels) // typical(weights), 1)
        return 1, minimum(ceil_div(panels, ceil_div(target.busy_items, tiles * p.groups)), cached)
    return ceil_div(tiles, ceil_div(target.busy_items, panels * p.groups)), 1
