"""Ranks the schedules that a GEMM may have on a GPU, by a rough model of their time.

Only NVIDIA's GPUs have checked its prior. It knows a GPU only by its profile and `Architecture`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache, partial

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.families.gemm.gpu import (
    CHUNK,
    GpuTiles,
    StagedTiles,
)
from gpuacc.backends.opencl.compiler.families.gemm.gpu_space import (
    arithmetics,
    multiplying_as,
    shapes,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import FEW_ROWS, Gemm
from gpuacc.backends.opencl.compiler.target import Cost, Estimator, Target, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph.sizes import map_sizes, typical, varies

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
    for way in arithmetics(p, is_fixed, target.profile):
        yield from shapes(p, is_fixed, way, target.profile)


def _as_planned(p: Gemm) -> tuple[Gemm, bool]:
    """Returns the problem with typical sizes, and whether the weights' shape is fixed."""
    return map_sizes(p, typical), not varies(p.taps, p.k_per_tap, p.n)


@lru_cache(1024)
def _ranked(
    p: Gemm, is_fixed: bool, profile: DeviceProfile, panel: int | None = None
) -> list[GpuTiles]:
    time = partial(gemm_cycles, p, profile)
    ways = arithmetics(p, is_fixed, profile)
    ways, plainest = sorted(ways, key=partial(_way_factor, profile)), ways[-1]
    valid = (s for s in shapes(p, is_fixed, ways[0], profile) if panel in (None, s.panel))
    ranked = sorted((s for s in valid if profile.fits(s.work_group, s.local_bytes)), key=time)
    roomy = [s for s in ranked if is_roomy(profile, s)]
    simple = [s for s in roomy if type(s) is GpuTiles]
    other_ways = [multiplying_as(way, simple[0]) for way in ways[1:]]
    # The model is rough, so the tuner gets a second way, each kind and each tile before the rest.
    kinds = sorted({type(s): s for s in reversed(ranked)}.values(), key=time)
    tiles = sorted({(type(s), s.rows, s.vectors): s for s in reversed(ranked)}.values(), key=time)
    best = list(dict.fromkeys([roomy[0], simple[0], *other_ways[:1], *kinds, *tiles, *ranked]))
    # For when fast paths fail, down to the least that any driver can build.
    unshared = next(s for s in simple if not s.local_bytes)
    fallbacks = [*other_ways, unshared, multiplying_as(plainest, unshared), plainest]
    return list(dict.fromkeys([*best[:_MOST_RANKED], *fallbacks]))


def is_roomy(profile: DeviceProfile, s: GpuTiles) -> bool:
    """Whether a schedule may be a default. One that may spill must first have been timed."""
    if profile.calibration and _spilling(s) in profile.calibration.by_name:
        return costs.can_launch(profile, s.registers, s.group_size)
    return costs.fits_registers(profile, s.registers, s.group_size)


def _spilling(s: GpuTiles) -> str:
    arithmetic = "bytes" if s.dot else "float16" if s.halves else "float32"
    return f"spilling {s.kind} {s.rows}x{s.vectors} in {arithmetic}"


def _way_factor(profile: DeviceProfile, way: GpuTiles) -> float:
    return math.prod(profile.factor(f"path {path}") for path in sorted(way.fast_paths))


def tile_traits(p: Gemm, profile: DeviceProfile, s: GpuTiles) -> dict[str, float]:
    """Returns the traits that a GEMM's tiles have in any kernel."""
    names = [f"tile {s.rows}x{s.vectors}" + " in bytes" * (p.operands == "bytes")]
    if type(s) is not GpuTiles:
        names.append(f"kind {s.kind}")
    if p.operands in ("halves", "bytes"):
        names.append(f"operands {p.operands}")
    names += [f"path {path}" for path in sorted(s.fast_paths - {"local_memory"})]
    if not costs.fits_registers(profile, s.registers, s.group_size):
        names.append(_spilling(s))
    return dict.fromkeys(names, 1.0)


def gemm_cycles(p: Gemm, profile: DeviceProfile, s: GpuTiles) -> float:
    return costs.corrected(profile, gemm_cost(p, profile, s))


def estimator_of(p: Gemm) -> Estimator:
    return partial(gemm_cost, _as_planned(p)[0])


def gemm_cost(
    p: Gemm, profile: DeviceProfile, s: GpuTiles, more_slots: float = 0, more_waiting: float = 0
) -> Cost:
    """Estimates a GEMM's time. A kernel that computes its input has more in each step."""
    gpu, size, splits = architecture_of(profile), s.group_size, s.work_group[2]
    steps = ceil_div(p.taps * ceil_div(s.words(p), 4), splits)
    if isinstance(s, StagedTiles):
        steps = round_up(steps, CHUNK // 4)
    groups = math.prod(map(ceil_div, s.items(p), s.work_group))
    # Where local memory is ordinary memory, sums that pass through it cost twice as much.
    merging = (80 if gpu.local_memory == 0 else 40) * max(s.rows * s.vectors, splits) * (splits > 1)
    slots = steps * (s.step_cost(gpu) + more_slots) + merging * profile.factor("merging")
    slots += costs.STORE_SLOTS * s.rows * s.vectors + costs.ITEM_SLOTS
    waiting = steps * (step_waiting(s) + more_waiting)
    cycles = costs.kernel_cycles(profile, groups, size, slots, waiting, s.registers, s.local_bytes)
    if not profile.calibration:
        return Cost(cycles, {})
    traits = tile_traits(p, profile, s) | costs.group_traits(profile, groups, size)
    traits["unrolling"] = math.log2(s.unroll)
    if p.m <= FEW_ROWS:  # Such a GEMM waits for its weights, so it says little of the others.
        traits = {name + " for few rows" * name.startswith("tile"): x for name, x in traits.items()}
        traits |= {f"kind {s.kind} for few rows": 1, "sharing of few rows": math.log2(splits) / 2}
        traits |= {f"{s.work_group[0]} items across few rows": 4}
    else:
        traits |= {"inputs shared": 2 / s.work_group[0], "weights shared": 2 / s.work_group[1]}
        # Some drivers fill their lanes only along a work-group's first axis.
        traits["narrow work-groups"] = max(math.log2(8 / s.work_group[0]), 0)
        traits |= {f"{s.work_group[0]} items across": 1, "split sums": splits > 1}
    return Cost(cycles, traits)


def step_waiting(s: GpuTiles) -> float:
    """Returns how long one work-item takes for a step if no other hides its waiting."""
    return costs.LOAD_CYCLES / s.steps_in_flight + 32 * s.rows * s.vectors
