"""Settles the arithmetic of a GEMM over packed weights, and lowers it to anchor ops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, Site, c, emit
from gpuacc.backends.opencl.compiler.families.blocks import cpu, gpu
from gpuacc.backends.opencl.compiler.families.blocks.problem import BlockProduct, BlockTiles
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.panels import in_panels
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.weighted import is_between_halves, narrowed
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Problem, Target, ceil_div
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.layers import BlockFullyConnected, DequantizeBlocks
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.formats import Unpacking


@dataclass(frozen=True)
class QuantizeSlices(AnchorOp):
    """Quantizes each slice of a matrix's rows to signed bytes."""

    inlines_inputs = owns_output = True

    product: BlockProduct

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.product
        return TensorInfo((ceil_div(p.m, p.band), p.slices * p.line), np.int32)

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
            "half_multiply_add": target.architecture.half_multiply_add,
            "steps_pointers": target.architecture.steps_pointers,
            "has_few_registers": target.architecture.item_registers <= 64,
            "sum_dtype": np.float32,
            "norm": None,
        }
        kind = "gemv" if s.splits else "gemm"
        way = "matrix" if s.matrix else "staged" if s.chunk else kind
        template = f"blocks/{'cpu' if target.for_cpu else 'gpu'}_{way}"
        label = f"{kind}_int{p.format.bits}_{s.rows}x{s.tile}"
        return KernelSpec(template, label, s, s.items(p), names, bool(p.roundings))


def _dots(p: BlockProduct, target: Target) -> list[str]:
    if not (p.format.has_quads or p.format.lookup):
        return []
    return cpu.dots(p, target) if target.for_cpu else gpu.dots(p, target)


def _settled(p: BlockProduct, may_round: bool, is_halved: bool, target: Target) -> BlockProduct:
    """Settles how products are made, so that every schedule gives the same answer."""
    working = (dot for dot in _dots(p, target) if target.allows(f"dot_{dot}"))
    if may_round and (best := next(working, None)):
        return replace(p, roundings=cpu.roundings(p, best, target) if target.for_cpu else 1)
    # NVIDIA's matrix units make exact products of float16, so its other schedules must too.
    has_halves = target.profile.float16 and not quirks_of(target.profile).inline_ptx
    # Looking a level up takes far longer than multiplying it, in any type.
    may_halve = is_halved and has_halves and not p.format.lookup
    return replace(p, halves=may_halve and target.allows("half_arithmetic"))


def _choose(p: BlockProduct, problem: Problem, is_halved: bool, target: Target) -> BlockTiles:
    dots = [*_dots(p, target), "parts"] if p.roundings else [""]
    if target.for_cpu:
        return target.choose(problem, [s for dot in dots for s in cpu.schedules(p, dot, target)])
    # The matrix instruction for float16 takes whole words of codes from each of four lanes.
    fills_lanes = is_halved and p.slice == 32 and p.format.bits >= 4
    takes_halves = fills_lanes and quirks_of(target.profile).inline_ptx
    ways = [(dot, dot == "nvidia" if dot else takes_halves) for dot in dots]
    best = [s for way in ways for s in gpu.schedules(p, *way, target)]

    def others() -> Iterator[BlockTiles]:
        return (s for way in ways for s in gpu.every_schedule(p, *way, target))

    return target.choose(problem, best, others, gpu.estimator_of(p))


@lower.register
def _(
    layer: BlockFullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x, codes, *tables), y = inputs, layer.infer([tensor.info for tensor in inputs])
    n, blocks, _ = map(int, codes.shape)
    block, depth = int(layer.block_size(codes.info)), int(x.shape[-1])
    m = math.prod(x.shape[:-1])
    p = BlockProduct(m, n, blocks * block, block, layer.format, target.for_cpu)
    target.require_steps(p.k)
    rows = graph.padded(graph.reshaped(x, (m, depth)), [(0, 0), (0, p.k - depth)])
    is_halved = not target.for_cpu and is_between_halves(graph, rows, target)
    p = _settled(p, layer.may_round_input, is_halved, target)
    problem = {"kind": "block_gemm", "m": m, "n": n, "k": p.k, "block": block, "bits": layer.bits}
    problem["may_round_input"] = layer.may_round_input
    s = _choose(p, problem, is_halved, target)
    if target.for_cpu:
        p = replace(p, widens=cpu.widens(s.dot))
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
