"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.builder import Builder
from gpuacc.builder.control import add_if, add_loop
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.file import Graph
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front
from gpuacc.graph import Network, Tensor, TensorInfo
from gpuacc.layers.subgraph import Resizer, Tracer


def branch(op: OnnxOperation) -> Sequence[Tensor]:
    def side(name: str) -> tuple[Tracer, list[Tensor]]:
        graph = _graph(op, name)
        captured, reopen = op.scope.closure(graph)

        def tracer(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
            return reopen(network, tensors, None).trace(graph, [], f"{op.node.name}/{name}")

        return tracer, captured

    return add_if(op.network, op.name, op[0], side("then_branch"), side("else_branch"))


def loop(op: OnnxOperation) -> Sequence[Tensor]:
    """Converts Loop. As in ONNX Runtime, the body's condition applies even if the node has none."""
    body, carried, going = _graph(op, "body"), op.present(2), op.optional(1)
    captured, reopen = op.scope.closure(body)
    is_going = Tensor.of(np.ones(going.shape if going else (), bool))

    def tracer(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
        iteration, *own = tensors
        scope = reopen(network, own[len(carried) :], iteration)
        return scope.trace(body, [iteration, is_going, *own[: len(carried)]], op.node.name)

    items = _declared(body, 1 + len(carried))
    trips = op.filled(0)
    return add_loop(
        op.network, op.name, tracer, carried, captured, trips=trips, going=going, items=items
    )


def scan(op: OnnxOperation) -> list[Tensor]:
    return _scan(op, op.present()) if op.opset >= 9 else _batched_scan(op)


def _scan(op: OnnxOperation, operands: list[Tensor]) -> list[Tensor]:
    body, count = _graph(op, "body"), op.get("num_scan_inputs")
    state, scanned = operands[:-count], operands[-count:]
    axes = op.get("scan_input_axes", (0,) * count)
    axes = [from_front(axis, x.info.rank) for x, axis in zip(scanned, axes, strict=True)]
    directions = op.get("scan_input_directions" if op.opset >= 9 else "directions", (0,) * count)
    length, *others = (x.shape[axis] for x, axis in zip(scanned, axes, strict=True))
    if any(other != length for other in others):
        raise ModelError("the scanned inputs differ in length")
    captured, reopen = op.scope.closure(body)

    def tracer(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
        (iteration, *own), inner = tensors, Builder(network, op.name)
        items = [
            inner.gather(x, inner.math("sub", -1, iteration) if backward else iteration, axis)
            for x, axis, backward in zip(
                own[len(state) : len(operands)], axes, directions, strict=True
            )
        ]
        scope = reopen(network, own[len(operands) :], iteration)
        return [Tensor.of(True), *scope.trace(body, own[: len(state)] + items, op.node.name)]

    trips, items = op.size(length), _declared(body, len(state))
    results = add_loop(
        op.network, op.name, tracer, state, scanned + captured, trips=trips, items=items
    )
    stacks = results[len(state) :]
    stack_axes = op.get("scan_output_axes", (0,) * len(stacks))
    stack_directions = op.get("scan_output_directions", (0,) * len(stacks))
    return list(results[: len(state)]) + [
        op.moved(op.sliced(y, 0, slice(None, None, -1 if backward else 1)), 0, axis)
        for y, axis, backward in zip(stacks, stack_axes, stack_directions, strict=True)
    ]


def _batched_scan(op: OnnxOperation) -> list[Tensor]:
    """Converts opset 8's Scan, in which every input and output has a leading batch axis."""
    if op.optional(0):
        raise UnsupportedError("sequence_lens is unsupported")
    rows = [_scan(op, [op.taken(x, 0, i) for x in op.present()]) for i in range(op[1].shape[0])]
    return [op.stacked(column) for column in zip(*rows, strict=True)]


def _graph(op: OnnxOperation, name: str) -> Graph:
    if not isinstance(graph := op.get(name), Graph):
        raise ModelError(f"attribute {name} is not a graph")
    return graph


def _declared(body: Graph, first: int) -> list[TensorInfo]:
    """Returns the infos of a body's outputs from `first` on, with 0 for each unknown size."""
    infos = [body.declared.get(name, TensorInfo(())) for name in body.outputs[first:]]
    return [
        info.with_shape(() if info.has_rank(0) else [n or 0 for n in info.shape]) for info in infos
    ]


CONVERTERS: dict[str, Converter] = {"If": branch, "Loop": loop, "Scan": scan}
