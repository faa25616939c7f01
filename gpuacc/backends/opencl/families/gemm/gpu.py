"""Schedules of tiled GEMMs on a GPU, and the rough model of their cost that ranks them.

A *word* is what one multiply takes from each operand: a number, or several packed into 32 bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from gpuacc.backends.opencl.families.gemm.problem import Gemm
from gpuacc.backends.opencl.target import Target, ceil_div, paths, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Shape
from gpuacc.graph.sizes import divides, typical, varies

CHUNK = 16
"""The words of each sum that a work-group stages, or a sub-group shares, at a time."""
_TILES = ((8, 2), (8, 1), (4, 2), (4, 1), (2, 2), (2, 1), (1, 1))
_STAGING_GROUPS = ((8, 8), (8, 16), (16, 16))
_MOST_INTEGRATED_ROWS = 4
"""Taller tiles spill registers on integrated GPUs, so there only the tuner may pick them."""
_LARGEST_IMAGE = 8192
"""The side that OpenCL 1.2 promises."""
_MOST_CANDIDATES = 16
_DOT_EXTENSIONS = {
    "khronos": "cl_khr_integer_dot_product",
    "arm": "cl_arm_integer_dot_product_int8",
    "qualcomm": "cl_qcom_dot_product8",
}


@dataclass(frozen=True)
class GpuTiles:
    """A work-item holds one tile of `rows` by `vectors` registers, and loads its own operands."""

    rows: int
    vectors: int
    work_group: tuple[int, int, int]
    """Work-items across the columns, down the rows, and along the sum."""
    local_bytes: int = 0
    dot: str = ""
    """Whose instruction multiplies four 8-bit values at once; "parts" needs none."""
    halves: bool = False
    """Whether products, and sums of up to eight, are made in float16."""
    in_image: bool = False
    """Whether the weights are read through the texture cache."""
    width = 4
    kind = template = "gpu"

    @property
    def together(self) -> int:
        """The channels in a word."""
        return 4 if self.dot else 1

    @property
    def panel(self) -> int:
        """The columns that lie together in the packed weights."""
        return self.work_group[0] * self.vectors * self.width

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(
            **{f"dot_{self.dot}": self.dot not in ("", "parts")},
            half_arithmetic=self.halves,
            images=self.in_image,
            local_memory=self.local_bytes,
        )

    def step(self, p: Gemm) -> int:
        """The words of the input in one load."""
        widths = (8, 4, 2, 1) if self.halves else (4, 2, 1)
        return next(n for n in widths if divides(n * self.together, p.k_per_tap))

    def items(self, p: Gemm) -> Shape:
        across, _, splits = self.work_group
        return (
            ceil_div(p.n, self.panel) * across,
            ceil_div(p.m, self.rows),
            p.groups * splits,
        )

    def step_cost(self) -> float:
        """Of four words, in multiply-adds. A load costs eight, and less if neighbours share it."""
        across, down, _ = self.work_group
        loads = self.rows * (1 + 2 / across) + 4 * self.vectors * (1 + 2 / down)
        return 16 * self.rows * self.vectors + 8 * loads


@dataclass(frozen=True)
class SubGroupTiles(GpuTiles):
    """Each lane of a sub-group loads one word of a chunk of the input, and hands it round."""

    kind = template = "gpu_sub_groups"

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {"sub_groups"}

    def step_cost(self) -> float:
        weights = 4 * self.vectors * (1 + 2 / self.work_group[1])
        return 16 * self.rows * self.vectors + 6 * self.rows + 8 * weights


@dataclass(frozen=True)
class StagedTiles(GpuTiles):
    """The work-group loads a chunk of both operands into local memory, and multiplies there."""

    kind = template = "gpu_staged"

    def step_cost(self) -> float:
        across, down, _ = self.work_group
        staging = 32 * (self.rows / across + 4 * self.vectors / down) + 16
        return 16 * self.rows * self.vectors + 3 * (self.rows + 4 * self.vectors) + staging


@dataclass(frozen=True)
class MatrixTiles(StagedTiles):
    """Staged pairs of halves, which each warp of 32 multiplies in NVIDIA's matrix units."""

    kind = template = "gpu_matrix"
    together = 2
    fast_paths = paths(matrix_units=True, local_memory=True)

    def step_cost(self) -> float:
        return super().step_cost() - 14 * self.rows * self.vectors


def gpu_schedules(p: Gemm, target: Target) -> list[GpuTiles]:
    is_fixed = not varies(p.taps, p.k_per_tap, p.n)
    return _ranked(replace(p, m=typical(p.m)), is_fixed, target.profile, target.busy_items)


@lru_cache(1024)
def _ranked(p: Gemm, is_fixed: bool, profile: DeviceProfile, busy_items: int) -> list[GpuTiles]:
    def time(s: GpuTiles) -> float:
        splits, items = s.work_group[2], math.prod(map(round_up, s.items(p), s.work_group))
        steps = ceil_div(p.taps * ceil_div(p.k_per_tap, 4 * s.together), splits)
        if isinstance(s, StagedTiles):
            steps = round_up(steps, CHUNK // 4)
        idle_lanes = max(64 / math.prod(s.work_group), 1)
        per_item = steps * s.step_cost() + 40 * s.rows * s.vectors * splits + 100
        return per_item * max(items * idle_lanes, busy_items)

    usual, *others = _arithmetics(p, is_fixed, profile)
    shapes = (*_in_registers(p, usual), *(_sharing(p, usual, profile) if is_fixed else ()))
    ranked = sorted((s for s in shapes if profile.fits(s.work_group, s.local_bytes)), key=time)
    is_roomy = not profile.shares_host_memory
    first = next(s for s in ranked if is_roomy or s.rows <= _MOST_INTEGRATED_ROWS)
    # The model is rough, so the tuner gets each other way and each tile before the runners-up.
    ways = [replace(first, dot=s.dot, in_image=s.in_image) for s in others]
    plain = next(s for s in ranked if type(s) is GpuTiles and not s.local_bytes and s.rows <= 4)
    ways.append(replace(plain, dot=usual.dot and "parts", halves=False, in_image=False))
    kinds = {type(s): s for s in reversed(ranked)}.values()
    tiles = sorted({(type(s), s.rows, s.vectors): s for s in reversed(ranked)}.values(), key=time)
    plainest = replace(usual, dot=usual.dot and "parts", halves=False, in_image=False)
    proposed = dict.fromkeys([first, *ways, *sorted(kinds, key=time), *tiles, *ranked])
    return list(dict.fromkeys([*list(proposed)[: _MOST_CANDIDATES - 1], plainest]))


def _arithmetics(p: Gemm, is_fixed: bool, profile: DeviceProfile) -> list[GpuTiles]:
    """The smallest tile with each way to read and multiply. The first is the default."""
    quirks, dots = quirks_of(profile), [""]
    if p.operands == "bytes" and divides(4, p.k_per_tap):
        listed = [name for name, needed in _DOT_EXTENSIONS.items() if needed in profile.extensions]
        dots = [*listed, *["nvidia"] * quirks.inline_ptx, "parts"]
    halves = p.operands == "halves" and profile.float16
    # No panel is wider than 128 columns.
    sides = (p.k, p.groups * round_up(p.n, 128) // 4)
    has_texels = p.operands in ("floats", "halves") or dots[0]
    in_image = bool(quirks.prefers_images and profile.images and is_fixed and has_texels)
    usual = GpuTiles(1, 1, (1, 1, 1), 0, dots[0], halves, in_image and max(sides) <= _LARGEST_IMAGE)
    others = [replace(usual, dot=dot) for dot in dots[1:] if dot != "parts"]
    return [usual, *others, *[replace(usual, in_image=False)] * usual.in_image]


def _in_registers(p: Gemm, usual: GpuTiles) -> Iterator[GpuTiles]:
    for size, across, splits in product((64, 16, 1), (1, 2, 4, 8, 16), (1, 2, 4, 8, 16)):
        if across * splits <= size and splits <= ceil_div(p.k_per_tap, 4 * usual.together):
            group = (across, size // (across * splits), splits)
            for rows, vectors in _TILES:
                shares = (splits > 1) * size * rows * vectors * 4 * p.sum_bytes
                yield GpuTiles(
                    rows, vectors, group, shares, usual.dot, usual.halves, usual.in_image
                )


def _sharing(p: Gemm, usual: GpuTiles, profile: DeviceProfile) -> Iterator[GpuTiles]:
    """The schedules in which neighbours share what they load."""
    if p.sum_bytes != 4 or usual.in_image:
        return
    arithmetic = (usual.dot, usual.halves)
    if "cl_intel_subgroups" in profile.extensions and p.k_per_tap >= CHUNK * usual.together:
        for (rows, vectors), down in product(_TILES[:5], (4, 8)):
            yield SubGroupTiles(rows, vectors, (CHUNK, down, 1), 0, *arithmetic)
    if not profile.dedicated_local_memory:
        return

    def staged_bytes(rows: int, vectors: int, across: int, down: int) -> int:
        return 4 * CHUNK * (rows * down + 4 * vectors * across + 5)

    for (rows, vectors), group in product(_TILES[:4], _STAGING_GROUPS):
        needed = staged_bytes(rows, vectors, *group)
        yield StagedTiles(rows, vectors, (*group, 1), needed, *arithmetic)
    if p.operands == "halves" and quirks_of(profile).inline_ptx and p.k_per_tap % 8 == 0:
        for rows, group in product((2, 4, 8), _STAGING_GROUPS):
            yield MatrixTiles(rows, 2, (*group, 1), staged_bytes(rows, 2, *group))
