"""Lists the schedules that a GEMM may have on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from gpuacc.backends.opencl.compiler.families.gemm.gpu import (
    CHUNK,
    BlockReadingTiles,
    GpuTiles,
    MatrixTiles,
    StagedTiles,
    SubGroupTiles,
    ViewingTiles,
    WaveTiles,
)
from gpuacc.backends.opencl.compiler.families.gemm.int8 import offered_dots
from gpuacc.backends.opencl.compiler.families.gemm.matrix_units import (
    BLOCK,
    MATRIX_UNITS,
    has_matrix_units,
    offered_unit,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.texels import LARGEST_IMAGE
from gpuacc.backends.opencl.compiler.target import ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import Architecture, architecture_of, quirks_of
from gpuacc.graph.sizes import divides, varies

_TILES = ((8, 2), (8, 1), (4, 2), (4, 1), (2, 2), (2, 1), (1, 1))
_WAVE_TILES = ((4, 4), (2, 8), (2, 4), (1, 8), (4, 2), (1, 4), (2, 2), (1, 2))
_SHORT_BLOCKS = "cl_intel_subgroups_short"
_STAGING_GROUPS = ((8, 8), (8, 16), (16, 8), (16, 16))


def arithmetics(p: Gemm, is_fixed: bool, profile: DeviceProfile) -> list[GpuTiles]:
    """Returns the smallest tile of each way to read and multiply, from the default to the plain."""
    dots = [""]
    if p.operands == "bytes" and not varies(p.k_per_tap):
        fast, plain = offered_dots(profile), ["parts"] * divides(4, p.k_per_tap) or [""]
        is_emulated = architecture_of(profile).dots == "none"
        dots = plain * is_emulated + fast + plain
    # No panel is wider than 128 columns.
    sides = (p.taps * round_up(p.k_per_tap, 4), p.groups * round_up(p.n, 128) // 4)
    prefers_images = quirks_of(profile).prefers_images and profile.images
    may_use_image = prefers_images and is_fixed and max(sides) <= LARGEST_IMAGE
    # Matrix units make exact products of float16, so such a GPU's other schedules must too.
    halves = p.operands == "halves" and not has_matrix_units(profile)
    return [
        GpuTiles(1, 1, (1, 1, 1), 0, dot, halves, in_image)
        for dot, in_image in product(dots, (True, False))
        # An image holds float32, float16 or packed words.
        if not in_image or (may_use_image and (dot or p.operands in ("floats", "halves")))
    ]


def multiplying_as(way: GpuTiles, s: GpuTiles) -> GpuTiles:
    return replace(s, dot=way.dot, halves=way.halves, in_image=way.in_image, unroll=1)


def shapes(p: Gemm, is_fixed: bool, way: GpuTiles, profile: DeviceProfile) -> Iterator[GpuTiles]:
    for s in _in_registers(p, way, architecture_of(profile) if is_fixed else Architecture()):
        yield s
        if p.view:
            yield ViewingTiles(**vars(s), view=p.view, has_taps=p.taps > 1)
    if is_fixed and p.sum_bytes == 4 and not way.in_image:
        yield from _sharing(p, way, profile)
        yield from _in_waves(p, way, profile)


def _in_registers(p: Gemm, way: GpuTiles, gpu: Architecture) -> Iterator[GpuTiles]:
    sizes = [size for size in (64, 128, 256, 512, 16, 1) if size <= gpu.largest_group]
    steps = ceil_div(way.words(p), 4)
    for size, across, splits in product(sizes, (1, 2, 4, 8, 16), (1, 2, 4, 8, 16, 32, 64)):
        if across * splits > size or splits > min(steps, max(size // 4, 16)):
            continue
        group = (across, size // (across * splits), splits)
        stride = splits * way.loop_step(p)
        unrolls = [n for n in gpu.unrolls if n == 1 or way.words(p) % (n * stride) == 0]
        for (rows, vectors), unroll in product(_TILES, unrolls):
            shares = (splits > 1) * size * rows * vectors * 4 * p.sum_bytes
            yield GpuTiles(rows, vectors, group, shares, way.dot, way.halves, way.in_image, unroll)


def _sharing(p: Gemm, way: GpuTiles, profile: DeviceProfile) -> Iterator[GpuTiles]:
    """Yields the schedules in which neighbours share what they load."""
    arithmetic = (way.dot, way.halves)
    if "cl_intel_subgroups" in profile.extensions and way.words(p) >= CHUNK:
        # A block holds 32-bit or 16-bit words.
        has_words = way.dot or p.operands in ("floats", "halves")
        has_blocks = has_words and profile.float16 and _SHORT_BLOCKS in profile.extensions
        kinds = (SubGroupTiles, BlockReadingTiles) if has_blocks else (SubGroupTiles,)
        for kind, (rows, vectors), down in product(kinds, _TILES[:5], (4, 8)):
            yield kind(rows, vectors, (CHUNK, down, 1), 0, *arithmetic)
    if not (profile.dedicated_local_memory or architecture_of(profile).local_memory):
        return

    def staged_bytes(rows: int, vectors: int, across: int, down: int) -> int:
        return 4 * CHUNK * (rows * down + 4 * vectors * across + 5)

    for (rows, vectors), group in product(_TILES[:4], _STAGING_GROUPS):
        needed = staged_bytes(rows, vectors, *group)
        yield StagedTiles(rows, vectors, (*group, 1), needed, *arithmetic)
    if quirks_of(profile).inline_ptx and (p.operands == "halves" or way.dot == "nvidia"):
        for rows, group in product((2, 4, 8), _STAGING_GROUPS):
            s = MatrixTiles(rows, 2, (*group, 1), staged_bytes(rows, 2, *group), way.dot)
            if p.k_per_tap % (4 * s.together) == 0:
                yield s


def _in_waves(p: Gemm, way: GpuTiles, profile: DeviceProfile) -> Iterator[GpuTiles]:
    """Yields the schedules of Intel's and AMD's matrix units. A sum may end with half a block."""
    if not (unit := offered_unit(profile)):
        return
    if not (p.operands == "halves" or way.dot in ("khronos", "amd")):
        return
    lanes = MATRIX_UNITS[unit].lanes
    for (rows, vectors), size in product(_WAVE_TILES, (64, 128)):
        s = WaveTiles(rows, vectors, (lanes, size // lanes, 1), dot=way.dot, unit=unit)
        if p.k_per_tap % (s.together * (BLOCK // 2 if p.taps == 1 else BLOCK)) == 0:
            yield s
