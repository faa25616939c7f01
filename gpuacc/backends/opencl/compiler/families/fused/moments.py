"""A GPU's GEMM that summarizes its result as it stores it, for the normalization after it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.choices import Fused
from gpuacc.backends.opencl.compiler.codegen.arguments import Part
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels, Offer
from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles
from gpuacc.backends.opencl.compiler.families.gemm.tiled import TiledGemm
from gpuacc.backends.opencl.compiler.families.summaries import PieceSummaries
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Times, ceil_div, round_up
from gpuacc.graph import Node
from gpuacc.graph.sizes import divides, same, typical
from gpuacc.layers import Transpose

_SLOTS_PER_VECTOR = 14


def offers(kernels: Kernels) -> Iterator[Offer]:
    writers = {group.output: group for group in kernels.groups}
    for reader in kernels.groups:
        match reader.nodes:
            case [Node(layer=PieceSummaries(statistic="moments") as summary) as node]:
                writer = writers.get(node.inputs[0])
                if writer and (offer := _offer(kernels, writer, reader, summary)):
                    yield offer


def _offer(kernels: Kernels, writer: Group, reader: Group, summary: PieceSummaries) -> Offer | None:
    node = writer.anchors[0] if len(writer.anchors) == 1 else None
    if not (node and isinstance(node.layer, TiledGemm)):
        return None
    layer, p, s, target = node.layer, node.layer.gemm, node.layer.schedule, kernels.target
    if not (isinstance(s, GpuTiles) and s.template == "gpu"):
        return None
    (batch, height, width, channels), (_, down, splits) = writer.output.shape, s.work_group
    # No piece may lie in two work-groups, or in two images.
    is_whole = same(batch, 1) or divides(summary.piece, height * width)
    is_whole = (
        is_whole and splits == 1 and down * s.rows % summary.piece == summary.piece % s.rows == 0
    )
    is_plain = p.groups == 1 and same(channels, p.n) and divides(4, p.n)
    is_moved = any(isinstance(each.layer, Transpose) for each in writer.after_anchors)
    if not (is_whole and is_plain and reader.output.info.dtype.itemsize == 4) or is_moved:
        return None
    profile, gpu = target.profile, target.architecture
    vectors, held = typical(writer.output.info.size) / 4, s.group_size * s.rows * s.vectors
    each = _SLOTS_PER_VECTOR + gpu.load_cost
    pieces = ceil_div(int(vectors), summary.piece)
    apart = costs.grid_cycles(profile, pieces, summary.piece * each, ceil_div(summary.piece, 4))
    apart += kernels.traffic(writer.output) + costs.launch_cycles(profile)
    # Few of a work-group's items summarize, but the rest of their wave waits for them.
    summing = round_up(s.work_group[0], gpu.simd_width) / s.work_group[0]
    fused = costs.issue_cycles(profile, vectors * (summing * each + 2 * gpu.load_cost))

    def merge(choice: Fused) -> Group:
        spec = layer.kernel_spec(node.infos, target)
        names = {"summary": summary, "summaries": reader.output, "dtype": reader.output.info.dtype}
        label, names = f"{spec.label}_moments", {**spec.names, **names}
        spec = replace(spec, label=label, names=names, fast_paths=choice.fast_paths)
        part = replace(Part.all_of(reader.output), origins=reader.nodes[0].origins)
        return replace(writer, parts=[*writer.parts, part], spec=spec)

    problem = p.problem("stored_moments") | {"merged": summary.merged}
    choice = Fused("stored_moments", s.work_group, 16 * held)
    return Offer((reader, writer), problem, [choice], Times(apart, fused), merge)
