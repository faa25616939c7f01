"""The schedule of kernels that visit a grid of outputs, one vector at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.texels import view_path
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Shape
from gpuacc.graph.sizes import known_factor, maximum, may_be_nonzero, typical, varies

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
    if not target.for_cpu:
        candidates = [
            ViewingGrid(width, size, path=path, view=view) if view else Grid(width, size, path=path)
            for path, size, view in product(ways, (64, 128, 256, 32, 8, 1), views)
        ]
    else:
        vectors = maximum(ceil_div(columns, width), 1)
        block = max(_CPU_BLOCK_VECTORS // typical(effort), 1)
        sizes = (4 * block, block, 16 * block)
        candidates = [Grid(width, 0, (maximum(size // vectors, 1), size)) for size in sizes]
    problem = {"kind": "grid", "rows": rows, "columns": columns, "effort": effort, "width": width}
    return target.choose(problem, candidates)


def grid_spec(
    template: str, label: str, size: Shape, target: Target, names: dict[str, Any], **options: Any
) -> KernelSpec:
    """Schedules a grid of `size`, which its template knows as `rows` and `columns`."""
    (rows, columns), s = size, choose_grid(size[0], size[1], target, **options)
    names = {"rows": rows, "columns": columns, **names}
    return KernelSpec(template, label, s, s.items(rows, columns), names)
