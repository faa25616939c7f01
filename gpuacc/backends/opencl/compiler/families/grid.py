"""The schedule of kernels that visit a grid of outputs, one vector at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.texels import view_path
from gpuacc.backends.opencl.compiler.target import Cost, Target, ceil_div
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph import Shape
from gpuacc.graph.sizes import known_factor, maximum, may_be_nonzero, typical, varies

_GROUP_SIZES = (64, 128, 256, 32, 8, 1)
_CPU_BLOCK_VECTORS = 256
"""With fewer vectors for each work-item, a CPU driver's overhead shows."""


@dataclass(frozen=True)
class Grid:
    width: int
    group: int
    """Work-items in a group, each with one vector. 0 for a CPU, whose work-items take blocks."""
    block: tuple[int, int] = (1, 1)
    """Rows, and vectors of each row."""
    path: str = ""
    """The fast path that its kernel's arithmetic takes, if any."""
    kind = "grid"
    local_bytes = 0

    @property
    def fast_paths(self) -> frozenset[str]:
        return frozenset([self.path] if self.path else [])

    @property
    def work_group(self) -> Shape:
        return (self.group,) if self.group else (1, 1)

    def items(self, rows: int, columns: int) -> Shape:
        vectors = columns // self.width + may_be_nonzero(columns % self.width)
        if self.group:
            return (rows * vectors,)
        return ceil_div(vectors, self.block[1]), ceil_div(rows, self.block[0])


@dataclass(frozen=True)
class ViewingGrid(Grid):
    """A GPU's grid whose kernel reads its input through an image."""

    view: int = 2
    """The image's dimensions."""
    kind = "viewing_grid"

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {view_path(self.view)}


def vector_width(columns: int, target: Target) -> int:
    """Returns the widest vector that the columns fill, or half of that if it leaves no tail."""
    if varies(columns):
        factor = known_factor(columns)
        return min(target.vector_width, 8) if factor < 4 else vector_width(factor, target)
    width = c.widest(min(columns, target.vector_width))
    return width // 2 if columns % width and width > 4 and columns % (width // 2) == 0 else width


def choose_grid(
    rows: int,
    columns: int,
    target: Target,
    effort: int = 1,
    widest: int = 16,
    ways: Sequence[str] = ("",),
    views: Sequence[int] = (0,),
) -> Grid:
    """`effort` is about the loads for one vector. `ways` are a GPU's fast paths to try.

    `views` are the dimensions of the images to read the input through, or 0 for its buffer.
    """
    target.require_steps(effort)
    width = min(vector_width(columns, target), widest)
    problem = {"kind": "grid", "rows": rows, "columns": columns, "effort": effort, "width": width}
    vectors = maximum(ceil_div(columns, width), 1)
    if target.for_cpu:
        block = max(_CPU_BLOCK_VECTORS // typical(effort), 1)
        sizes = (4 * block, block, 16 * block)
        return target.choose(
            problem, [Grid(width, 0, (maximum(n // vectors, 1), n)) for n in sizes]
        )
    profile, estimator = target.profile, partial(_cost, typical(rows * vectors), typical(effort))
    grids = [
        ViewingGrid(width, size, view=view) if view else Grid(width, size)
        for size, view in product(_GROUP_SIZES, views)
    ]
    if profile.calibration:
        grids.sort(key=lambda s: costs.corrected(profile, estimator(profile, s)))
    candidates = [replace(s, path=path) for path in ways for s in grids]
    return target.choose(problem, candidates, estimator=estimator)


def _cost(items: int, effort: int, profile: DeviceProfile, s: Grid) -> Cost:
    slots = effort * (4 + architecture_of(profile).load_cost) + costs.STORE_SLOTS + costs.ITEM_SLOTS
    groups, waiting = ceil_div(items, s.group), effort * costs.LOAD_CYCLES
    kernels = " of maps" if effort == 1 else " of windows"
    traits = costs.size_traits(s.group, kernels)
    if isinstance(s, ViewingGrid):
        traits[f"path {view_path(s.view)}{kernels}"] = 1
    return Cost(costs.kernel_cycles(profile, groups, s.group, slots, waiting), traits)


def grid_spec(
    template: str, label: str, size: Shape, target: Target, names: dict[str, Any], **options: Any
) -> KernelSpec:
    """Schedules a grid of `size`, which its template knows as `rows` and `columns`."""
    (rows, columns), s = size, choose_grid(size[0], size[1], target, **options)
    names = {"rows": rows, "columns": columns, **names}
    return KernelSpec(template, label, s, s.items(rows, columns), names)
