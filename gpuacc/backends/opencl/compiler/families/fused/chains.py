"""A pooling and the small GEMMs after it as one GPU kernel, as in squeeze-and-excitation.

One work-group takes an image through every stage. It leaves the rest of the GPU idle, so it pays
only where the stages are shorter than the launches between them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels, Offer, in_series
from gpuacc.backends.opencl.compiler.families.fused.tiles import FusableGemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE
from gpuacc.backends.opencl.compiler.families.reduction import ReduceAxes
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Target, ceil_div, paths, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph import Shape
from gpuacc.graph.sizes import same, typical, varies

_MOST_STAGES, _MOST_STEPS = 4, 1024
_MOST_IMAGES, _MOST_ROWS = 256, 16
"""Each row reads all the weights. Without a pooling, more rows are better served by tiles."""
_UNIT_BYTES_PER_CYCLE = 32
"""About the most that one compute unit can read from memory."""
_LOADS_IN_FLIGHT = 4


@dataclass(frozen=True)
class Chain:
    size: int
    local_bytes: int
    halves: bool
    """Whether any stage makes its products in float16."""
    kind = "chain"

    @property
    def work_group(self) -> Shape:
        return (self.size,)

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(small_gemms=True, local_memory=True, half_arithmetic=self.halves)


@dataclass(frozen=True)
class Stage:
    """Each of `rows` rows has `columns` results, and each result `length` terms."""

    group: Group
    rows: int
    length: int
    columns: int
    operation: str = "add"
    gemm: FusableGemm | None = None

    @staticmethod
    def of(group: Group, kernels: Kernels) -> Stage | None:
        if gemm := FusableGemm.of(group, kernels):
            p, is_pointwise = gemm.layer.gemm, gemm.layer.window == POINTWISE
            is_plain = is_pointwise and p.operands in ("floats", "halves")
            return Stage(group, p.m, p.k, p.n, gemm=gemm) if is_plain else None
        if len(group.anchors) != 1 or not isinstance(pool := group.anchors[0].layer, ReduceAxes):
            return None
        (x,), axes = group.anchors[0].infos, pool.axes
        if not axes or axes[-1] - axes[0] >= len(axes) or pool.operation not in ("add", "max"):
            return None
        length, columns = math.prod(x.shape[a] for a in axes), math.prod(x.shape[axes[-1] + 1 :])
        if varies(length, columns) or not x.is_float or x.dtype.itemsize > 4:
            return None
        return Stage(group, math.prod(x.shape[: axes[0]]), length, columns, pool.operation)

    @property
    def width(self) -> int:
        return math.gcd(self.columns, 4)

    @property
    def vectors(self) -> int:
        return self.columns // self.width

    @property
    def halves(self) -> bool:
        return bool(self.gemm and self.gemm.schedule.halves)

    def layout(self, size: int) -> tuple[int, int]:
        """Returns the work-items that take different vectors, and those that share each sum."""
        across = min(self.vectors, size)
        return across, min(size // across, math.isqrt(4 * self.length), ceil_div(self.length, 2))


def offers(kernels: Kernels) -> Iterator[Offer]:
    """Yields every run of stages, so that a pooling that is too long may stay apart."""
    stages = {g: stage for g in kernels.groups if (stage := Stage.of(g, kernels))}
    for stage in stages.values():
        run, most_rows = [stage], _MOST_ROWS if stage.gemm else _MOST_IMAGES
        while len(run) < _MOST_STAGES and (reader := kernels.fed_by(run[-1].group)):
            last, after = run[-1], stages.get(reader)
            if not (after and after.gemm and after.length == last.columns):
                break
            if not same(after.rows, last.rows) or typical(after.rows) > most_rows:
                break
            run.append(after)
            if offer := _offer(kernels, tuple(run)):
                yield offer


def _offer(kernels: Kernels, stages: Sequence[Stage]) -> Offer | None:
    profile, groups = kernels.target.profile, tuple(stage.group for stage in stages)
    rows_bytes = 4 * sum(round_up(stage.length, 4) for stage in stages if stage.gemm)
    halves = any(stage.halves for stage in stages)
    schedules = [Chain(size, rows_bytes + 16 * size, halves) for size in (256, 128, 64, 16)]
    schedules = [
        s
        for s in schedules
        if profile.fits(s.work_group, s.local_bytes)
        and all(stage.length <= _MOST_STEPS * stage.layout(s.size)[1] for stage in stages)
    ]
    if not schedules:
        return None
    cycles = partial(_cycles, stages, kernels)
    schedules.sort(key=cycles)
    apart = sum(_cycles_alone(stage, kernels.target) for stage in stages)
    apart += sum(costs.traffic_cycles(profile, _bytes_read(stage, kernels)) for stage in stages)

    def merge(s: Chain) -> Group:
        weights = [stage.gemm and stage.gemm.matrix for stage in stages]
        names = {
            "stages": stages,
            "weights": weights,
            "combine": combine,
            "unroll": _LOADS_IN_FLIGHT,
        }
        label = "small_gemms" if stages[0].gemm else "pool_small_gemms"
        spec = KernelSpec("reduction/chain", label, s, (stages[0].rows * s.size,), names)
        return in_series(groups, spec)

    sizes = stages[0].length, *(stage.columns for stage in stages)
    problem = {"kind": "small_gemms", "rows": stages[0].rows, "sizes": sizes}
    problem["pools"] = not stages[0].gemm
    return Offer(
        groups, problem, schedules, kernels.times(groups, apart, cycles(schedules[0])), merge
    )


def _bytes_read(stage: Stage, kernels: Kernels) -> int:
    """Returns the bytes of a stage's weights, or of one image that it pools."""
    operand = stage.group.anchors[0].inputs[-1]
    return stage.length * stage.columns * kernels.storage(operand).itemsize


def _step_slots(stage: Stage, profile: DeviceProfile) -> float:
    fused = set(stage.group.nodes) - set(stage.group.after_anchors)
    return 16 + 2 * architecture_of(profile).load_cost + costs.arithmetic_slots(fused)


def _cycles(stages: Sequence[Stage], kernels: Kernels, s: Chain) -> float:
    profile = kernels.target.profile
    gpu, slots, waiting = architecture_of(profile), float(costs.ITEM_SLOTS), 0.0
    for stage in stages:
        across, splits = stage.layout(s.size)
        rounds, steps = ceil_div(stage.vectors, across), ceil_div(stage.length, splits)
        working = round_up(across * splits, gpu.simd_width) * steps * _step_slots(stage, profile)
        merging = round_up(across, gpu.simd_width) * splits * (4 + gpu.load_cost)
        slots += rounds * ((working + merging) / s.size + costs.STORE_SLOTS)
        waiting += rounds * ((steps + splits) / _LOADS_IN_FLIGHT + 2) * costs.LOAD_CYCLES
        waiting += _bytes_read(stage, kernels) / _UNIT_BYTES_PER_CYCLE
    groups = costs.whole_rounds(profile, typical(stages[0].rows))
    return costs.kernel_cycles(profile, groups, s.size, slots, waiting, local_bytes=s.local_bytes)


def _cycles_alone(stage: Stage, target: Target) -> float:
    profile, (node,) = target.profile, stage.group.anchors
    if stage.gemm:
        return stage.gemm.cycles(profile)
    assert isinstance(node.layer, ReduceAxes)
    sharing = node.layer.kernel_spec(node.infos, target).schedule.work_group[0]
    steps, items = ceil_div(stage.length, sharing), typical(stage.rows) * stage.vectors * sharing
    slots = steps * _step_slots(stage, profile) + sharing * (4 + architecture_of(profile).load_cost)
    return costs.grid_cycles(profile, items, slots, ceil_div(steps + sharing, _LOADS_IN_FLIGHT))
