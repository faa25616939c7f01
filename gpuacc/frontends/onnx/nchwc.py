"""The operators of `com.microsoft.nchwc`, which ONNX Runtime saves at its highest level.

There images are stored in blocks of channels, and so are filters. Here images stay NCHW, with their
channels padded to whole blocks, and the filters are put back in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx import fused
from gpuacc.frontends.onnx.file import Graph, Node
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor

DOMAIN = "com.microsoft.nchwc."
_POOLINGS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


def with_block_size(graph: Graph, has_filters: bool) -> Graph:
    """Adds a `block_size` attribute to the nodes that need one.

    The file does not state the size, which depends on the processor that wrote it, so it is
    inferred from the shapes.
    """
    size = next(_evidence(graph), 0) if has_filters else 1
    if not size:
        raise UnsupportedError(
            "ONNX Runtime saved its filters in blocks of 8 or 16 channels, and the file does not "
            "say which. Use the original model, or optimize that again with "
            "graph_optimization_level set to ORT_ENABLE_EXTENDED, not ORT_ENABLE_ALL"
        )
    return _rewritten(graph, size)


def _with_layouts(graph: Graph) -> Iterator[tuple[Node, bool]]:
    """Yields each node, and whether it reads a blocked image. Ordinary operators pass those on."""
    blocked: set[str] = set()
    for node in graph.nodes:
        reads_blocks = not blocked.isdisjoint(node.inputs)
        if (reads_blocks or node.kind.startswith(DOMAIN)) and node.kind != f"{DOMAIN}ReorderOutput":
            blocked.update(filter(None, node.outputs))
        yield node, bool(node.inputs) and node.inputs[0] in blocked


def _evidence(graph: Graph) -> Iterator[int]:
    """Yields the block size, 8 or 16, for each node whose shapes fit only one of them."""
    filters = {}
    for node, is_blocked in _with_layouts(graph):
        second = graph.constants.get(node.inputs[1]) if len(node.inputs) > 1 else None
        for value in node.attributes.values():
            if isinstance(value, Graph):
                yield from _evidence(value)
        if node.kind == f"{DOMAIN}Conv" and second and second.info.rank == 4:
            (count, depth, _, _), groups = second.shape, node.attributes.get("group", 1)
            filters[node.outputs[0]] = count
            if count % 16 or (is_blocked and 1 < depth < 16):
                yield 8
            elif groups == 1 and not is_blocked and depth >= 8:
                yield 16
        elif node.kind == f"{DOMAIN}ReorderOutput" and is_blocked:
            if filters.get(node.inputs[0], 0) - node.attributes.get("channels", 0) >= 8:
                yield 16
        elif node.kind == "Reshape" and is_blocked and second and second.shape == (5,):
            yield from {8, 16}.intersection(np.asarray(second.data)[-1:].tolist())


def _rewritten(graph: Graph, size: int) -> Graph:
    def rewritten(node: Node, is_blocked: bool) -> Node:
        # This Reshape only exposes the blocks for a broadcast.
        if node.kind == "Reshape" and is_blocked:
            return Node("Identity", node.name, node.inputs[:1], node.outputs, {})
        attributes: dict[str, Any] = {
            name: _rewritten(value, size) if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        if node.kind in (f"{DOMAIN}Conv", f"{DOMAIN}ReorderInput"):
            attributes["block_size"] = size
        return replace(node, attributes=attributes)

    return replace(graph, nodes=tuple(rewritten(*pair) for pair in _with_layouts(graph)))


def reorder_input(op: OnnxOperation) -> Tensor:
    x = op.moved(op[0], -1, 1) if op.get("channels_last", 0) else op[0]
    missing = -x.shape[1] % op.get("block_size")
    return op.padded(x, [(0, missing if axis == 1 else 0) for axis in range(x.info.rank)])


def reorder_output(op: OnnxOperation) -> Tensor:
    y = op.sliced(op[0], 1, slice(op.get("channels")))
    return op.moved(y, 1, -1) if op.get("channels_last", 0) else y


def convolution(op: OnnxOperation) -> Tensor:
    """Converts a blocked Conv, after putting its filters back in the usual order.

    With block size b, filters are stored as [O / b, I / b, H, W, i, o], or as [O / b, I, H, W, o]
    if I < b.
    """
    block, (count, depth, *size) = op.get("block_size"), op[1].shape
    inner = block if depth >= block else 1
    stored = op.reshaped(op[1], (count // block, depth // inner, *size, inner, block))
    op.operands[1] = op.reshaped(op.transposed(stored, (0, 5, 1, 4, 2, 3)), op[1].shape)
    return fused.convolution(op)


def pooling(kind: str, op: OnnxOperation) -> Tensor:
    return op.applied(kind, op.operands, **op.remaining())


def upsample(op: OnnxOperation) -> Tensor:
    scales = Tensor.of(np.array(op.get("scales"), np.float32))
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op.applied("Resize", [op[0], None, scales], 13, **options | op.remaining())


CONVERTERS: dict[str, Converter] = {
    **{DOMAIN + kind: partial(pooling, kind) for kind in _POOLINGS},
    f"{DOMAIN}Conv": convolution,
    f"{DOMAIN}ReorderInput": reorder_input,
    f"{DOMAIN}ReorderOutput": reorder_output,
    f"{DOMAIN}Upsample": upsample,
}
