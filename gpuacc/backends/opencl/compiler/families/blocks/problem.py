"""The problem of a GEMM over packed weights, and the schedule that solves it.

A *slice* is the 16 or 32 terms of a sum that the kernels take at a time, all from one block. Where
the input is quantized, a slice of it is its signed bytes, in the order in which the codes unpack,
then its scale and its total. It is laid out as [band of rows][slice][word][row in band].
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpuacc.backends.opencl.compiler.families.gemm.cpu import LONGEST_ON_STACK
from gpuacc.backends.opencl.compiler.target import ceil_div, paths, round_up
from gpuacc.graph import Shape
from gpuacc.graph.sizes import same
from gpuacc.quant.formats import WeightFormat

GPU_PANEL = 16
"""A word of each of these columns fills a cache line."""
GPU_BAND = 8
"""The rows of a GPU's tallest tile, which then reads its quantized input through one pointer."""


@dataclass(frozen=True)
class BlockProduct:
    """The problem of an input [M, K] and weights [K, N], whose blocks lie along K."""

    m: int
    n: int
    k: int
    block: int
    format: WeightFormat
    for_cpu: bool
    roundings: int = 0
    """0 keeps the input as floats, 1 quantizes it, and 2 also quantizes what that lost."""
    halves: bool = False
    """Whether products, and sums of up to eight, are made in float16."""
    widens: bool = False
    """Whether the quantized input's bytes, and the levels, are each held in 16 bits."""
    groups = 1

    @property
    def slice(self) -> int:
        return math.gcd(self.block, 32)

    @property
    def slices(self) -> int:
        return self.k // self.slice

    @property
    def slice_words(self) -> int:
        """The 32-bit words that hold the values of a slice of the quantized input."""
        return self.slice // (2 if self.widens else 4)

    @property
    def band(self) -> int:
        return GPU_BAND if self.roundings and not (self.for_cpu or same(self.m, 1)) else 1

    @property
    def line(self) -> int:
        """The elements in a slice of a band of the input. A GPU loads four at a time."""
        if not self.roundings:
            return self.slice
        return round_up((self.slice_words + 2) * self.band, 1 if self.for_cpu else 4)

    @property
    def is_cpu_gemv(self) -> bool:
        return same(self.m, 1) and self.k <= 2 * LONGEST_ON_STACK


class Pointer(NamedTuple):
    """A pointer that a kernel needs for each slice, in OpenCL C."""

    kind: str
    name: str
    start: str
    """Its value for `slice`."""
    step: int
    """What each slice adds to it, or 0 if it is worked out anew."""


@dataclass(frozen=True)
class BlockTiles:
    """A work-item holds `rows` by `vectors` registers of sums."""

    rows: int
    vectors: int
    width: int
    work_group: tuple[int, ...]
    """A GEMM's work-items across the columns, down the rows and, if it is shared, along the sum."""
    dot: str = ""
    """Whose instruction multiplies a quantized input; "parts" needs none."""
    block: int = 1
    """A GEMM's tiles that one work-item takes, or a GEMV's panels that one work-group takes."""
    splits: int = 0
    """For a GEMV, the work-items that share each sum."""
    stages: bool = False
    """Whether a GEMV's work-group first computes the input for itself."""
    local_bytes: int = 0
    whole_steps: bool = False
    """Whether a GPU's GEMM has all the loads of a slice under way together."""
    shuffles: bool = False
    """Whether a CPU looks the levels of codes up with a shuffle of bytes."""
    halves: bool = False
    """Whether it needs float16 arithmetic."""
    chunk: int = 0
    """The slices of the input that a GEMM's work-group brings into local memory at a time."""
    unpacked: int = 0
    """The slices of the weights that a CPU's GEMM unpacks onto its stack at a time."""
    matrix: bool = False
    """Whether each warp multiplies in NVIDIA's matrix units."""
    kind = "blocks"
    rows_per_group = 1
    sub_groups = False

    @property
    def fast_paths(self) -> frozenset[str]:
        is_instruction = self.dot not in ("", "parts")
        return paths(
            **{f"dot_{self.dot}": is_instruction and not self.matrix},
            local_memory=self.local_bytes,
            byte_shuffles=self.shuffles,
            half_arithmetic=self.halves,
            quantizing_gemv=self.dot and self.stages and self.local_bytes,
            staged_blocks=self.chunk and not self.matrix,
            block_matrix_dots=self.matrix and self.dot,
            block_matrix_units=self.matrix and not self.dot,
        )

    @property
    def items_per_row(self) -> int:
        return self.work_group[0]

    @property
    def panel(self) -> int:
        """The columns that lie together. All schedules of a device have the same."""
        return GPU_PANEL if self.vectors == 1 or self.matrix else self.tile

    @property
    def tile(self) -> int:
        return self.vectors * self.width

    def items(self, p: BlockProduct) -> Shape:
        panels = ceil_div(p.n, self.panel)
        if self.splits:
            return ceil_div(panels, self.block) * self.work_group[0], 1
        across, down = panels * self.panel // self.tile, ceil_div(p.m, self.rows * self.block)
        return across, down, *self.work_group[2:]
