"""Results that stay in an OpenCL buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.backends.base import DeviceArray, Value
from gpuacc.backends.opencl.runtime.context import Allocator, Context
from gpuacc.backends.opencl.runtime.errors import driver_errors
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array, Shape


class BufferArray(DeviceArray):
    """A dense tensor that is not empty, in a buffer that the allocator lends it."""

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype[Any],
        context: Context,
        allocator: Allocator | None = None,
    ) -> None:
        super().__init__(shape, dtype)
        self.context, self.nbytes = context, math.prod(shape) * dtype.itemsize
        self._loan = (allocator or context.allocator()).lend(self.nbytes, self)
        self.buffer = self._loan.buffer

    def read(self) -> Array:
        values = np.empty(self.shape, self.dtype)
        with driver_errors(self.context.device, "to copy a result"):
            opencl().enqueue_copy(self.context.queue, as_bytes(values), self.buffer)
        return values

    def stacked_with(self, others: Sequence[Value]) -> Value:
        context = self.context
        with context.lock, driver_errors(context.device, "to stack a loop's results"):
            stack = BufferArray((1 + len(others), *self.shape), self.dtype, context)
            for position, item in enumerate((self, *others)):
                place: dict[str, int] = {"dst_offset": position * self.nbytes}
                if isinstance(item, BufferArray) and item.context is context:
                    source, place["byte_count"] = item.buffer, self.nbytes
                else:
                    source = as_bytes(np.asarray(item))
                opencl().enqueue_copy(context.queue, stack.buffer, source, **place)
            context.pending += stack.shape[0]
        return stack


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
