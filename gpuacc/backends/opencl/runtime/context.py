"""The queue and the memory that all of a backend's kernels share."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuacc.backends.opencl.runtime.images import constant_image
from gpuacc.devices import Device, DeviceType
from gpuacc.devices.discovery import opencl
from gpuacc.module.constants import Constant

_MOST_SPARE_BUFFERS = 32
"""The most returned buffers of one size that are kept to be lent again."""


@dataclass(eq=False)
class Upload:
    """A constant on the device. It lives as long as a command that uses it is loaded."""

    memory: Any
    nbytes: int


class Loan(weakref.ref[Any]):
    """Gives a buffer back when its holder dies. A `__del__` would swallow a Ctrl-C meanwhile."""

    __slots__ = ("buffer",)
    buffer: Any


class Allocator:
    """Working memory. Commands run one at a time, so they all use the same scratch buffers."""

    def __init__(self, device: Device) -> None:
        self.scratch: list[Any] = []
        """The scratch buffers. Whenever one is replaced, so is this list."""
        self._sizes: list[int] = []
        self._device = device
        self._spare: dict[int, deque[Loan]] = {}

    def reserve(self, sizes: Sequence[int]) -> None:
        for slot, size in enumerate(sizes):
            if slot == len(self._sizes):
                self.scratch, self._sizes = [*self.scratch, self._new(size)], [*self._sizes, size]
            elif size > self._sizes[slot]:
                size, grown = self._rounded(size), list(self.scratch)
                grown[slot] = self._new(size)
                self.scratch, self._sizes[slot] = grown, size

    def lend(self, size: int, holder: object) -> Loan:
        """Lends a buffer for a result that outlives its command, until `holder` dies."""
        if (spare := self._spare.get(size := self._rounded(size))) is None:
            spare = self._spare[size] = deque(maxlen=_MOST_SPARE_BUFFERS)
            weakref.finalize(self, spare.clear)
        buffer = spare.pop().buffer if spare else self._new(size)
        loan = Loan(holder, spare.append)
        loan.buffer = buffer
        return loan

    def _rounded(self, size: int) -> int:
        """Rounds a size up by at most a quarter, so that a growing tensor is seldom moved."""
        unit = 1 << max(size.bit_length() - 3, 6)
        return max(min(-(-size // unit) * unit, self._device.profile.max_allocation), size)

    def _new(self, size: int) -> Any:
        return opencl().Buffer(self._device.context, opencl().mem_flags.READ_WRITE, max(size, 1))


class Context:
    """A backend's queue and weights. The queue is in order, so memory may be reused at once."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.lock = threading.RLock()
        """A thread holds this while it enqueues a command."""
        self.held: list[Any] = []
        """The objects that must outlive the work that is under way."""
        self.pending = 0
        """The launches and copies since the last wait."""
        self._uploads: weakref.WeakValueDictionary[object, Upload] = weakref.WeakValueDictionary()
        self._allocator: Callable[[], Allocator | None] = lambda: None

    @cached_property
    def queue(self) -> Any:
        return opencl().CommandQueue(self.device.context)

    def allocator(self) -> Allocator:
        """Returns the allocator. Only loaded commands hold it, so closing a model frees it."""
        with self.lock:
            if (allocator := self._allocator()) is None:
                self._allocator = weakref.ref(allocator := Allocator(self.device))
            return allocator

    def wait(self, event: Any = None) -> None:
        """Waits for all that is enqueued. `event`, if given, is that of the last command."""
        with self.lock:
            if event is None and not self.pending:
                return
            try:
                # Unlike finish(), an event reports a command that failed on the device.
                (event or opencl().enqueue_marker(self.queue)).wait()
            finally:
                self.pending = 0
            self.held.clear()

    def start_copy(self, queue: Any, target: Any, source: Any, **place: int) -> Any:
        """Enqueues a copy between the host and the device, and returns its event."""
        event = opencl().enqueue_copy(queue, target, source, is_blocking=False, **place)
        self.held.append(event)  # pyopencl waits for a transfer when its event is dropped.
        return event

    def upload(self, constant: Constant, as_image: bool = False) -> Upload:
        key = constant if as_image else constant.digest
        with self.lock:
            if (upload := self._uploads.get(key)) is None:
                memory = (
                    constant_image(self.device, constant) if as_image else self._buffer(constant)
                )
                upload = self._uploads[key] = Upload(memory, constant.nbytes)
            return upload

    def _buffer(self, constant: Constant) -> Any:
        flags = opencl().mem_flags
        if not constant.nbytes:
            return opencl().Buffer(self.device.context, flags.READ_ONLY, 8)
        # A CPU reads the packed array, or the cache's mapped file, where it lies.
        is_host = self.device.type == DeviceType.CPU and self.device.profile.shares_host_memory
        source = flags.USE_HOST_PTR if is_host else flags.COPY_HOST_PTR
        return opencl().Buffer(self.device.context, flags.READ_ONLY | source, hostbuf=constant.raw)
