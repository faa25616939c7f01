"""Products with weights that stay packed in blocks, and are unpacked in registers.

A *step* is the 16 or 32 terms of a sum that share a scale. Where the input may be rounded, a step
of it is its signed bytes, in the order in which the weights unpack, then its scale and its total.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.cpu import LONGEST_ON_STACK
from gpuacc.backends.opencl.compiler.families.gemm.tiled import in_panels
from gpuacc.backends.opencl.compiler.families.grid import choose_grid
from gpuacc.backends.opencl.compiler.families.weighted import narrowed
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div, paths
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import same, typical
from gpuacc.layers import BlockFullyConnected
from gpuacc.passes.rewrite import Replacement, Rewriter

_GPU_PANEL = 16
"""A word of each of these columns fills a cache line."""
_LONGEST_IN_LOCAL_MEMORY = 3072
"""More would leave room for too few work-groups."""
_CPU_BLOCK_ROWS = 128
_BYTES_AHEAD = 4096
"""How far a CPU's GEMV fetches its weights before it uses them."""


@dataclass(frozen=True)
class BlockProduct:
    """[M, K] times [K, N]."""

    m: int
    n: int
    k: int
    block: int
    bits: int
    may_round_input: bool
    groups = 1

    @property
    def step(self) -> int:
        return math.gcd(self.block, 32)

    @property
    def steps(self) -> int:
        return self.k // self.step

    @property
    def rounded_words(self) -> int:
        """Of one step of the rounded input."""
        return self.step // 4 + 2


@dataclass(frozen=True)
class BlockTiles:
    """A work-item holds `rows` by `vectors` registers of sums."""

    rows: int
    vectors: int
    width: int
    work_group: tuple[int, ...]
    """A GEMM's work-items across the columns, down the rows and, if it is shared, along the sum."""
    dot: str = ""
    """Whose instruction multiplies rounded inputs. Without one, the weights become floats."""
    block: int = 1
    """A GEMM's tiles, or a GEMV's panels, that one work-item takes."""
    splits: int = 0
    """For a GEMV, the work-items that share each sum."""
    stages: bool = False
    """Whether a GEMV's work-group first computes the input for itself."""
    local_bytes: int = 0
    whole_steps: bool = False
    """Whether a GPU's GEMM has all the loads of a step under way together."""
    kind = "blocks"
    rows_per_group = 1
    sub_groups = False

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(**{f"dot_{self.dot}": self.dot}, local_memory=self.local_bytes)

    @property
    def items_per_row(self) -> int:
        return self.work_group[0]

    @property
    def panel(self) -> int:
        """The columns that lie together. All schedules of a device have the same."""
        return _GPU_PANEL if self.vectors == 1 else self.tile

    @property
    def tile(self) -> int:
        return self.vectors * self.width

    def items(self, p: BlockProduct) -> Shape:
        panels = ceil_div(p.n, self.panel)
        if self.splits:
            return ceil_div(panels, self.block) * self.work_group[0], 1
        across, down = panels * self.panel // self.tile, ceil_div(p.m, self.rows * self.block)
        return across, down, *self.work_group[2:]


def _cpu_schedules(p: BlockProduct, target: Target) -> list[BlockTiles]:
    features, width = target.profile.cpu_features, target.vector_width
    # Only x86 has vectors of eight floats.
    dots = ["vnni"] * ("AVX512VNNI" in features) + ["pmaddubsw"] * (width >= 8 and p.bits < 8)
    vectors, candidates = 3 if width == 16 else 2, []
    for dot in [*dots * p.may_round_input, ""]:
        if same(p.m, 1) and p.k <= 2 * LONGEST_ON_STACK:
            panels, cores = ceil_div(p.n, vectors * width), target.profile.compute_units
            blocks = (ceil_div(panels, cores * share) for share in (2, 1, 4))
            candidates += [BlockTiles(1, vectors, width, (1, 1), dot, n, 1, True) for n in blocks]
            continue
        # Products of bytes need a second set of sums.
        tallest = (8 if width == 16 else 4) // (2 if dot else 1)
        for rows in (min(n, typical(p.m)) for n in (tallest, tallest * 3 // 4)):
            candidates.append(
                BlockTiles(rows, vectors, width, (1, 1), dot, _CPU_BLOCK_ROWS // rows)
            )
    return candidates


def _nearest(wanted: float, counts: Sequence[int]) -> list[int]:
    return sorted(counts, key=lambda count: abs(math.log(count / wanted)))


def _gpu_gemvs(p: BlockProduct, target: Target) -> list[BlockTiles]:
    # Where the GPU has room, idle work-items cost less than a second step for a few.
    wanted, across = min(4 * target.busy_items / p.n, 1.4 * p.steps), _GPU_PANEL // 4
    shared = [
        BlockTiles(1, 1, 4, (across * splits, 1), "", 1, splits, stages, size)
        for stages in (True, False)[p.k > _LONGEST_IN_LOCAL_MEMORY :]
        for splits in _nearest(wanted, (8, 16, 32, 64))
        for size in [(16 + 8 * stages) * across * splits + 4 * p.k * stages]
    ]
    return [*shared, *(BlockTiles(1, 1, 4, (size, 1)) for size in (32, 1))]


def _gpu_schedules(p: BlockProduct, target: Target) -> list[BlockTiles]:
    if same(p.m, 1):
        return _gpu_gemvs(p, target)
    gpu, m, candidates = target.architecture, typical(p.m), []
    dots = int8.offered_dots(target.profile) * (p.may_round_input and gpu.dots != "none")
    has_room = gpu.item_registers > 64
    for dot in (*dots, ""):
        for rows in (4, 8) if has_room and not dot else (4, 2) if has_room or not dot else (2,):
            s = BlockTiles(min(rows, m), 1, 4, (1, 1), dot, whole_steps=gpu.loads_ahead)
            wanted = min(8 * target.busy_items / (p.n * ceil_div(m, s.rows)), p.steps)
            candidates += [
                replace(s, work_group=(8, 4, n), local_bytes=8 * 4 * n * s.rows * 16)
                if n > 1
                else replace(s, work_group=(16, 4))
                for n in _nearest(wanted, (1, 2, 4, 8))
            ]
            candidates += [replace(s, work_group=group) for group in ((8, 16), (8, 4), (1, 1))]
    return candidates


@dataclass(frozen=True)
class RoundedSteps(AnchorOp):
    """Rounds each step of a matrix's rows to signed bytes."""

    inlines_inputs = owns_output = True

    product: BlockProduct

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.product
        return TensorInfo((p.m, p.steps * p.rounded_words), np.int32)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        p = self.product
        schedule = choose_grid(p.m, p.steps, target, effort=4, widest=1)
        names = {"p": p, "width": target.vector_width}
        return KernelSpec(
            "blocks/round", "round_steps", schedule, schedule.items(p.m, p.steps), names
        )


@dataclass(frozen=True)
class BlockGemm(AnchorOp):
    """Inputs: a matrix or its `RoundedSteps`; and in panels the words, scales and zero points."""

    product: BlockProduct
    schedule: BlockTiles

    def inlines(self, position: int, is_view: bool) -> bool:
        return self.schedule.stages and not position

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((self.product.m, self.product.n))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        p, s = self.product, self.schedule
        is_signed = int8.takes_signed_input(s.dot, target.profile)
        names: dict[str, Any] = {
            "p": p,
            "operands": len(inputs),
            "is_signed": is_signed,
            "function": int8.SignShift(is_signed, False, 0, 0).function(s.dot),
            "for_cpu": target.for_cpu,
            "sum_dtype": np.float32,
            "norm": None,
            "AHEAD": _BYTES_AHEAD,
            "combine": combine,
        }
        kind = "gemv" if s.splits else "gemm"
        label = f"{kind}_int{p.bits}_{s.rows}x{s.tile}"
        return KernelSpec(f"blocks/{kind}", label, s, s.items(p), names, bool(s.dot))


@lower.register
def _(
    layer: BlockFullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x, packed, *factors), y = inputs, layer.infer([tensor.info for tensor in inputs])
    n, blocks, _ = map(int, packed.shape)
    block, depth = int(layer.blocks.block_size(packed.info)), int(x.shape[-1])
    m = math.prod(x.shape[:-1])
    p = BlockProduct(m, n, blocks * block, block, layer.bits, layer.may_round_input)
    target.require_steps(p.k)
    s = target.choose(
        {"kind": "block_gemm", **vars(p)},
        (_cpu_schedules if target.for_cpu else _gpu_schedules)(p, target),
    )
    rows = graph.padded(graph.reshaped(x, (m, depth)), [(0, 0), (0, p.k - depth)])
    if s.dot and not s.stages:
        rows = graph.add(RoundedSteps(replace(p, n=0)), rows)
    words = in_panels(graph, graph.reshaped(packed, (1, n, -1)), s.panel, 4)
    tables = (graph.reshaped(narrowed(graph, table), (1, n, blocks)) for table in factors)
    sums = graph.add(BlockGemm(p, s), rows, words, *(in_panels(graph, t, s.panel) for t in tables))
    return graph.cast(graph.reshaped(sums, y.shape), y.dtype)
