"""Schedules of tiled GEMMs on a GPU, with estimates of what each asks of one work-item.

A *word* is what one multiply takes from each operand: a number, or several packed into 32 bits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.families.gemm.matrix_units import (
    BLOCK,
    MATRIX_UNITS,
    MatrixUnit,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.texels import view_path
from gpuacc.backends.opencl.compiler.target import ceil_div, paths
from gpuacc.devices.vendors import Architecture
from gpuacc.graph import Shape
from gpuacc.graph.sizes import divides, same

CHUNK = 16
"""The words of each sum that a work-group stages at a time, and the lanes of a sub-group."""
_OTHER_REGISTERS = 20
"""Two vectors of weights, counters, addresses, and the tile's place."""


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
    unroll: int = 1
    """The steps in one pass of the loop, whose loads are then under way together."""
    width = 4
    gathers = in_runs = False
    kind = template = "gpu"

    @property
    def together(self) -> int:
        """The channels in a word."""
        return 4 if self.dot else 1

    @property
    def group_size(self) -> int:
        return math.prod(self.work_group)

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

    @property
    def is_slow_to_build(self) -> bool:
        """Bytes that are multiplied one by one make long code, which may take many seconds."""
        return self.dot == "parts" and (self.kind != "gpu" or self.rows * self.vectors > 8)

    def words(self, p: Gemm) -> int:
        """Counts the words of one tap. The last is padded if the channels do not fill it."""
        return ceil_div(p.k_per_tap, self.together)

    def step(self, p: Gemm) -> int:
        """Counts the words of the input in one load."""
        widths = (8, 4, 2, 1) if self.halves else (4, 2, 1)
        return next(n for n in widths if divides(n, self.words(p)))

    def loop_step(self, p: Gemm) -> int:
        """Counts the words in one step of the loop, which takes a photo's three channels whole."""
        return 3 if same(self.words(p), 3) else self.step(p)

    def items(self, p: Gemm) -> Shape:
        across, _, splits = self.work_group
        return ceil_div(p.n, self.panel) * across, ceil_div(p.m, self.rows), p.groups * splits

    @property
    def registers(self) -> int:
        """Each row has its sums, a vector of the input and a 64-bit pointer."""
        ahead = 2 * (self.unroll - 1) * (self.rows + 4 * self.vectors)  # Half of their operands.
        return self.rows * (4 * self.vectors + 6) + ahead + _OTHER_REGISTERS

    @property
    def steps_in_flight(self) -> int:
        """The steps of four words whose loads are waited for together."""
        return self.unroll

    def step_cost(self, gpu: Architecture) -> float:
        """Estimates a step of four words, in multiply-adds. A shared load costs less."""
        across, down, _ = self.work_group
        inputs = self.rows * self.input_cost(gpu, 1 + 2 / across)
        weights = 4 * self.vectors * gpu.load_cost * (1 + 2 / down)
        return 16 * self.rows * self.vectors + inputs + weights

    def input_cost(self, gpu: Architecture, loads: float) -> float:
        return gpu.load_cost * loads


@dataclass(frozen=True)
class ViewingTiles(GpuTiles):
    """The input is read through an image, four words to a texel."""

    view: int = 2
    """The image's dimensions."""
    has_taps: bool = False
    """Whether the estimates count a choice between each word and padding."""
    kind = "gpu_viewing"

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {view_path(self.view)}

    @property
    def registers(self) -> int:
        """Each row's float16 values come in two texels, which wait for the choice of padding."""
        return super().registers + 2 * self.rows * (self.halves and self.has_taps)

    def input_cost(self, gpu: Architecture, loads: float) -> float:
        return gpu.texel_cost(loads) + 4 * self.has_taps


@dataclass(frozen=True)
class SubGroupTiles(GpuTiles):
    """Each lane of a sub-group loads one word of the input, and hands it round."""

    kind = template = "gpu_sub_groups"
    reads_blocks = False

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {"sub_groups"}

    @property
    def registers(self) -> int:
        """Intel's limit counts registers of 8 lanes, so a sub-group's value takes two."""
        weights = 4 * self.vectors * min(CHUNK // self.rows, 4)
        # With dots, Intel's compiler spills the tallest tile that fits floats.
        return 2 * (self.rows * (4 * self.vectors + 2 + bool(self.dot)) + weights + 8)

    def step(self, p: Gemm) -> int:
        """A tall tile takes short steps, since a step's weights all wait in registers."""
        return min(super().step(p), CHUNK // self.rows * (2 if self.halves else 1))

    def step_cost(self, gpu: Architecture) -> float:
        # A broadcast is part of the multiply. One load serves four rows.
        loads = self.rows / 4 + 4 * self.vectors * (1 + 2 / self.work_group[1])
        return 16 * self.rows * self.vectors + gpu.load_cost * loads


@dataclass(frozen=True)
class BlockReadingTiles(SubGroupTiles):
    """The sub-group loads its weights from one address, which leaves a lane every 16th column.

    Intel's compiler needs about as many instructions either way, so the estimate is the same.
    """

    kind = "gpu_block_reads"
    reads_blocks = True

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {"block_reads"}


@dataclass(frozen=True)
class StagedTiles(GpuTiles):
    """The work-group loads a chunk of both operands into local memory, and multiplies there."""

    kind = template = "gpu_staged"
    steps_in_flight = CHUNK // 4

    @property
    def registers(self) -> int:
        """A work-item's share of the next chunk waits in registers too."""
        across, down, _ = self.work_group
        share = CHUNK * self.rows // across + 4 * CHUNK * self.vectors // down
        # Compilers keep the share's addresses, and Intel's more weights for its dot instruction.
        return super().registers + share + 10 + 32 * (self.dot == "khronos")

    def step_cost(self, gpu: Architecture) -> float:
        across, down, _ = self.work_group
        staging = 4 * gpu.load_cost * (self.rows / across + 4 * self.vectors / down) + 16
        reads = gpu.local_load_cost * (self.rows + 4 * self.vectors)
        return 16 * self.rows * self.vectors + reads + staging


@dataclass(frozen=True)
class MatrixTiles(StagedTiles):
    """Each warp of 32 multiplies staged float16 or 8-bit values in NVIDIA's matrix units."""

    kind = template = "gpu_matrix"

    @property
    def together(self) -> int:
        return 4 if self.dot else 2

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(matrix_dots=self.dot, matrix_units=not self.dot, local_memory=True)

    def step_cost(self, gpu: Architecture) -> float:
        return super().step_cost(gpu) - 14 * self.rows * self.vectors


@dataclass(frozen=True)
class WaveTiles(GpuTiles):
    """Each row of the work-group is a wave, which multiplies in Intel's or AMD's matrix units.

    A lane loads its own pixels, and the weights come straight from memory too.
    """

    unit: str = ""
    """A name in `MATRIX_UNITS`."""
    kind = template = "gpu_waves"
    steps_in_flight = BLOCK // 4

    @property
    def instruction(self) -> MatrixUnit:
        return MATRIX_UNITS[self.unit]

    @property
    def together(self) -> int:
        return 4 if self.dot else 2

    @property
    def panel(self) -> int:
        return self.instruction.lanes // self.instruction.pixels * self.vectors * self.width

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | {self.instruction.path + ("_dots" if self.dot else "_float16")}

    def items(self, p: Gemm) -> Shape:
        unit, panels = self.instruction, ceil_div(p.n, self.panel)
        return panels * unit.lanes, ceil_div(p.m, self.rows * unit.pixels), p.groups

    @property
    def registers(self) -> int:
        """Each row has its sums, a block and its place. Compilers load all fragments at once."""
        fragments = self.vectors // 2 * self.instruction.fragment_registers
        return self.rows * (4 * self.vectors + BLOCK + 4) + fragments + _OTHER_REGISTERS

    def step_cost(self, gpu: Architecture) -> float:
        unit = self.instruction
        inputs = self.rows * (1 + 2 * unit.pixels / unit.lanes)
        weights = self.vectors * unit.fragment_registers / 16 * (1 + 2 / self.work_group[1])
        products = 16 * self.rows * self.vectors * unit.slots[bool(self.dot)]
        return products + gpu.load_cost * (inputs + weights)
