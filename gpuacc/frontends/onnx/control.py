"""If, Loop and Scan. The branch that is taken is traced, and loops are unrolled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.file import Graph
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front
from gpuacc.frontends.onnx.pace import Pace
from gpuacc.graph import Tensor, limits
from gpuacc.graph.evaluate import static_value, value_of


def branch(op: OnnxOperation) -> list[Tensor]:
    otherwise, then = _graph(op, "else_branch"), _graph(op, "then_branch")
    taken = then if op.scalar(0) else otherwise
    op.scope.forecast.check_graph(taken, [], op.scope.tensors)
    return op.scope.trace(taken, [], op.node.name)


def loop(op: OnnxOperation) -> list[Tensor]:
    body, carried, trips = _graph(op, "body"), op.present(2), op.scalar(0, np.inf)
    going = op.optional(1) or Tensor.of(True)
    steps: list[list[Tensor]] = []
    op.scope.forecast.check_node(op.node, op.scope.tensors)
    # As in ONNX Runtime, the body's condition is heeded even if the node gives none.
    while len(steps) < trips and value_of(op.network, going, [*carried, *_last(steps)]).item():
        iteration = Tensor.of(np.int64(len(steps)))
        pace = Pace(op.network, len(steps), carried, [iteration])
        inputs = [iteration, Tensor.of(np.ones(going.shape, bool)), *carried]
        going, *results = _iterate(op, body, inputs, len(steps))
        if going.is_static and going.info.size == 1 and static_value(going).item():
            pace.require_room(min(trips, limits.MOST_ITERATIONS), results[: len(carried)], going)
        carried = [_settled(op, tensor) for tensor in results[: len(carried)]]
        steps.append(results[len(carried) :])
    return carried + _stacked(op, body, 1 + len(carried), steps)


def scan(op: OnnxOperation) -> list[Tensor]:
    op.scope.forecast.check_node(op.node, op.scope.tensors)
    return _scan(op, op.present()) if op.opset >= 9 else _batched_scan(op)


def _scan(op: OnnxOperation, operands: list[Tensor]) -> list[Tensor]:
    body, count = _graph(op, "body"), op.get("num_scan_inputs")
    state, scanned = operands[:-count], operands[-count:]
    axes = op.get("scan_input_axes", (0,) * count)
    directions = op.get("scan_input_directions" if op.opset >= 9 else "directions", (0,) * count)
    (length, *others) = {x.shape[axis] for x, axis in zip(scanned, axes, strict=True)}
    if others:
        raise ModelError("the scanned inputs differ in length")
    limits.require_iteration(length - 1)
    steps = []
    for step in range(length):
        pace = Pace(op.network, step, state, scanned)
        items = [
            op.taken(x, from_front(axis, x.info.rank), length - 1 - step if backward else step)
            for x, axis, backward in zip(scanned, axes, directions, strict=True)
        ]
        results = _iterate(op, body, state + items, step)
        pace.require_room(length, results[: len(state)])
        state = [_settled(op, tensor) for tensor in results[: len(state)]]
        steps.append(results[len(state) :])
    stacks = _stacked(op, body, len(state), steps)
    axes = op.get("scan_output_axes", (0,) * len(stacks))
    directions = op.get("scan_output_directions", (0,) * len(stacks))
    return state + [
        op.moved(op.sliced(y, 0, slice(None, None, -1 if backward else 1)), 0, axis)
        for y, axis, backward in zip(stacks, axes, directions, strict=True)
    ]


def _batched_scan(op: OnnxOperation) -> list[Tensor]:
    """In opset 8 every input and output has a batch axis in front."""
    if op.optional(0):
        raise UnsupportedError("sequence_lens is unsupported")
    rows = [_scan(op, [op.taken(x, 0, i) for x in op.present()]) for i in range(op[1].shape[0])]
    return [op.stacked(column) for column in zip(*rows, strict=True)]


def _graph(op: OnnxOperation, name: str) -> Graph:
    if not isinstance(graph := op.get(name), Graph):
        raise ModelError(f"attribute {name} is not a graph")
    return graph


def _iterate(op: OnnxOperation, body: Graph, inputs: list[Tensor], step: int) -> list[Tensor]:
    limits.require_iteration(step)
    return op.scope.trace(body, inputs, f"{op.node.name}[{step}]")


def _last(steps: list[list[Tensor]]) -> list[Tensor]:
    return steps[-1] if steps else []


def _settled(op: OnnxOperation, tensor: Tensor) -> Tensor:
    """A counter becomes a constant, or every iteration would evaluate all those before it."""
    is_computed = tensor.is_static and tensor.producer
    return Tensor.of(value_of(op.network, tensor)) if is_computed else tensor


def _stacked(
    op: OnnxOperation, body: Graph, first: int, steps: Sequence[Sequence[Tensor]]
) -> list[Tensor]:
    """What each step gave for the body's outputs from `first` on."""
    if steps:
        return [op.stacked(column) for column in zip(*steps, strict=True)]
    if missing := [name for name in body.outputs[first:] if name not in body.declared]:
        raise UnsupportedError(f"the body never runs, and does not declare {missing[0]!r}")
    infos = [body.declared[name] for name in body.outputs[first:]]
    shapes = [() if info.has_rank(0) else [n or 0 for n in info.shape] for info in infos]
    return [Tensor.of(np.empty((0, *s), i.dtype)) for s, i in zip(shapes, infos, strict=True)]


CONVERTERS: dict[str, Converter] = {"If": branch, "Loop": loop, "Scan": scan}
