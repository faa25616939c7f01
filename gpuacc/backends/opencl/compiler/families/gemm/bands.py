"""A GEMM and the depthwise convolution after it as one CPU kernel.

What lies between them is the largest tensor of a mobile network. Here only a few of its rows exist
at a time, in a core's own cache.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.depthwise import DepthwiseSums, cheapest_run
from gpuacc.backends.opencl.compiler.families.gemm.cpu import (
    CpuTiles,
    cpu_paths,
    gathered_bytes,
    tile_rows,
)
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE, TiledGemm
from gpuacc.backends.opencl.compiler.families.weighted import zero_point
from gpuacc.backends.opencl.compiler.target import MOST_STACK_BYTES, Target, ceil_div
from gpuacc.graph import Node, rules
from gpuacc.graph.sizes import typical, varies
from gpuacc.layers.spatial import Window

_MOST_TAPS = 49
"""Sums of so many products of 8-bit values are exact in float32."""


@dataclass(frozen=True)
class Bands:
    """A work-item computes `band` rows of the output for one panel of channels."""

    rows: int
    """Pixels in the GEMM's tile."""
    vectors: int
    width: int
    together: int
    run: int
    """Pixels in the depthwise convolution's tile."""
    band: int
    dot: str
    kind = "bands"
    work_group = (1, 1, 1)
    local_bytes = 0

    @property
    def fast_paths(self) -> frozenset[str]:
        """The kernel takes the paths of the GEMM's schedule, which was chosen before."""
        return cpu_paths(self.dot)

    @property
    def panel(self) -> int:
        return self.vectors * self.width


def may_pair(feeder: Node, core: Node) -> bool:
    first, second = feeder.layer, core.layer
    if not (isinstance(first, TiledGemm) and isinstance(second, DepthwiseSums)):
        return False
    s, window, (x, weights) = first.schedule, second.window, core.infos
    if not isinstance(s, CpuTiles) or varies(*feeder.inputs[0].shape[1:], *x.shape[1:]):
        return False
    is_exact = x.is_float or (x.type_name in rules.QUANTIZED_8 and weights.dtype.itemsize <= 2)
    return (
        (s.gathers or first.window == POINTWISE)
        and (first.gemm.groups, first.gemm.sum_bytes, window.dilation) == (1, 4, (1, 1))
        and x.shape[3] == weights.shape[3] == first.gemm.n
        and x.shape[3] % s.panel == 0
        and x.dtype.itemsize <= 4
        and is_exact
        and math.prod(window.size) <= _MOST_TAPS
        and _most_rows(first, window, x.shape[2]) > 0
    )


def _most_rows(first: TiledGemm, window: Window, breadth: int) -> int:
    """Returns the height of the tallest tile whose gathered windows fit on the stack."""
    s, (height, width) = first.schedule, window.size
    ring_and_taps = height * (breadth + sum(window.padding[1]) + width) * s.panel * 4
    row_bytes = gathered_bytes(first.gemm, s.dot, 1) if s.gathers else 1
    return (MOST_STACK_BYTES - ring_and_taps) // row_bytes


def paired_spec(feeder: Node, core: Node, target: Target) -> KernelSpec:
    first, second = feeder.layer, core.layer
    assert isinstance(first, TiledGemm) and isinstance(second, DepthwiseSums)
    tiles, window, x, y = first.schedule, second.window, core.infos[0], core.output.info
    (batch, height, breadth, _), panels = y.shape, y.shape[3] // tiles.panel
    overlap = max(window.size[0] - window.stride[0], 0)

    def finish_time(band: int) -> float:
        """Each band recomputes the rows that it shares, and some core always starts late."""
        rounds = ceil_div(
            typical(batch) * ceil_div(height, band) * panels, target.profile.compute_units
        )
        return (rounds + 0.2) * (band * window.stride[0] + overlap + 0.5)

    tallest = _most_rows(first, window, x.shape[2])
    rows = min(tile_rows(x.shape[2], tiles.vectors, target, tiles.dot), tallest)
    run = cheapest_run(breadth, window, min(8, breadth))
    bands = sorted({ceil_div(height, count) for count in range(1, height + 1)}, key=finish_time)
    tile = rows, tiles.vectors, tiles.width, tiles.together
    candidates = [Bands(*tile, run, band, tiles.dot) for band in bands[:4]]
    depthwise = {"output": y.shape, "window": window.size, "stride": window.stride}
    s = target.choose(first.gemm.problem("gemm_depthwise") | depthwise, candidates)
    names = first.names(feeder.infos[0]) | {"second": window, "y": y, "middle_zero": zero_point(x)}
    label = "{}_depthwise{}x{}_{}".format(first.label, *window.size, c.stored(x.dtype))
    items = (panels, ceil_div(height, s.band), batch)
    return KernelSpec("convolution/cpu_bands", label, s, items, names)
