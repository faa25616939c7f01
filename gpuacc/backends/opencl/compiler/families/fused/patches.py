"""A pointwise convolution and the depthwise one after it as one GPU kernel.

What lies between them is the largest tensor of a mobile network. Here a work-group holds one
*patch* of it in local memory: the pixels under a tile of the output, for a few channels. Patches
overlap, so their borders are computed more than once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.depthwise import DepthwiseSums, run_slots
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels, Offer, in_series
from gpuacc.backends.opencl.compiler.families.fused.tiles import FusableGemm, FusedTiles, ranked
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import step_waiting, tile_traits
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Cost, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph import Shape
from gpuacc.graph.sizes import map_sizes, same, typical, varies
from gpuacc.layers.spatial import Window

_TYPES = ("float32", "float16", "uint8", "int8")
_TILES = ((4, 2), (4, 1), (2, 2), (2, 1))
_LONGEST_SIDE, _MOST_TAPS = 32, 49
_MOST_BYTES, _MOST_CACHED_BYTES_PER_ITEM = 16384, 64
"""Where local memory is ordinary memory, the patches of all resident items must fit the cache."""
_INDEX_SLOTS = 12
"""Finding a pixel from its place in a patch or a tile."""


@dataclass(frozen=True)
class Patches(FusedTiles):
    """A work-group computes `tile` pixels of the output, for one panel of channels."""

    tile: tuple[int, int] = (1, 1)
    run: int = 1
    """The pixels that one work-item takes at a time in the depthwise convolution."""
    kind = template = "gpu_patches"

    @property
    def registers(self) -> int:
        """The place of the patch waits in registers while the GEMM runs."""
        return super().registers + 4


@dataclass(frozen=True)
class _Pair:
    """The two layers at typical sizes."""

    gemm: Gemm
    window: Window
    output: Shape
    limits: tuple[int | None, ...]
    """The height and the width of the image between them, where those are fixed."""
    element_bytes: int
    between_slots: int
    """What the injective ops between them take for a vector."""

    def patch(self, tile: Shape) -> Shape:
        axes = zip(tile, self.window.stride, self.window.span, self.limits, strict=True)
        sides = (((n - 1) * stride + span, limit) for n, stride, span, limit in axes)
        return tuple(min(side, limit or side) for side, limit in sides)


def offers(kernels: Kernels) -> Iterator[Offer]:
    for first in kernels.groups:
        gemm, second = FusableGemm.of(first, kernels), kernels.fed_by(first)
        if gemm and second and (offer := _offer(kernels, gemm, first, second)):
            yield offer


def _offer(kernels: Kernels, gemm: FusableGemm, first: Group, second: Group) -> Offer | None:
    (node,), target, p = second.anchors, kernels.target, gemm.problem
    depthwise, middle, profile = node.layer, first.output, target.profile
    if not (isinstance(depthwise, DepthwiseSums) and gemm.layer.window == POINTWISE):
        return None
    y, stored = node.output.info, kernels.storage(middle)
    has_whole_vectors = same(middle.shape[3], p.n) and same(y.shape[3], p.n) and p.n % 4 == 0
    is_small = not varies(*depthwise.window.size) and math.prod(depthwise.window.size) <= _MOST_TAPS
    if not (has_whole_vectors and is_small and stored.name in _TYPES):
        return None
    window, output = map_sizes((depthwise.window, y.shape), typical)
    limits = tuple(None if varies(n) else n for n in middle.shape[1:3])
    pair = _Pair(p, window, output, limits, stored.itemsize, costs.arithmetic_slots(first.nodes))
    way = Patches(1, 1, (1, 1, 1), path="gemm_depthwise", **gemm.arithmetic)
    way = replace(way, depthwise_halves=depthwise.in_halves)
    if not (timed := _ranked(pair, way, profile)):
        return None
    apart = gemm.cycles(profile) + depthwise.cycles(y, target)
    apart += costs.issue_cycles(profile, p.m * p.n / 4 * pair.between_slots)

    def merge(s: Patches) -> Group:
        names = gemm.names(s, target) | {"runs": depthwise.runs(node.infos, s.run, target)}
        names |= {"patch": pair.patch(s.tile), "middle": middle, "taps": node.inputs[1]}
        label = "gemm_depthwise{}x{}_{}".format(*window.size, c.stored(middle.info.dtype))
        tiles = math.prod(map(ceil_div, y.shape[1:3], s.tile))
        items = ceil_div(p.n, s.panel) * s.work_group[0], tiles * s.work_group[1], y.shape[0]
        return in_series(
            [first, second], KernelSpec("convolution/gpu_patches", label, s, items, names)
        )

    problem = p.problem("gemm_patches") | {"output": output, "stride": window.stride}
    problem |= {"window": window.span, "between": pair.between_slots}
    times = kernels.times([first, second], apart, timed[0][1])
    estimator = partial(_cost, pair)
    return Offer((first, second), problem, [s for s, _ in timed], times, merge, estimator)


@lru_cache(256)
def _ranked(pair: _Pair, way: Patches, profile: DeviceProfile) -> list[tuple[Patches, float]]:
    return ranked(_schedules(pair, way, profile), partial(_cost, pair), profile)


def _schedules(pair: _Pair, way: Patches, profile: DeviceProfile) -> Iterator[Patches]:
    gpu, (_, height, width, _) = architecture_of(profile), pair.output
    is_dedicated = profile.dedicated_local_memory or gpu.local_memory
    tiles = [
        (rows, vectors) for rows, vectors in _TILES if rows * (4 * vectors + 6) < gpu.item_registers
    ]
    for down, across, panel in product(_sides(height), _sides(width), (8, 16, 32)):
        run = min((4, 3, 2), key=lambda n: round_up(across, n)) if across > 1 else 1
        tile = down, round_up(across, run)
        nbytes = math.prod(pair.patch(tile)) * panel * pair.element_bytes
        for size, (rows, vectors) in product((64, 128, 256), tiles):
            if nbytes <= (_MOST_BYTES if is_dedicated else size * _MOST_CACHED_BYTES_PER_ITEM):
                group = (columns := panel // (4 * vectors)), size // columns, 1
                tiled = replace(way, rows=rows, vectors=vectors, work_group=group)
                yield replace(tiled, local_bytes=nbytes, tile=tile, run=run)


def _sides(length: int) -> list[int]:
    """Returns the sides of tiles that cover a length with little to spare."""
    return sorted(
        {ceil_div(length, ceil_div(length, side)) for side in (4, 8, 12, 16, _LONGEST_SIDE)}
    )


def _cost(pair: _Pair, profile: DeviceProfile, s: Patches) -> Cost:
    """Work-items that have no share of a phase cost nothing, once all of their wave are idle."""
    gpu, size, (batch, *image, channels) = architecture_of(profile), s.group_size, pair.output
    steps = ceil_div(s.words(pair.gemm), 4)
    tiles = ceil_div(math.prod(pair.patch(s.tile)), s.rows) * s.work_group[0]
    finishing = s.vectors * (costs.STORE_SLOTS + pair.between_slots) + _INDEX_SLOTS
    slots = round_up(tiles, gpu.simd_width) * (steps * s.step_cost(gpu) + s.rows * finishing)
    waiting = ceil_div(tiles, size) * steps * step_waiting(s)
    runs = math.prod(s.tile) // s.run * s.panel // 4
    load = gpu.load_cost if gpu.local_memory == 0 else gpu.local_load_cost
    each = run_slots(pair.window, s.run, gpu, load) + s.run * costs.STORE_SLOTS + 3 * _INDEX_SLOTS
    slots += round_up(runs, gpu.simd_width) * each
    waiting += ceil_div(runs, size) * pair.window.size[0] * costs.LOAD_CYCLES
    groups = batch * math.prod(map(ceil_div, image, s.tile)) * ceil_div(channels, s.panel)
    groups, slots = costs.whole_rounds(profile, groups), slots / size + costs.ITEM_SLOTS
    cycles = costs.kernel_cycles(profile, groups, size, slots, waiting, s.registers, s.local_bytes)
    traits = tile_traits(pair.gemm, profile, s) | costs.size_traits(size, " of patches")
    traits |= {"area of patches": math.log2(math.prod(s.tile) / 64)}
    return Cost(cycles, traits)
