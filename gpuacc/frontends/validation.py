"""Checks that stop a run where the format's own runtime stops with an error on the data."""

from __future__ import annotations

from gpuacc.frontends.source import Operation
from gpuacc.graph import Shape, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import varies
from gpuacc.layers import Require, StridedSlice


def required(
    op: Operation, x: Tensor, values: Tensor, problem: str, start: int = 1, stop: int = 2
) -> Tensor:
    """`x`, in runs whose `values` are all true, or all in [start, stop) if that is given."""
    layer = Require(f"layer {op.name!r}: {problem}", start, stop)
    if values.is_static and layer.accepts(static_value(values)):
        return x
    return op.network.add(layer, x, values, name=f"{op.name}/check")


def valid_indices(op: Operation, indices: Tensor, length: int, from_end: bool = False) -> Tensor:
    """Indices into an axis. With `from_end`, a negative one counts from its end."""
    return _within(op, indices, indices, length, from_end)


def valid_coordinates(
    op: Operation, indices: Tensor, shape: Shape, from_end: bool = False
) -> Tensor:
    """Indices whose last axis holds coordinates along the first axes of `shape`."""
    checked, rank = indices, indices.info.rank
    for axis, length in enumerate(shape[: indices.shape[-1]] if rank else ()):
        column = StridedSlice.along(rank - 1, rank, axis, axis + 1)
        values = op.network.add(column, indices, name=f"{op.name}/coordinate")
        checked = _within(op, checked, values, length, from_end)
    return checked


def _within(op: Operation, x: Tensor, indices: Tensor, length: int, from_end: bool) -> Tensor:
    start = -length if from_end else 0
    bounds = "" if varies(length) else f" [{start}, {length - 1}]"
    return required(op, x, indices, f"an index is out of range{bounds}", start, length)
