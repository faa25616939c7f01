"""Moves a submitted run's inputs and results on a second queue, beside other runs' kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuacc.backends.base import Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray, as_bytes
from gpuacc.backends.opencl.runtime.context import Allocator, Context
from gpuacc.backends.opencl.runtime.errors import driver_errors
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array


class Staging:
    def __init__(self, context: Context) -> None:
        self._context = context
        # The context's own allocator lends a buffer again while kernels may still be reading it.
        self._allocator = Allocator(context.device)

    @cached_property
    def _queues(self) -> list[Any]:
        return [opencl().CommandQueue(self._context.device.context) for _ in ("send", "fetch")]

    def send(self, array: Array) -> BufferArray:
        """Copies an array to the device. The caller holds the copy until its run is finished."""
        with driver_errors(self._context.device, "to copy an input"):
            copy = BufferArray(array.shape, array.dtype, self._context, self._allocator)
            opencl().enqueue_copy(self._queues[0], copy.buffer, as_bytes(array)).wait()
        return copy

    def collector(self) -> Callable[[Sequence[Value]], list[Array]]:
        """Returns a function that waits for the work enqueued so far, and then fetches results."""
        context = self._context
        with context.lock, driver_errors(context.device, "to run the model"):
            finished = opencl().enqueue_marker(context.queue)
            context.queue.flush()

        def collect(results: Sequence[Value]) -> list[Array]:
            with driver_errors(context.device, "to run the model"):
                finished.wait()
                return [self._fetched(result) for result in results]

        return collect

    def _fetched(self, result: Value) -> Array:
        if not (isinstance(result, BufferArray) and result.context is self._context):
            return np.asarray(result)
        values = np.empty(result.shape, result.dtype)
        opencl().enqueue_copy(self._queues[1], as_bytes(values), result.buffer)
        return values
