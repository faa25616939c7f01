"""Key-value caches on the device. A longer one shares the rows of the one that it continues."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.base import DeviceArray, Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray, as_bytes
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.programs import driver_errors
from gpuacc.backends.opencl.runtime.transfers import Use
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array, Shape
from gpuacc.module.format import CACHE_ORDER

_SPARE_ROWS = 256


@dataclass(eq=False)
class Rows:
    context: Context
    buffer: Any
    capacity: int
    used: int = 0
    """Arrays may hold so many, so those never change."""


class CacheArray(DeviceArray):
    """The first of some `Rows`."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], rows: Rows) -> None:
        self.shape, self.dtype, self.rows = shape, dtype, rows

    def read(self) -> Array:
        context, stored = self.rows.context, _time_first(self.shape, self.dtype)
        with driver_errors(context.device, "to copy a result"):
            opencl().enqueue_copy(context.queue, as_bytes(stored), self.rows.buffer)
        return _time_third(stored).copy()

    def prefix(self, axis: int, length: int) -> DeviceArray:
        if axis != 2 or not length:
            return super().prefix(axis, length)
        return CacheArray((*self.shape[:2], length, self.shape[3]), self.dtype, self.rows)


class CacheBinding:
    """Stands for both ends of a cache, as a `Binding` does for one. `shape` is the output's."""

    must_wait = False

    def __init__(self, dtype: np.dtype[Any], uses: Sequence[Use], context: Context) -> None:
        self.shape: Shape = ()
        self._dtype, self._uses, self._context = dtype, uses, context
        self._rows: Rows | None = None
        self._spare: Rows | None = None
        """Rows that no array holds, for callers who keep the cache on the host."""
        self._bound: Callable[[], Rows | None] = lambda: None
        self._fetched: Array | None = None

    @property
    def home(self) -> Any:
        return (self._rows or self._fresh()).buffer

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    def send(self, queue: Any, value: Value, lent: list[Array] | None) -> None:
        rows = value.rows if type(value) is CacheArray else None
        is_last = rows and rows.used == value.shape[2] and rows.context is self._context
        if not (rows and is_last and self.shape[2] <= rows.capacity):
            self._fill(queue, rows := self._fresh(), value)
        rows.used, self._rows = self.shape[2], rows
        if self._bound() is not rows:
            for kernel, position in self._uses:
                kernel.set_arg(position, rows.buffer)
            self._bound = weakref.ref(rows)

    def expect(self, is_kept: bool, in_place: bool, is_awaited: bool) -> Value:
        assert self._rows is not None
        if not is_kept:
            return np.empty(self.shape, self._dtype)
        self._spare = None if self._rows is self._spare else self._spare
        return CacheArray(self.shape, self._dtype, self._rows)

    def fetch(self, queue: Any, result: Value) -> Any:
        if type(result) is CacheArray:
            return None
        self._fetched = _time_first(self.shape, self._dtype)
        return self._copy(queue, as_bytes(self._fetched), self.home)

    def collect(self, result: Value) -> None:
        if self._fetched is not None and isinstance(result, np.ndarray):
            result[...] = _time_third(self._fetched)

    def release(self) -> None:
        self._rows = self._fetched = None

    def _fresh(self) -> Rows:
        """Enough of them for the output, and for half as many more."""
        length, device = self.shape[2], self._context.device
        row_bytes = self.nbytes // length
        if not self._spare or self._spare.buffer.size < self.nbytes:
            size = min((length * 3 // 2 + _SPARE_ROWS) * row_bytes, device.profile.max_allocation)
            buffer = opencl().Buffer(device.context, opencl().mem_flags.READ_WRITE, size)
            self._spare = Rows(self._context, buffer, 0)
        self._spare.capacity = self._spare.buffer.size // row_bytes
        return self._spare

    def _fill(self, queue: Any, rows: Rows, value: Value) -> None:
        cl, (batch, groups, length, channels) = opencl(), value.shape
        line, heads = channels * self._dtype.itemsize, batch * groups
        if isinstance(value, CacheArray) and value.rows.context is self._context:
            cl.enqueue_copy(queue, rows.buffer, value.rows.buffer, byte_count=length * heads * line)
        elif isinstance(value, BufferArray) and value.context is self._context:
            for head in range(heads):
                cl.enqueue_copy(
                    queue,
                    rows.buffer,
                    value.buffer,
                    src_origin=(0, head * length),
                    dst_origin=(head * line, 0),
                    region=(line, length),
                    src_pitches=(line,),
                    dst_pitches=(heads * line,),
                )
        else:
            stored = np.ascontiguousarray(np.asarray(value).transpose(CACHE_ORDER))
            self._copy(queue, rows.buffer, as_bytes(stored))

    def _copy(self, queue: Any, target: Any, source: Any) -> Any:
        event = opencl().enqueue_copy(queue, target, source, is_blocking=False)
        self._context.held.append(event)  # pyopencl waits for a transfer when its event is dropped.
        return event


def _time_first(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.empty([shape[axis] for axis in CACHE_ORDER], dtype)


def _time_third(stored: Array) -> Array:
    return stored.transpose(np.argsort(CACHE_ORDER))
