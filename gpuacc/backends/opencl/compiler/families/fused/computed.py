"""A GPU's GEMM that computes its own input, from injective ops or a depthwise convolution.

Each work-item computes the input of its rows in registers, so that work is repeated for each of a
row's tiles. It pays where the filters are few, or where a launch is most of the time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, lanes
from gpuacc.backends.opencl.compiler.codegen.index import ravel, variable
from gpuacc.backends.opencl.compiler.families.depthwise import DepthwiseSums, run_slots
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels, Offer, in_series
from gpuacc.backends.opencl.compiler.families.fused.tiles import FusableGemm, FusedTiles, ranked
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import gemm_cost
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE
from gpuacc.backends.opencl.compiler.families.maps import count_loads
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Cost, ceil_div
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import Architecture, architecture_of
from gpuacc.graph.sizes import divides, map_sizes, same, typical, varies
from gpuacc.layers import Require
from gpuacc.layers.spatial import Window

_TILES = ((4, 2), (4, 1), (2, 4), (2, 3), (2, 2), (2, 1), (1, 8), (1, 6), (1, 4), (1, 2), (1, 1))
_MOST_TAPS = 25
_ADDRESS_SLOTS = 6
"""A fused load works its address out from an index, where a plain GEMM steps a pointer."""
_ROUNDING_SLOTS = 8
"""Rounding a vector as memory would, and choosing between it and the padding."""


@dataclass(frozen=True)
class ComputingTiles(FusedTiles):
    kind = template = "gpu_computed"


@dataclass(frozen=True)
class _Input:
    """What computing four channels of the GEMM's input takes."""

    slots: int
    """The arithmetic of the injective ops."""
    loads: int
    more_loads: int
    """The loads beyond those of a GEMM that reads its input from memory."""
    depthwise: Window | None
    breadth: int
    """The pixels of a tile must divide this. A depthwise convolution takes them as one run."""

    def extra_slots(self, s: FusedTiles, gpu: Architecture) -> float:
        """Returns what a step takes beyond a plain GEMM's."""
        load = gpu.load_cost * (1 + 2 / s.work_group[0])
        loading = self.more_loads * load + self.loads * _ADDRESS_SLOTS
        slots = s.rows * (self.slots + _ROUNDING_SLOTS + loading)
        return slots + (run_slots(self.depthwise, s.rows, gpu, load) if self.depthwise else 0)

    def extra_registers(self, s: FusedTiles, has_taps: bool) -> int:
        if self.depthwise:  # A row of weights, a cell, and the window's place.
            return (2 if s.depthwise_halves else 4) * (self.depthwise.size[1] + 1) + 4
        return s.rows * (min(self.more_loads, 7) + has_taps)


def offers(kernels: Kernels) -> Iterator[Offer]:
    for first in kernels.groups:
        second = kernels.fed_by(first)
        gemm = second and FusableGemm.of(second, kernels)
        if second and gemm and (offer := _offer(kernels, gemm, first, second)):
            yield offer


def _offer(kernels: Kernels, gemm: FusableGemm, first: Group, second: Group) -> Offer | None:
    target, p, profile = kernels.target, gemm.problem, kernels.target.profile
    if p.operands not in ("floats", "halves") or not (source := _input_of(first, gemm)):
        return None
    vectors, name = typical(first.output.info.size) / 4, "computed_input"
    node = first.anchors[0] if first.anchors else None
    depthwise = node.layer if node and isinstance(node.layer, DepthwiseSums) else None
    if node and depthwise:
        name, apart = "depthwise_gemm", depthwise.cycles(node.output.info, target)
        apart += costs.issue_cycles(profile, vectors * source.slots)
    else:
        load = target.architecture.load_cost + _ADDRESS_SLOTS
        slots = source.slots + source.loads * load + costs.STORE_SLOTS
        apart = costs.grid_cycles(profile, math.ceil(vectors), slots, 1)
    way = ComputingTiles(1, 1, (1, 1, 1), path=name, **gemm.arithmetic)
    way = replace(way, depthwise_halves=bool(depthwise and depthwise.in_halves))
    if not (timed := _ranked(p, source, way, profile)):
        return None

    def merge(s: ComputingTiles) -> Group:
        names = gemm.names(s, target) | {"piece": math.gcd(p.k_per_tap, 4), "runs": None}
        if node and depthwise:
            names["runs"] = depthwise.runs(node.infos, s.rows, target)
        label = f"{gemm.layer.label}_computed_float_{s.rows}x{4 * s.vectors}"
        if depthwise:
            label = "depthwise{}x{}_".format(*depthwise.window.size) + label
        spec = KernelSpec("convolution/gpu_computed", label, s, s.items(gemm.layer.gemm), names)
        return in_series([first, second], spec)

    problem = p.problem(name) | {"slots": source.slots, "loads": source.loads}
    if window := source.depthwise:
        problem |= {"window": window.span, "stride": window.stride, "breadth": source.breadth}
    times = kernels.times([first, second], apart + gemm.cycles(profile), timed[0][1])
    estimator = partial(_cost, p, source)
    return Offer((first, second), problem, [s for s, _ in timed], times, merge, estimator)


def _input_of(group: Group, gemm: FusableGemm) -> _Input | None:
    """Describes the group's work, if a GEMM's work-items can do it."""
    depth, slots = gemm.layer.gemm.k_per_tap, costs.arithmetic_slots(group.nodes)
    if not group.anchors:
        # A strided convolution may skip elements, and so would skip their checks.
        if any(isinstance(node.layer, Require) for node in group.nodes):
            return None
        piece, shape = math.gcd(depth, 4), group.output.shape
        channel = variable("step", depth // piece) * piece + lanes(piece)
        at = ravel([*map(variable, ("image", "y", "x"), shape), channel], shape)
        pieces = min(depth, 4) // piece
        loads = max(count_loads(group.nodes, at, piece), 1) * pieces
        return _Input(slots, loads, loads - pieces, None, 4)
    (node, *others), y = group.anchors, group.anchors[0].output.info
    if others or not isinstance(node.layer, DepthwiseSums) or gemm.layer.window != POINTWISE:
        return None
    window, x = node.layer.window, node.infos[0]
    is_small = not varies(*window.size) and math.prod(window.size) <= _MOST_TAPS
    is_plain = x.is_float and y.dtype.itemsize == 4 and same(x.shape[3], depth) and depth % 4 == 0
    if not (is_small and is_plain and same(y.shape[3], depth)):
        return None
    breadth = next(n for n in (4, 2, 1) if divides(n, y.shape[2]))
    return _Input(slots, 0, -1, map_sizes(window, typical), breadth)


@lru_cache(256)
def _ranked(
    p: Gemm, source: _Input, way: ComputingTiles, profile: DeviceProfile
) -> list[tuple[ComputingTiles, float]]:
    def is_roomy(s: ComputingTiles) -> bool:
        registers = s.registers + source.extra_registers(s, p.taps > 1)
        return costs.fits_registers(profile, registers, s.group_size)

    schedules = filter(is_roomy, _schedules(p, source, way))
    return ranked(schedules, partial(_cost, p, source), profile)


def _schedules(p: Gemm, source: _Input, way: ComputingTiles) -> Iterator[ComputingTiles]:
    for (rows, vectors), across, splits in product(_TILES, (1, 2, 4, 8), (1, 2, 4, 8, 16)):
        is_full = across * vectors < 2 * ceil_div(p.n, 4) and splits <= max(p.k_per_tap // 4, 1)
        if is_full and source.breadth % rows == 0 and across * splits <= 64:
            group, shares = (across, 64 // (across * splits), splits), 64 * rows * vectors * 16
            tiled = replace(way, rows=rows, vectors=vectors, work_group=group)
            yield replace(tiled, local_bytes=shares * (splits > 1))


def _cost(p: Gemm, source: _Input, profile: DeviceProfile, s: ComputingTiles) -> Cost:
    slots = source.extra_slots(s, architecture_of(profile))
    rounds_of_loads = source.depthwise.size[0] if source.depthwise else source.more_loads > 1
    return gemm_cost(p, profile, s, slots, rounds_of_loads * costs.LOAD_CYCLES)
