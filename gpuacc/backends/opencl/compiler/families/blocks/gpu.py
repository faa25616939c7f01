"""Lists the schedules that a GEMM over packed weights may have on a GPU, and ranks them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product

from gpuacc.backends.opencl.compiler.families.blocks.gpu_costs import cost, cycles, is_roomy
from gpuacc.backends.opencl.compiler.families.blocks.problem import (
    GPU_PANEL,
    BlockProduct,
    BlockTiles,
)
from gpuacc.backends.opencl.compiler.families.gemm.int8 import offered_dots
from gpuacc.backends.opencl.compiler.target import Estimator, Target
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph.sizes import same, typical

_MOST_RANKED = 10
_VECTOR_BYTES = 16


def dots(p: BlockProduct, target: Target) -> list[str]:
    """Returns the instructions for which it pays to quantize the input, the best first."""
    gpu = target.architecture
    # Looking up four levels at once takes the registers that a tile of several rows needs.
    is_cramped = p.format.lookup and gpu.item_registers <= 64 and not same(p.m, 1)
    return [] if gpu.dots == "none" or is_cramped else offered_dots(target.profile)


def schedules(p: BlockProduct, dot: str, has_matrix: bool, target: Target) -> list[BlockTiles]:
    """Returns the schedules that are worth trying, the best guess first."""
    return _ranked(_as_planned(p), dot, has_matrix, target.profile)


def every_schedule(
    p: BlockProduct, dot: str, has_matrix: bool, target: Target
) -> Iterator[BlockTiles]:
    return _listed(_as_planned(p), dot, has_matrix, target.profile)


def estimator_of(p: BlockProduct) -> Estimator:
    return partial(cost, _as_planned(p))


def _as_planned(p: BlockProduct) -> BlockProduct:
    """Returns the problem at its typical size. It has one row only if it never has more."""
    return replace(p, m=1 if same(p.m, 1) else max(typical(p.m), 2))


def _listed(
    p: BlockProduct, dot: str, has_matrix: bool, profile: DeviceProfile
) -> Iterator[BlockTiles]:
    plain = BlockTiles(1, 1, 4, (1, 1), dot, halves=p.halves)
    # Without an instruction, a quantized input is only a fallback.
    is_fallback = dot == "parts"
    if p.m == 1:
        yield from () if is_fallback else _gemvs(p, plain)
        yield from (replace(plain, work_group=(size, 1)) for size in (32, 1))
        return
    gpu = architecture_of(profile)
    plain = replace(plain, whole_steps=gpu.loads_ahead)
    yield from _in_registers(p, plain)
    if (profile.dedicated_local_memory or gpu.local_memory) and not is_fallback:
        yield from _staged(p, plain, has_matrix)


@lru_cache(1024)
def _ranked(
    p: BlockProduct, dot: str, has_matrix: bool, profile: DeviceProfile
) -> list[BlockTiles]:
    listed = _listed(p, dot, has_matrix, profile)
    valid = (s for s in listed if profile.fits(s.work_group, s.local_bytes))
    ranked = sorted(valid, key=partial(cycles, p, profile))
    ranked.sort(key=lambda s: not is_roomy(p, profile, s))
    # The model is rough, so the tuner gets each way of working before the rest.
    ways: dict[object, BlockTiles] = {}
    for s in ranked:
        ways.setdefault((s.rows, s.stages, s.fast_paths), s)
    best = list(dict.fromkeys([*ways.values(), *ranked]))[: max(_MOST_RANKED, len(ways))]
    # For when fast paths fail, down to the least that any driver can build.
    return [*best, *(s for s in ranked if s.work_group == (1, 1) and s.rows <= 2)]


def _gemvs(p: BlockProduct, plain: BlockTiles) -> Iterator[BlockTiles]:
    # Floats, their quantized slices, and the work-items' shares of a normalization.
    staged_bytes = 4 * p.k + 4 * p.slices * p.line * p.roundings
    for stages, block, splits in product((True, False), (1, 2, 4, 8, 16), (2, 4, 8, 16, 32, 64)):
        if 32 <= (size := block * GPU_PANEL // 4 * splits) <= 256:
            needed = _VECTOR_BYTES * size + stages * (staged_bytes + 8 * size)
            shape = replace(plain, work_group=(size, 1), block=block, splits=splits)
            yield replace(shape, stages=stages, local_bytes=needed)


def _heights(p: BlockProduct) -> list[int]:
    """Returns the rows of tiles. They divide a band, and none is twice as tall as needed."""
    return [rows for rows in (8, 4, 2, 1) if rows < 2 * p.m]


def _in_registers(p: BlockProduct, plain: BlockTiles) -> Iterator[BlockTiles]:
    for rows in _heights(p):
        for group in ((16, 4), (8, 16), (8, 4), (1, 1)):
            yield replace(plain, rows=rows, work_group=group)
        for splits in (2, 4, 8):
            needed = 8 * 4 * splits * rows * _VECTOR_BYTES
            yield replace(plain, rows=rows, work_group=(8, 4, splits), local_bytes=needed)


def _staged(p: BlockProduct, plain: BlockTiles, has_matrix: bool) -> Iterator[BlockTiles]:
    tiles = [
        replace(plain, rows=rows, work_group=group)
        for rows, group in product(_heights(p)[:2], ((16, 4), (32, 2), (32, 4), (16, 8)))
    ]
    if has_matrix:
        tiles += [
            replace(plain, rows=rows, vectors=2, work_group=group, matrix=True)
            for rows, group in product((2, 4, 8), ((8, 8), (16, 8), (8, 16)))
        ]
    chunk = next(n for n in (4, 3, 2, 1) if p.slices % n == 0)
    for s in tiles:
        lines, rest = divmod(s.rows * s.work_group[1], p.band)
        is_halved = (p.halves or s.matrix) and not p.roundings
        needed = chunk * lines * p.line * (2 if is_halved else 4)
        if not rest:
            yield replace(s, chunk=chunk, local_bytes=needed)
