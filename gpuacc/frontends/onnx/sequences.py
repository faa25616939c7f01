"""Sequences of tensors, as PyTorch writes chunk, split and unbind. No layer ever sees one."""

from __future__ import annotations

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, TensorSequence
from gpuacc.graph import Tensor


def empty(op: OnnxOperation) -> TensorSequence:
    op.ignore("dtype")
    return TensorSequence(())


def split(op: OnnxOperation) -> TensorSequence:
    x, axis, keeps_axis = op[0], op.axis(0), op.get("keepdims", 1) or op.optional(1)
    if op.optional(1) and op[1].info.rank:
        sizes = op.integers(1)
    elif (size := op.scalar(1, 1)) > 0:
        whole, rest = divmod(x.shape[axis], size)
        op.network.tally.add(0, whole)
        sizes = (size,) * whole + ((rest,) if rest else ())
    else:
        raise ModelError(f"the parts' size, {size}, is not positive")
    parts = op.add_all(layers.Splitter(axis, sizes), x) if sizes else ()
    return TensorSequence(parts if keeps_axis else tuple(op.taken(p, axis, 0) for p in parts))


def at(op: OnnxOperation) -> Tensor:
    items = op.sequence(0)
    if not op[1].is_static and len({item.info for item in items}) == 1:
        return op.gather(op.stacked(items), op.reshaped(op[1], ()), 0)
    return items[_position(op, 1, len(items) - 1)]


def insert(op: OnnxOperation) -> TensorSequence:
    items = op.sequence(0)
    place = _position(op, 2, len(items))
    return TensorSequence((*items[:place], op[1], *items[place:]))


def erase(op: OnnxOperation) -> TensorSequence:
    items = op.sequence(0)
    place = _position(op, 1, len(items) - 1)
    return TensorSequence(items[:place] + items[place + 1 :])


def concat(op: OnnxOperation) -> Tensor:
    items, axis = op.sequence(0), op.get("axis")
    if not items:
        raise ModelError("the sequence is empty")
    return op.add(layers.Stack(axis) if op.get("new_axis", 0) else layers.Concat(axis), *items)


def map_(op: OnnxOperation) -> list[TensorSequence]:
    """Converts SequenceMap. An input that is a tensor is passed to every item."""
    body, count = op.get("body"), len(op.sequence(0))
    columns = [(x,) * count if x else op.sequence(i) for i, x in enumerate(op.operands)]
    if any(len(column) != count for column in columns):
        raise ModelError("the sequences differ in length")
    rows = [
        op.scope.trace(body, items, f"{op.node.name}[{index}]")
        for index, items in enumerate(zip(*columns, strict=True))
    ]
    return [TensorSequence(tuple(row[i] for row in rows)) for i in range(len(body.outputs))]


def _position(op: OnnxOperation, operand: int, last: int) -> int:
    """Reads a position in the input sequence, from 0 to `last`, which is also the default."""
    count, place = len(op.sequence(0)), int(op.scalar(operand, last))
    if not -count <= place <= last:
        raise ModelError(f"position {place} is outside a sequence of {count}")
    return place + count if place < 0 else place


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": concat,
    "SequenceAt": at,
    "SequenceConstruct": lambda op: TensorSequence(tuple(op.present())),
    "SequenceEmpty": empty,
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda op: Tensor.of(np.int64(len(op.sequence(0)))),
    "SequenceMap": map_,
    "SplitToSequence": split,
}
