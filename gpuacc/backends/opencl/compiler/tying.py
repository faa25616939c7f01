"""Has an embedding read its rows from the output layer's packed weights, if they are the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.block import Site, emit
from gpuacc.backends.opencl.compiler.codegen.index import ravel
from gpuacc.backends.opencl.compiler.families.indexing import picked
from gpuacc.backends.opencl.compiler.lowering import Primitive
from gpuacc.graph import Array, Layer, Network, Tensor, TensorInfo
from gpuacc.layers import Gather
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite

_SMALLEST_BYTES = 2**16


@dataclass(frozen=True)
class GatherFromPanels(Primitive):
    """Inputs: `table` as [1, panel, word, row in panel], and indices of its rows."""

    table: TensorInfo

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return Gather(0).infer([self.table, inputs[1]])


@emit.register
def _(layer: GatherFromPanels, site: Site) -> str:
    packed, table = site.node.infos[0], layer.table
    together = 1 if table.is_float else 4
    position, column = divmod(site.index, table.size // table.shape[0])
    panel, row = divmod(picked(site, position, table.shape[0]), packed.shape[3])
    word, byte = divmod(column, together)
    shift = site.uniform(byte)
    value = site.read(0, ravel([panel, word, row], packed.shape[1:]))
    return value if together == 1 else f"as_int{site.n}({value} >> 8 * ({shift}) & 255)"


def tie_tables(network: Network) -> Network:
    nodes = network.live_nodes()
    tables = {n.inputs[0] for n in nodes if n.layer == Gather(0) and _is_large(n.inputs[0])}
    panels = [t for n in nodes for t in n.inputs if tables and _is_large(t) and t.info.rank == 4]
    tied = {table: packed for table in tables for packed in panels if _holds(packed, table)}

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if layer != Gather(0) or inputs[0] not in tied:
            return None
        return graph.add(GatherFromPanels(inputs[0].info), tied[inputs[0]], inputs[1])

    return rewrite(network, rule) if tied else network


def _is_large(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.info.nbytes >= _SMALLEST_BYTES


def _holds(packed: Tensor, table: Tensor) -> bool:
    (groups, panels, words, panel), rows = packed.shape, table.shape[0]
    is_bytes = (table.info.type_name, packed.info.type_name) == ("uint8", "uint32")
    are_floats = all(x.info.is_float and x.info.dtype.itemsize <= 4 for x in (table, packed))
    fits = words * (4 if is_bytes else 1) * rows == table.info.size
    if not ((is_bytes or are_floats) and fits and groups == 1 and panels == -(-rows // panel)):
        return False
    matrix: Array = np.asarray(table.data).reshape(rows, -1)
    matrix = np.ascontiguousarray(matrix).view(np.uint32) if is_bytes else matrix
    pieces = zip(np.asarray(packed.data)[0], range(0, rows, panel), strict=True)
    return all(np.array_equal(p.T[: rows - at], matrix[at : at + panel]) for p, at in pieces)
