"""State that grows, such as a key-value cache. A longer array shares the rows of a shorter one.

A *row* is one place along the growing axis. In memory that axis comes first.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.base import DeviceArray, Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray, as_bytes
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import driver_errors
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array, Shape

_SPARE_ROWS = 256


@dataclass(eq=False)
class Rows:
    """A buffer with room for more rows than it holds."""

    context: Context
    axis: int
    buffer: Any
    used: int = 0
    """The rows that some array may hold, and that therefore never change."""


class StateArray(DeviceArray):
    """A tensor that lies in the first rows of a `Rows`."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], rows: Rows) -> None:
        self.shape, self.dtype, self.rows = shape, dtype, rows

    def read(self) -> Array:
        rows = self.rows
        stored = _empty_rows(self.shape, self.dtype, rows.axis)
        with driver_errors(rows.context.device, "to copy a result"):
            opencl().enqueue_copy(rows.context.queue, as_bytes(stored), rows.buffer)
        return np.moveaxis(stored, 0, rows.axis).copy()

    def prefix(self, axis: int, length: int) -> DeviceArray:
        if axis != self.rows.axis or not length:
            return super().prefix(axis, length)
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return StateArray(shape, self.dtype, self.rows)

    def withdraw(self, count: int) -> None:
        rows = self.rows
        with rows.context.lock:
            if rows.used == self.shape[rows.axis]:
                rows.used -= count


class StateTransfer:
    """Does a `Transfer`'s work for both the input and the output of a state buffer."""

    must_wait = False

    def __init__(
        self, dtype: np.dtype[Any], axis: int, bind: Callable[[Any], None], context: Context
    ) -> None:
        self.shape: Shape = ()
        """The shape of the output."""
        self._dtype, self._axis, self._bind, self._context = dtype, axis, bind, context
        self._rows: Rows | None = None
        self._spare: Rows | None = None
        """Rows that no array holds. They serve callers who keep the state on the host."""
        self._bound: Callable[[], Rows | None] = lambda: None
        self._fetched: Array | None = None

    @property
    def memory(self) -> Any:
        return (self._rows or self._unused_rows()).buffer

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    def send(self, queue: Any, value: Value, lent: list[Array]) -> None:
        rows = self._own_rows(value)
        is_newest = rows and rows.used == value.shape[self._axis]
        if not (rows and is_newest and self.nbytes <= rows.buffer.size):
            self._fill(queue, rows := self._unused_rows(), value)
        rows.used, self._rows = self.shape[self._axis], rows
        if self._bound() is not rows:
            self._bind(rows.buffer)
            self._bound = weakref.ref(rows)

    def expect(self, is_kept: bool, is_awaited: bool) -> Value:
        assert self._rows is not None
        if not (is_kept and self.nbytes):
            return np.empty(self.shape, self._dtype)
        self._spare = None if self._rows is self._spare else self._spare
        return StateArray(self.shape, self._dtype, self._rows)

    def fetch(self, queue: Any, result: Value) -> Any:
        if type(result) is StateArray or not self.nbytes:
            return None
        self._fetched = _empty_rows(self.shape, self._dtype, self._axis)
        return self._context.start_copy(queue, as_bytes(self._fetched), self.memory)

    def collect(self, result: Value) -> None:
        if self._fetched is not None and isinstance(result, np.ndarray):
            result[...] = np.moveaxis(self._fetched, 0, self._axis)

    def release(self) -> None:
        self._rows = self._fetched = None

    def _own_rows(self, value: Value) -> Rows | None:
        """Returns the rows of a value, if they are on this queue and grow along this axis."""
        rows = value.rows if type(value) is StateArray else None
        return rows if rows and rows.context is self._context and rows.axis == self._axis else None

    def _unused_rows(self) -> Rows:
        """Returns rows with room for the output, and for half as many more."""
        length, device = self.shape[self._axis], self._context.device
        if not self._spare or self._spare.buffer.size < self.nbytes:
            wanted = (length * 3 // 2 + _SPARE_ROWS) * (self.nbytes // max(length, 1))
            size = min(max(wanted, 1), device.profile.max_allocation)
            buffer = opencl().Buffer(device.context, opencl().mem_flags.READ_WRITE, size)
            self._spare = Rows(self._context, self._axis, buffer)
        return self._spare

    def _fill(self, queue: Any, rows: Rows, value: Value) -> None:
        copy, axis = opencl().enqueue_copy, self._axis
        outer, length = math.prod(value.shape[:axis]), value.shape[axis]
        line = math.prod(value.shape[axis + 1 :]) * self._dtype.itemsize
        if not outer * length * line:
            return
        if source := self._own_rows(value):
            copy(queue, rows.buffer, source.buffer, byte_count=outer * length * line)
        elif isinstance(value, BufferArray) and value.context is self._context:
            pitches = {"src_pitches": (line,), "dst_pitches": (outer * line,)}
            for n in range(outer):
                places = {"src_origin": (0, n * length), "dst_origin": (n * line, 0)}
                copy(queue, rows.buffer, value.buffer, region=(line, length), **places, **pitches)
        else:
            stored = np.ascontiguousarray(np.moveaxis(np.asarray(value), axis, 0))
            self._context.start_copy(queue, rows.buffer, as_bytes(stored))


def _empty_rows(shape: Shape, dtype: np.dtype[Any], axis: int) -> Array:
    return np.empty((shape[axis], *shape[:axis], *shape[axis + 1 :]), dtype)
