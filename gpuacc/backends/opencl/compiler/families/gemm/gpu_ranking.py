"""The schedules that a GEMM may have on a GPU, ranked by a rough model of their time.

Only NVIDIA's GPUs have checked it. It knows a GPU only by its profile and its `Architecture`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.families.gemm.gpu import (
    CHUNK,
    GpuTiles,
    MatrixTiles,
    StagedTiles,
    SubGroupTiles,
)
from gpuacc.backends.opencl.compiler.families.gemm.int8 import offered_dots
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.target import Target, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import Architecture, architecture_of, quirks_of
from gpuacc.graph.sizes import divides, map_sizes, typical, varies

_TILES = ((8, 2), (8, 1), (4, 2), (4, 1), (2, 2), (2, 1), (1, 1))
_STAGING_GROUPS = ((8, 8), (8, 16), (16, 8), (16, 16))
_LARGEST_IMAGE = 8192
"""The side that OpenCL 1.2 promises."""
_MOST_RANKED = 14


def gpu_schedules(p: Gemm, target: Target) -> list[GpuTiles]:
    planned, is_fixed = _as_planned(p)
    usual = planned.packed_as(target)
    panel = usual and _ranked(usual, is_fixed, target.profile)[0].panel
    return _ranked(planned, is_fixed, target.profile, panel)


def best_cycles(p: Gemm, target: Target) -> float:
    """Returns the estimated time of a GEMM under its default schedule."""
    return gemm_cycles(_as_planned(p)[0], target.profile, gpu_schedules(p, target)[0])


def every_gpu_schedule(p: Gemm, target: Target) -> Iterator[GpuTiles]:
    p, is_fixed = _as_planned(p)
    for way in _arithmetics(p, is_fixed, target.profile):
        yield from _shapes(p, is_fixed, way, target.profile)


def _as_planned(p: Gemm) -> tuple[Gemm, bool]:
    """Returns the problem with typical sizes, and whether the weights' shape is fixed."""
    return map_sizes(p, typical), not varies(p.taps, p.k_per_tap, p.n)


@lru_cache(1024)
def _ranked(
    p: Gemm, is_fixed: bool, profile: DeviceProfile, panel: int | None = None
) -> list[GpuTiles]:
    time = partial(gemm_cycles, p, profile)
    ways = _arithmetics(p, is_fixed, profile)
    shapes = (s for s in _shapes(p, is_fixed, ways[0], profile) if panel in (None, s.panel))
    ranked = sorted((s for s in shapes if profile.fits(s.work_group, s.local_bytes)), key=time)
    # A default neither spills nor leaves three quarters of a compute unit empty. The tuner's may.
    roomy = [s for s in ranked if costs.fits_registers(profile, s.registers, s.group_size)]
    simple = [s for s in roomy if type(s) is GpuTiles]
    other_ways = [_multiplying_as(way, simple[0]) for way in ways[1:]]
    # The model is rough, so the tuner gets a second way, each kind and each tile before the rest.
    kinds = sorted({type(s): s for s in reversed(ranked)}.values(), key=time)
    tiles = sorted({(type(s), s.rows, s.vectors): s for s in reversed(ranked)}.values(), key=time)
    best = list(dict.fromkeys([roomy[0], *other_ways[:1], *kinds, *tiles, *ranked]))
    # For when fast paths fail, down to the least that any driver can build.
    unshared = next(s for s in simple if not s.local_bytes)
    fallbacks = [*other_ways, unshared, _multiplying_as(ways[-1], unshared), ways[-1]]
    return list(dict.fromkeys([*best[:_MOST_RANKED], *fallbacks]))


def gemm_cycles(
    p: Gemm, profile: DeviceProfile, s: GpuTiles, more_slots: float = 0, more_waiting: float = 0
) -> float:
    """Returns a GEMM's estimated time. A kernel that computes its input has more in each step."""
    gpu, size, splits = architecture_of(profile), s.group_size, s.work_group[2]
    steps = ceil_div(p.taps * ceil_div(s.words(p), 4), splits)
    if isinstance(s, StagedTiles):
        steps = round_up(steps, CHUNK // 4)
    groups = math.prod(map(ceil_div, s.items(p), s.work_group))
    # Where local memory is ordinary memory, sums that pass through it cost twice as much.
    merging = (80 if gpu.local_memory == 0 else 40) * max(s.rows * s.vectors, splits) * (splits > 1)
    slots = steps * (s.step_cost(gpu) + more_slots) + merging
    slots += costs.STORE_SLOTS * s.rows * s.vectors + costs.ITEM_SLOTS
    waiting = steps * (step_waiting(s) + more_waiting)
    return costs.kernel_cycles(profile, groups, size, slots, waiting, s.registers, s.local_bytes)


def step_waiting(s: GpuTiles) -> float:
    """Returns how long one work-item takes for a step if no other hides its waiting."""
    return costs.LOAD_CYCLES / s.steps_in_flight + 32 * s.rows * s.vectors


def _arithmetics(p: Gemm, is_fixed: bool, profile: DeviceProfile) -> list[GpuTiles]:
    """Returns the smallest tile of each way to read and multiply, from the default to the plain."""
    dots = [""]
    if p.operands == "bytes" and not varies(p.k_per_tap):
        fast, plain = offered_dots(profile), ["parts"] * divides(4, p.k_per_tap) or [""]
        is_emulated = architecture_of(profile).dots == "none"
        dots = plain * is_emulated + fast + plain
    # No panel is wider than 128 columns.
    sides = (p.taps * round_up(p.k_per_tap, 4), p.groups * round_up(p.n, 128) // 4)
    prefers_images = quirks_of(profile).prefers_images and profile.images
    may_use_image = prefers_images and is_fixed and max(sides) <= _LARGEST_IMAGE
    # NVIDIA's matrix units make exact products of float16, so its other schedules must too.
    halves = p.operands == "halves" and not quirks_of(profile).inline_ptx
    return [
        GpuTiles(1, 1, (1, 1, 1), 0, dot, halves, in_image)
        for dot, in_image in product(dots, (True, False))
        # An image holds float32, float16 or packed words.
        if not in_image or (may_use_image and (dot or p.operands in ("floats", "halves")))
    ]


def _multiplying_as(way: GpuTiles, s: GpuTiles) -> GpuTiles:
    return replace(s, dot=way.dot, halves=way.halves, in_image=way.in_image, unroll=1)


def _shapes(p: Gemm, is_fixed: bool, way: GpuTiles, profile: DeviceProfile) -> Iterator[GpuTiles]:
    yield from _in_registers(p, way, architecture_of(profile) if is_fixed else Architecture())
    if is_fixed and p.sum_bytes == 4 and not way.in_image:
        yield from _sharing(p, way, profile)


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
        for (rows, vectors), down in product(_TILES[:5], (4, 8)):
            yield SubGroupTiles(rows, vectors, (CHUNK, down, 1), 0, *arithmetic)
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
