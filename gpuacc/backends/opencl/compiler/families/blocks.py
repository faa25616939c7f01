"""GEMMs whose weights stay packed in any `WeightFormat`, and are unpacked in registers.

A *slice* is the 16 or 32 terms of a sum that the kernels take at a time, all from one block. Where
the input is quantized, a slice of it is its signed bytes, in the order in which the codes unpack,
then its scale and its total.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, Site, c, emit
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.cpu import LONGEST_ON_STACK
from gpuacc.backends.opencl.compiler.families.gemm.instructions import (
    BLOCK_DOTS,
    offered,
    vector_registers,
)
from gpuacc.backends.opencl.compiler.families.gemm.panels import in_panels
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.weighted import narrowed
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div, paths
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import same, typical
from gpuacc.layers import BlockFullyConnected, DequantizeBlocks
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.formats import Unpacking, WeightFormat

_GPU_PANEL = 16
"""A word of each of these columns fills a cache line."""
_LONGEST_IN_LOCAL_MEMORY = 3072
"""A longer staged input would leave room for too few work-groups."""
_CPU_BLOCK_ROWS = 128
_TALLEST = 8
"""The rows of a CPU's tile whose float sums fit 32 registers."""


@dataclass(frozen=True)
class BlockProduct:
    """The problem of an input [M, K] and weights [K, N], whose blocks lie along K."""

    m: int
    n: int
    k: int
    block: int
    format: WeightFormat
    roundings: int = 0
    """0 keeps the input as floats, 1 quantizes it, and 2 also quantizes what that lost."""
    groups = 1

    @property
    def slice(self) -> int:
        return math.gcd(self.block, 32)

    @property
    def slices(self) -> int:
        return self.k // self.slice

    @property
    def quantized_words(self) -> int:
        """The 32-bit words in one slice of the quantized input."""
        return self.slice // 4 + 2

    @property
    def is_cpu_gemv(self) -> bool:
        return same(self.m, 1) and self.k <= 2 * LONGEST_ON_STACK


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
    """A GEMM's tiles, or a GEMV's panels, that one work-item takes."""
    splits: int = 0
    """For a GEMV, the work-items that share each sum."""
    stages: bool = False
    """Whether a GEMV's work-group first computes the input for itself."""
    local_bytes: int = 0
    whole_steps: bool = False
    """Whether a GPU's GEMM has all the loads of a slice under way together."""
    shuffles: bool = False
    """Whether a CPU looks the levels of codes up with a shuffle of bytes."""
    kind = "blocks"
    rows_per_group = 1
    sub_groups = False

    @property
    def fast_paths(self) -> frozenset[str]:
        is_instruction = self.dot not in ("", "parts")
        dot = {f"dot_{self.dot}": is_instruction}
        return paths(**dot, local_memory=self.local_bytes, byte_shuffles=self.shuffles)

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


def _dots(p: BlockProduct, target: Target) -> list[str]:
    """Returns the instructions for which it pays to quantize the input, the best first."""
    form = p.format
    if target.for_cpu and (form.has_quads or form.lookup):
        rows = {name: BLOCK_DOTS[name] for name in offered(BLOCK_DOTS, target)}
        serving = (name for name, row in rows.items() if form.level_bits in row.level_bits)
        return [name for name in serving if rows[name].rows == 1 or not p.is_cpu_gemv]
    is_slower = same(p.m, 1) or target.architecture.dots == "none"
    return [] if is_slower or not form.has_quads else int8.offered_dots(target.profile)


def _roundings(p: BlockProduct, target: Target) -> int:
    """Settles how the input is quantized, so that every schedule gives the same answer."""
    best = next((dot for dot in _dots(p, target) if target.allows(f"dot_{dot}")), None)
    if not best or (p.format.lookup and not target.allows("byte_shuffles")):
        return 0
    return 2 if target.for_cpu and p.is_cpu_gemv and BLOCK_DOTS[best].refines_gemv else 1


def _cpu_schedules(p: BlockProduct, dot: str, target: Target) -> list[BlockTiles]:
    width, shuffles = target.vector_width, bool(p.format.lookup) and dot not in ("", "parts")
    s = BlockTiles(1, 3 if width == 16 else 2, width, (1, 1), dot, shuffles=shuffles)
    if p.is_cpu_gemv:
        panels, cores = ceil_div(p.n, s.panel), target.profile.compute_units
        blocks = (ceil_div(panels, cores * share) for share in (2, 1, 4))
        return [replace(s, block=n, splits=1, stages=True) for n in blocks]
    tallest = (BLOCK_DOTS[dot].tallest if dot else _TALLEST) * vector_registers(target) // 32
    heights = (min(n, typical(p.m)) for n in (tallest, tallest * 3 // 4))
    return [replace(s, rows=n, block=_CPU_BLOCK_ROWS // n) for n in heights]


def _nearest(wanted: float, counts: Sequence[int]) -> list[int]:
    return sorted(counts, key=lambda count: abs(math.log(count / wanted)))


def _gpu_gemvs(p: BlockProduct, target: Target) -> list[BlockTiles]:
    # Where the GPU has room, idle work-items cost less than a second slice for a few.
    wanted, across = min(4 * target.busy_items / p.n, 1.4 * p.slices), _GPU_PANEL // 4
    shared = [
        BlockTiles(1, 1, 4, (across * splits, 1), "", 1, splits, stages, size)
        for stages in (True, False)[p.k > _LONGEST_IN_LOCAL_MEMORY :]
        for splits in _nearest(wanted, (8, 16, 32, 64))
        for size in [(16 + 8 * stages) * across * splits + 4 * p.k * stages]
    ]
    return [*shared, *(BlockTiles(1, 1, 4, (size, 1)) for size in (32, 1))]


def _gpu_schedules(p: BlockProduct, dot: str, target: Target) -> list[BlockTiles]:
    if same(p.m, 1):
        return _gpu_gemvs(p, target)
    gpu, m, candidates = target.architecture, typical(p.m), []
    has_room = gpu.item_registers > 64
    for rows in (4, 8) if has_room and not dot else (4, 2) if has_room or not dot else (2,):
        s = BlockTiles(min(rows, m), 1, 4, (1, 1), dot, whole_steps=gpu.loads_ahead)
        wanted = min(8 * target.busy_items / (p.n * ceil_div(m, s.rows)), p.slices)
        candidates += [
            replace(s, work_group=(8, 4, n), local_bytes=8 * 4 * n * s.rows * 16)
            if n > 1
            else replace(s, work_group=(16, 4))
            for n in _nearest(wanted, (1, 2, 4, 8))
        ]
        candidates += [replace(s, work_group=group) for group in ((8, 16), (8, 4), (1, 1))]
    return candidates


@dataclass(frozen=True)
class QuantizeSlices(AnchorOp):
    """Quantizes each slice of a matrix's rows to signed bytes."""

    inlines_inputs = owns_output = True

    product: BlockProduct

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.product
        return TensorInfo((p.m, p.slices * p.quantized_words), np.int32)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        p = self.product
        size, names = (p.m, p.slices), {"p": p, "lanes": target.vector_width}
        return grid_spec("blocks/quantize", "quantize", size, target, names, effort=4, widest=1)


@dataclass(frozen=True)
class BlockGemm(AnchorOp):
    """Inputs: a matrix or its `QuantizeSlices`; and in panels the codes and each table."""

    product: BlockProduct
    schedule: BlockTiles

    def inlines(self, position: int, is_view: bool) -> bool:
        return self.schedule.stages and not position

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((self.product.m, self.product.n))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        p, s = self.product, self.schedule
        is_signed = int8.takes_signed_input(s.dot, target.profile)
        names = {
            "p": p,
            "operands": len(inputs),
            "is_signed": is_signed,
            "dot_function": int8.dot_function(s.dot, is_signed),
            "sum_dtype": np.float32,
            "norm": None,
        }
        kind = "gemv" if s.splits else "gemm"
        template = f"blocks/{'cpu' if target.for_cpu else 'gpu'}_{kind}"
        label = f"{kind}_int{p.format.bits}_{s.rows}x{s.tile}"
        return KernelSpec(template, label, s, s.items(p), names, bool(p.roundings))


@lower.register
def _(
    layer: BlockFullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x, codes, *tables), y = inputs, layer.infer([tensor.info for tensor in inputs])
    n, blocks, _ = map(int, codes.shape)
    block, depth = int(layer.block_size(codes.info)), int(x.shape[-1])
    p = BlockProduct(m := math.prod(x.shape[:-1]), n, blocks * block, block, layer.format)
    target.require_steps(p.k)
    if layer.may_round_input:
        p = replace(p, roundings=_roundings(p, target))
    schedules = _cpu_schedules if target.for_cpu else _gpu_schedules
    dots = [*_dots(p, target), "parts"] if p.roundings else [""]
    problem = {"kind": "block_gemm", "m": m, "n": n, "k": p.k, "block": block, "bits": layer.bits}
    problem["may_round_input"] = layer.may_round_input
    s = target.choose(problem, [s for dot in dots for s in schedules(p, dot, target)])
    rows = graph.padded(graph.reshaped(x, (m, depth)), [(0, 0), (0, p.k - depth)])
    if p.roundings and not s.stages:
        rows = graph.add(QuantizeSlices(replace(p, n=0)), rows)
    panels = [in_panels(graph, graph.reshaped(codes, (1, n, -1)), s.panel, 4)]
    panels += [in_panels(graph, graph.expanded(narrowed(graph, t), 0), s.panel) for t in tables]
    for stored, packed in zip(inputs[1:], panels, strict=True):
        graph.network.note_repacked(stored, packed)
    sums = graph.add(BlockGemm(p, s), rows, *panels)
    return graph.cast(graph.reshaped(sums, y.shape), y.dtype)


@emit.register
def _(layer: DequantizeBlocks, site: Site) -> str:
    form, y = layer.format, site.node.output.info
    byte, field = divmod(site.index, 8 // form.bits)
    position, shift = site.uniform(site.index % y.shape[-1]), site.uniform(field * form.bits)
    wide, entries = c.register_dtype(y.dtype), {}
    for n, (name, table) in enumerate(zip(form.tables, site.node.infos[1:], strict=False), 1):
        entry = site.read(n, site.index // (y.shape[-1] // table.shape[-1]))
        entries[name] = entry if table.dtype == np.uint32 else c.convert(entry, wide, site.width)
    at = Unpacking(entries, f"({position})", site.n)
    level = form.level_source(f"({site.read(0, byte)} >> ({shift}) & {2**form.bits - 1})", at)
    centred = f"({c.convert(level, wide, site.width)} - ({form.zero_source(at)}))"
    return f"{centred} * ({form.scale_source(at)}) - ({form.minimum_source(at) or 0})"
