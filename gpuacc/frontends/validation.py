"""Checks that stop a run where the format's own runtime stops with an error on the data.

Each format has a table of them. A check replaces operands with ones that pass through `Require`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gpuacc.errors import InputError, ModelError
from gpuacc.frontends.source import Operation
from gpuacc.graph import Layer, Shape, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import varies
from gpuacc.layers import Cast, Comparison, Require, StridedSlice

Converter = TypeVar("Converter", bound=Callable[..., Any])
Check: TypeAlias = Callable[[Any], None]

UNBOUNDED = 2**31 - 1
"""The limit that stands for no limit in a range check."""


def with_checks(
    converters: Mapping[str, Converter], checks: Mapping[str, Check]
) -> dict[str, Converter]:
    """Returns converters that first apply their operator's check.

    An operator that has a check and no converter gets one that returns `None`.
    """

    def convert(kind: str, op: Operation) -> Any:
        try:
            if kind in checks:
                checks[kind](op)
            return converters[kind](op) if kind in converters else None
        except (ModelError, ArithmeticError, ValueError) as error:
            if not op.reads_data:
                raise
            raise InputError(f"layer {op.name!r} cannot take these values: {error}") from error

    checked: dict[str, Any] = {kind: partial(convert, kind) for kind in (*converters, *checks)}
    return checked


def derive(op: Operation, layer: Layer, *inputs: Tensor) -> Tensor:
    """Adds a layer for a check, under a name that differs from the operator's own."""
    return op.network.add(layer, *inputs, name=f"{op.name}/check")


def require_values(
    op: Operation, position: int, values: Tensor, problem: str, start: int = 1, stop: int = 2
) -> None:
    """Makes a run fail with `problem` unless all `values` lie in [start, stop).

    The default range means true. The check runs before the operand at `position` is read.
    """
    layer = Require(f"layer {op.name!r}: {problem}", start, stop)
    if values.info.dtype.kind in "iu" and values.info.dtype.name not in ("int32", "int64"):
        values = derive(op, Cast(np.int64 if values.info.dtype.itemsize > 2 else np.int32), values)
    if not (values.is_static and layer.accepts(static_value(values))):
        op.operands[position] = derive(op, layer, op[position], values)


def require_range(
    op: Operation, position: int, what: str, start: int, stop: int, values: Tensor | None = None
) -> None:
    """Requires an operand, if present, or the `values` derived from it, to lie in [start, stop)."""
    if op.optional(position):
        is_plain = not varies(start, stop) and UNBOUNDED not in (-start, stop)
        problem = f"{what} is out of range" + (f" [{start}, {stop - 1}]" if is_plain else "")
        require_values(op, position, values or op[position], problem, start, stop)


def require_indices(op: Operation, position: int, length: int, from_end: bool = False) -> None:
    """Requires an operand to index an axis of `length`. `from_end` allows negative indices."""
    require_range(op, position, "an index", -length if from_end else 0, length)


def require_coordinates(op: Operation, position: int, shape: Shape, from_end: bool = False) -> None:
    """Requires an operand's last axis to hold valid coordinates in the first axes of `shape`."""
    indices = op[position]
    for axis, length in enumerate(shape[: indices.shape[-1]] if indices.shape else ()):
        values = column(op, indices, axis, axis + 1)
        require_range(op, position, "an index", -length if from_end else 0, length, values)


def require_divisor(op: Operation, floats_too: bool = False) -> None:
    """Requires the second operand to be nonzero, if it is an integer or `floats_too` is set."""
    divisor = op[1]
    if floats_too or not divisor.info.is_float:
        require_compared(op, 1, "not_equal", "a divisor is zero")


def require_compared(op: Operation, position: int, comparison: str, problem: str) -> None:
    """Requires `comparison` of an operand with zero to be true for every element."""
    info = op[position].info
    point = info.qparams.zero_point if info.quantization else 0
    zero = Tensor.of(np.array(point, info.dtype), info.quantization)
    require_values(op, position, derive(op, Comparison(comparison), op[position], zero), problem)


def column(op: Operation, x: Tensor, start: int, stop: int) -> Tensor:
    """Returns x[..., start:stop], for use in a check."""
    if (start, stop) == (0, x.shape[-1]):
        return x
    return derive(op, StridedSlice.along(x.info.rank - 1, x.info.rank, start, stop), x)
