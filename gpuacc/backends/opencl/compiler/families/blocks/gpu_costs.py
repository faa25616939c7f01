"""Estimates the time of a GPU's GEMM over packed weights, from the instructions that it issues."""

from __future__ import annotations

import math

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.families.blocks.problem import BlockProduct, BlockTiles
from gpuacc.backends.opencl.compiler.target import Cost, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import Architecture, architecture_of

_STAGING_SLOTS = 150
"""What a GEMV takes to stage four values, with a normalization or an activation."""
_QUANTIZING_SLOTS = 10
"""What it takes to quantize one value."""
_BARRIER_SLOTS = 30


def cycles(p: BlockProduct, profile: DeviceProfile, s: BlockTiles) -> float:
    # Other kernels normalize and quantize the input of a GEMV that does not stage it.
    launches = 1 + p.roundings if p.m == 1 and not s.stages else 0
    return costs.corrected(profile, cost(p, profile, s)) + launches * costs.launch_cycles(profile)


def cost(p: BlockProduct, profile: DeviceProfile, s: BlockTiles) -> Cost:
    """Leaves out the traffic of the weights, which every schedule reads once."""
    gpu, size = architecture_of(profile), math.prod(s.work_group)
    groups = math.prod(map(ceil_div, s.items(p), s.work_group))
    splits = s.splits or math.prod(s.work_group[2:])
    slices = ceil_div(p.slices, splits)
    slots = slices * _slice_slots(p, s, gpu) + costs.ITEM_SLOTS
    slots += costs.STORE_SLOTS * s.rows * s.vectors
    if splits > 1:
        # Where local memory is ordinary memory, sums that pass through it cost twice as much.
        slots += (_BARRIER_SLOTS + 10 * s.rows) * (2 if gpu.local_memory == 0 else 1)
    waiting = slices * costs.LOAD_CYCLES + 8 * splits
    if s.stages:
        passes = ceil_div(p.k, 4 * size)
        quantizing = p.roundings * p.slice * _QUANTIZING_SLOTS
        slots += passes * _STAGING_SLOTS + 3 * _BARRIER_SLOTS
        slots += quantizing * round_up(p.slices, gpu.simd_width) / size
        waiting += passes * costs.LOAD_CYCLES + quantizing * ceil_div(p.slices, size)
    time = costs.kernel_cycles(
        profile, groups, size, slots, waiting, _registers(p, s), s.local_bytes
    )
    return Cost(max(time, costs.item_cycles(profile, slots, waiting)), _traits(p, s, splits))


def _traits(p: BlockProduct, s: BlockTiles, splits: int) -> dict[str, float]:
    name = "packed GEMV" if p.m == 1 else "packed GEMM"
    traits = costs.size_traits(math.prod(s.work_group), f" of a {name}")
    traits |= {f"operands of a {name}": 1, f"sharing the sums of a {name}": math.log2(splits) / 2}
    traits |= {f"kind {name}, staged": bool(s.stages or s.chunk), f"{name} of {s.rows} rows": 1}
    return traits | {f"kind {name}, in matrix units": s.matrix}


def is_roomy(p: BlockProduct, profile: DeviceProfile, s: BlockTiles) -> bool:
    return costs.fits_registers(profile, _registers(p, s), math.prod(s.work_group))


def _registers(p: BlockProduct, s: BlockTiles) -> int:
    """Each row has its sums, and either those of a slice or a place and a vector of the input."""
    return s.rows * (4 * s.vectors + 5) + 24 + _unpacking_registers(p)


def _unpacking_registers(p: BlockProduct) -> int:
    """Returns what a format needs beyond plain 4-bit codes, going by where Mali's tiles spill."""
    form = p.format
    if form.lookup:
        return 24 * p.roundings
    is_plain = form.level_bits == form.bits and form.bits in ((4,) if p.roundings else (4, 8))
    return 0 if is_plain and not (p.halves and form.subtracts_minimum) else 8


def _slice_slots(p: BlockProduct, s: BlockTiles, gpu: Architecture) -> float:
    """Returns what one work-item issues for a slice. A load that neighbours share costs less."""
    sums, words = 4 * s.rows * s.vectors, p.slice * p.format.bits // 32
    if s.matrix:
        arithmetic = 5 * sums + (16 if p.roundings else 100)
        return (
            arithmetic + 3 * gpu.load_cost + 2 * s.rows * gpu.local_load_cost + _staging(p, s, gpu)
        )
    if p.roundings:
        arithmetic = sums * (p.slice // 4 + 3) + 3 * p.slice // 2
    else:
        arithmetic = p.slice * (sums + 12)
    across, down = (s.work_group[0], 1) if s.splits else s.work_group[:2]
    weights = (words + 1) * gpu.load_cost * (1 + 2 / down)
    each = gpu.local_load_cost if s.chunk or s.stages else gpu.load_cost * (1 + 2 / across)
    return arithmetic + weights + s.rows * p.line / p.band / 4 * each + _staging(p, s, gpu)


def _staging(p: BlockProduct, s: BlockTiles, gpu: Architecture) -> float:
    """Returns a work-item's share of bringing one slice of a GEMM's rows into local memory."""
    if not s.chunk:
        return 0
    vectors = s.rows * p.line / p.band / 4 / s.work_group[0]
    return vectors * (3 * gpu.load_cost + gpu.local_load_cost) + 2 * _BARRIER_SLOTS / s.chunk
