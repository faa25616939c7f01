"""Schedules of matrix products and convolutions, and the cost models that rank them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from gpuacc.backends.opencl.target import Target, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.graph import Shape
from gpuacc.graph.sizes import derived, typical, varies


@dataclass(frozen=True)
class Product:
    """`groups` products of [rows, taps * depth] and [taps * depth, columns]."""

    rows: int
    columns: int
    depth: int
    taps: int
    groups: int
    sum_bytes: int
    has_8_bit_codes: bool = False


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
    pairs: bool = False
    """Whether gathered codes are multiplied two at a time, as 16-bit values."""
    work_group = (1, 1, 1)
    local_bytes = 0

    @property
    def panel(self) -> int:
        """The columns that lie together in the packed weights."""
        return self.vectors * self.width

    def items(self, p: Product) -> Shape:
        down, across = self.block
        return (
            ceil_div(p.rows, self.rows * down),
            ceil_div(p.columns, self.panel * across),
            p.groups,
        )


@dataclass(frozen=True)
class GpuTiles:
    """A work-item computes one tile of `rows` by `vectors` registers."""

    rows: int
    vectors: int
    work_group: tuple[int, int, int]
    """Work-items across the columns, down the rows, and along the sum."""
    local_bytes: int
    width = 4
    pairs = False

    @property
    def panel(self) -> int:
        return self.work_group[0] * self.vectors * self.width

    def items(self, p: Product) -> Shape:
        across, _, splits = self.work_group
        return (
            ceil_div(p.columns, self.panel) * across,
            ceil_div(p.rows, self.rows),
            p.groups * splits,
        )


def choose_tiles(p: Product, target: Target) -> CpuTiles | GpuTiles:
    target.require_steps(p.taps * p.depth)
    if target.for_cpu:
        return target.choose(p, _cpu_candidates(replace(p, rows=typical(p.rows)), p, target))
    usual = replace(p, rows=typical(p.rows))
    return target.choose(p, _gpu_candidates(usual, target.profile, target.busy_items))


_CPU_CACHE_BYTES = 256 * 1024
"""What may be counted on to stay in one core's own cache."""


_LONGEST_PATCH = 8192
"""Gathered windows lie on a CPU thread's stack."""


def _cpu_candidates(p: Product, actual: Product, target: Target) -> list[CpuTiles]:
    may_gather = p.taps * p.depth <= _LONGEST_PATCH and not varies(p.taps, p.depth)
    pairs = may_gather and p.has_8_bit_codes
    # With few channels, finding each tap's pixels would cost more than its products.
    gathers = pairs or (may_gather and p.taps > 1 and p.depth < 8)
    candidates = []
    for rows, vectors, width in _cpu_tiles(p, target.vector_width, gathers, pairs):
        down, across = _cpu_block(actual, rows, vectors * width, gathers, target)
        block = derived(down, actual.rows), derived(across, actual.rows, p.columns)
        candidates.append(CpuTiles(rows, vectors, width, block, gathers, pairs))
    return candidates


@lru_cache(1024)
def _cpu_tiles(p: Product, native: int, gathers: bool, pairs: bool) -> list[tuple[int, int, int]]:
    """The best (rows, vectors, width), by a count of cycles."""
    # A product of pairs needs a register of its own before it is added.
    registers = (16 if native == 8 else 32) * 4 // p.sum_bytes - pairs
    # Each row of a window in the image needs a pointer, and those share 16 general registers.
    most_rows = min(12 if p.taps == 1 or gathers else 8, p.rows)

    def cycles(tile: tuple[int, int, int]) -> float:
        rows, vectors, width = tile
        tiles = ceil_div(p.rows, rows) * ceil_div(p.columns, vectors * width)
        # Two multiply-adds or two loads a cycle, and four cycles before a sum can be added to.
        step = max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.15 * (rows + 2 * vectors)
        tail = p.rows * (p.columns % width) * 2
        return tiles * (p.taps * p.depth * step + 2 * rows * vectors) + tail

    tiles = [
        (rows, vectors, width)
        for rows, vectors, width in product(range(1, most_rows + 1), range(1, 9), {native, 8, 4})
        if width <= native and (rows + 1) * vectors < registers
    ]
    return sorted(tiles, key=cycles)[:8]


def _cpu_block(p: Product, rows: int, panel: int, gathers: bool, target: Target) -> tuple[int, int]:
    """Keeps in cache whichever is read again: all the weights, or else one panel of them."""
    tiles, panels = ceil_div(p.rows, rows), ceil_div(p.columns, panel)
    length = p.taps * p.depth
    if length * panel * panels * p.sum_bytes <= _CPU_CACHE_BYTES and tiles >= target.busy_items:
        return max(min(tiles // target.busy_items, 4), 1), panels
    if gathers:  # Each work-item gathers anew, so it takes as many panels as it can.
        return 1, ceil_div(panels, ceil_div(target.busy_items, tiles * p.groups))
    return ceil_div(tiles, ceil_div(target.busy_items, panels * p.groups)), 1


_GPU_TILES = ((8, 2), (8, 1), (4, 2), (4, 1), (2, 2), (2, 1), (1, 1))
_MOST_INTEGRATED_ROWS = 4
"""Taller tiles spill registers on integrated GPUs, so there only the tuner may pick them."""


@lru_cache(1024)
def _gpu_candidates(p: Product, profile: DeviceProfile, busy_items: int) -> list[GpuTiles]:
    steps = p.taps * ceil_div(p.depth, 4)

    def time(s: GpuTiles) -> float:
        across, down, splits = s.work_group
        items = math.prod(map(round_up, s.items(p), s.work_group))
        # A vector load costs about eight multiply-adds, and less the more neighbours share it.
        loads = s.rows * (1 + 2 / across) + 4 * s.vectors * (1 + 2 / down)
        per_item = ceil_div(steps, splits) * (16 * s.rows * s.vectors + 8 * loads)
        per_item += 40 * s.rows * s.vectors * splits + 100
        idle_lanes = max(64 / math.prod(s.work_group), 1)
        return per_item * max(items * idle_lanes, busy_items)

    groups = [
        (across, size // (across * splits), splits)
        for size, across, splits in product((64, 16, 1), (1, 2, 4, 8, 16), (1, 2, 4, 8, 16))
        if across * splits <= size and splits <= ceil_div(p.depth, 4)
    ]
    candidates = [
        GpuTiles(
            rows,
            vectors,
            group,
            (group[2] > 1) * math.prod(group) * rows * vectors * 4 * p.sum_bytes,
        )
        for (rows, vectors), group in product(_GPU_TILES, groups)
    ]
    ranked = sorted((s for s in candidates if profile.fits(s.work_group, s.local_bytes)), key=time)
    is_roomy = not profile.shares_host_memory
    first = [s for s in ranked if is_roomy or s.rows <= _MOST_INTEGRATED_ROWS][:1]
    # The model is rough, so the tuner gets the best of each tile before the runners-up.
    best_of_each = {(s.rows, s.vectors): s for s in reversed(ranked)}.values()
    return list(dict.fromkeys([*first, *sorted(best_of_each, key=time), *ranked]))[:12]
