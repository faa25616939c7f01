"""Packs the weights of every GEMM in *panels*: columns that a kernel reads side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit, ravel
from gpuacc.backends.opencl.compiler.families.indexing import picked
from gpuacc.backends.opencl.compiler.lowering import Primitive
from gpuacc.backends.opencl.compiler.target import round_up
from gpuacc.graph import Array, Layer, Tensor, TensorInfo
from gpuacc.layers import Gather
from gpuacc.passes.provenance import Rewritten, weights_key
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite


def in_panels(graph: Rewriter, matrices: Tensor, panel: int, together: int = 1) -> Tensor:
    """Packs [group, column, term] as [group, panel, word, column in panel]."""
    words = in_words(graph, matrices, panel, together)
    groups, columns, count = words.shape
    return graph.moved(graph.reshaped(words, (groups, columns // panel, panel, count)), 2, 3)


def in_blocks(graph: Rewriter, panels: Tensor, length: int) -> Tensor:
    """Repacks `in_panels` as [group, panel, block, column in panel, word in block]."""
    groups, count, words, columns = panels.shape
    padded = graph.padded(panels, ((0, 0), (0, 0), (0, -words % length), (0, 0)))
    return graph.moved(graph.reshaped(padded, (groups, count, -1, length, columns)), 3, 4)


def in_words(graph: Rewriter, matrices: Tensor, panel: int, together: int) -> Tensor:
    """Pads the columns to whole panels, and joins each `together` terms into one word."""
    _, n, k = matrices.shape
    padded = graph.padded(matrices, ((0, 0), (0, round_up(n, panel) - n), (0, -k % together)))
    return graph.add(PackWords(together), padded) if together > 1 else padded


def gather_from_panels(network: Rewritten) -> Rewritten:
    """Has an embedding read its rows from the output layer's panels, where the two are tied."""

    def panels_of(layer: Layer, inputs: Sequence[Tensor]) -> Tensor | None:
        is_table = layer == Gather(0) and inputs[0].is_constant
        found = network.repacked.get(weights_key(inputs[0])) if is_table else None
        return found and found[1]

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        panels = panels_of(layer, inputs)
        return panels and graph.add(GatherFromPanels(inputs[0].info), panels, inputs[1])

    is_tied = any(panels_of(node.layer, node.inputs) for node in network.live_nodes())
    return rewrite(network, rule) if is_tied else network


@dataclass(frozen=True)
class PackWords(Primitive):
    """Joins each `count` neighbours into one unsigned integer."""

    folds = True

    count: int

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        shape = (*x.shape[:-1], x.shape[-1] // self.count)
        return TensorInfo(shape, f"u{self.count * x.dtype.itemsize}")

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.ascontiguousarray(arrays[0]).view(self.infer(inputs).dtype)


@emit.register
def _(layer: PackWords, site: Site) -> str:
    bits = 8 * site.node.inputs[0].info.dtype.itemsize
    parts = (site.read(0, site.index * layer.count + n) for n in range(layer.count))
    word, mask = c.register_dtype(site.node.output.info.dtype), 2**bits - 1
    fields = (c.convert(f"{part} & {mask}", word, site.width) for part in parts)
    return " | ".join(f"{field} << {n * bits}" for n, field in enumerate(fields))


@dataclass(frozen=True)
class GatherFromPanels(Primitive):
    """Inputs: `table` as [1, panel, word, row in panel], and indices of its rows."""

    table: TensorInfo

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return Gather(0).infer([self.table, inputs[1]])


@emit.register
def _(layer: GatherFromPanels, site: Site) -> str:
    panels, table = site.node.infos[0], layer.table
    length = table.size // table.shape[0]
    position, column = divmod(site.index, length)
    panel, row = divmod(picked(site, position, table.shape[0]), panels.shape[3])
    word, byte = divmod(column, together := length // panels.shape[2])
    shift = site.uniform(byte)
    value = site.read(0, ravel([panel, word, row], panels.shape[1:]))
    return value if together == 1 else f"as_int{site.n}({value} >> 8 * ({shift}) & 255)"
