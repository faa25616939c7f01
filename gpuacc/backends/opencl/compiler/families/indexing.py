"""Gathers, as index maps that read their indices; and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuacc.backends.opencl.compiler.codegen import Index, KernelSpec, Site, c, emit, ravel, unravel
from gpuacc.backends.opencl.compiler.families.elementwise import combine, wrapped
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import maximum, minimum, typical
from gpuacc.layers import Gather, GatherElements, GatherNd, ScatterNd
from gpuacc.passes.rewrite import Replacement, Rewriter

_MOST_BANDS = 64


def picked(site: Site, position: Index, length: int) -> Index:
    """Returns element `position` of the indices, brought within [0, length)."""
    site.uniform(position)
    index = site.block.value(site.node.inputs[1], position, 1)
    size = site.block.arguments.size(length)
    return site.coordinate(
        f"{index} < 0 ? ({index} < -{size} ? 0 : {index} + {size})"
        f" : ({index} < {size} ? {index} : {size} - 1)",
        length,
    )


@emit.register
def _(layer: Gather, site: Site) -> str:
    data, indices = site.node.infos
    axis, shared = layer.axis % data.rank, layer.batch_dims
    batches, count = math.prod(data.shape[:shared]), math.prod(indices.shape[shared:])
    outer, inner = math.prod(data.shape[shared:axis]), math.prod(data.shape[axis + 1 :])
    batch, before, position, after = unravel(site.index, (batches, outer, count, inner))
    chosen = picked(site, batch * count + position, data.shape[axis])
    shape = batches, outer, data.shape[axis], inner
    return site.read(0, ravel([batch, before, chosen, after], shape))


@emit.register
def _(layer: GatherElements, site: Site) -> str:
    data, indices = site.node.infos
    coordinates = unravel(site.index, indices.shape)
    coordinates[layer.axis] = picked(site, site.index, data.shape[layer.axis])
    return site.read(0, ravel(coordinates, data.shape))


@emit.register
def _(layer: GatherNd, site: Site) -> str:
    (data, indices), shared = site.node.infos, layer.batch_dims
    depth = indices.shape[-1]
    lengths, inner = data.shape[shared : shared + depth], math.prod(data.shape[shared + depth :])
    position, after = divmod(site.index, inner)
    chosen = [picked(site, position * depth + axis, n) for axis, n in enumerate(lengths)]
    batch = position // math.prod(indices.shape[shared:-1]) if shared else Index()
    shape = math.prod(data.shape[:shared]), *lengths, inner
    return site.read(0, ravel([batch, *chosen, after], shape))


@dataclass(frozen=True)
class BandedScatter(AnchorOp):
    """Each work-item owns a band of the output, so updates land in order without atomics."""

    owns_output = True

    operation: str
    batch_dims: int
    piece: tuple[int, int] | None = None
    """The first update to apply in each part of the batch, and their count, if not all."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        data, indices, _ = inputs
        shared, depth = self.batch_dims, indices.shape[-1]
        lengths, batch = data.shape[shared : shared + depth], math.prod(data.shape[:shared])
        slots, columns = math.prod(lengths), math.prod(data.shape[shared + depth :])
        updates = math.prod(indices.shape[shared:-1])
        # Every band reads all its part's indices, so there are many only if the indices are few.
        wanted = target.profile.compute_units if target.for_cpu else target.busy_items
        fewest = ceil_div(min(wanted, _MOST_BANDS), max(typical(batch), 1))
        spare = 1 if target.for_cpu else 8
        affordable = maximum(spare * slots // maximum(updates * depth, 1), fewest)
        band = maximum(ceil_div(slots, affordable), 1)
        if not target.for_cpu:
            band = minimum(band, target.most_steps // 4)
        bands = ceil_div(slots, band)
        count = self.piece[1] if self.piece else updates

        def updated(width: int) -> str:
            if self.operation == "replace":
                return "update"
            combined = combine(self.operation, data.dtype, width, "old", "update")
            return wrapped(combined, data.dtype, width)

        names: dict[str, object] = {
            "band": band,
            "bands": bands,
            "batch": batch,
            "lengths": lengths,
            "slots": slots,
        }
        names |= {"count": updates, "piece": self.piece, "updated": updated}
        label, effort = f"scatter_{c.stored(data.dtype)}", band + count * depth
        size = batch * bands, columns
        return grid_spec("ordering/scatter", label, size, target, names, effort=effort)


@lower.register
def _(layer: ScatterNd, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    data, indices, updates = inputs
    if updates.info.is_empty:
        return data
    scatter, own = (
        BandedScatter(layer.operation, layer.batch_dims),
        indices.shape[layer.batch_dims :],
    )
    if target.for_cpu or math.prod(own) <= target.most_steps // 2:
        return graph.add(scatter, *inputs)
    # Each work-item goes through every update, so on a GPU they are applied a piece at a time.
    count, most = int(math.prod(own[:-1])), target.most_steps // 2 // own[-1]
    for first in range(0, count, most):
        piece = first, min(most, count - first)
        data = graph.add(replace(scatter, piece=piece), data, indices, updates)
    return data
