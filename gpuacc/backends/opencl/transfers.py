"""Moves inputs and outputs between host arrays and the device, each in its cheapest way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gpuacc.devices import Device
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Array, TensorInfo

Use: TypeAlias = tuple[Any, int]
"""A driver's kernel, and the position of one of its arguments."""

_LEAST_SHARED_BYTES = 2**20
"""Below this, a copy costs a driver less than taking the host's pages."""
_PINNED_BYTES = range(2**16, 2**28)
"""Drivers send less with the command itself, and more would lock too much of the host's memory."""
_PINNED_PIECE_BYTES = 2**20
_PAGE_BYTES = 4096


class Copied:
    """A tensor that faces the host, in a buffer of the plan's own.

    A run calls `send` for an input, or `expect`, `fetch` and `collect`; and then `release`.
    """

    def __init__(self, info: TensorInfo, buffer: Any) -> None:
        self.info, self.buffer = info, buffer
        self._held: list[Any] = []
        """What must outlive the run: pyopencl waits for a transfer when its event is dropped."""

    def send(self, queue: Any, array: Array, others: Sequence[Array]) -> None:
        """`others` are the inputs that were sent before."""
        if array.size:
            self._held.append(opencl().enqueue_copy(queue, self.buffer, array, is_blocking=False))

    def expect(self) -> Array:
        """The array that the result will be in."""
        return np.empty(self.info.shape, self.info.dtype)

    def fetch(self, queue: Any, array: Array) -> Any:
        """Starts the transfer, and gives its event."""
        return opencl().enqueue_copy(queue, array, self.buffer, is_blocking=False)

    def collect(self, array: Array) -> None:
        """Ends the transfer, once its event has passed."""

    def release(self) -> None:
        self._held.clear()


class Pinned(Copied):
    """Goes through locked pages, which a card on a bus reads and writes without the processor."""

    def __init__(self, info: TensorInfo, buffer: Any, queue: Any) -> None:
        super().__init__(info, buffer)
        cl = opencl()
        pages = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, info.nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        self._bytes, _ = cl.enqueue_map_buffer(queue, pages, access, 0, info.nbytes, np.uint8)

    def send(self, queue: Any, array: Array, others: Sequence[Array]) -> None:
        # In pieces, so that one is on the bus while the next is copied.
        for start in range(0, array.nbytes, _PINNED_PIECE_BYTES):
            piece = self._bytes[start : start + _PINNED_PIECE_BYTES]
            piece[:] = _as_bytes(array)[start : start + _PINNED_PIECE_BYTES]
            self._held.append(
                opencl().enqueue_copy(
                    queue, self.buffer, piece, dst_offset=start, is_blocking=False
                )
            )
            queue.flush()

    def fetch(self, queue: Any, array: Array) -> Any:
        return super().fetch(queue, self._bytes)

    def collect(self, array: Array) -> None:
        _as_bytes(array)[:] = self._bytes


class Shared(Copied):
    """Kernels work on the host's array itself."""

    def __init__(
        self, info: TensorInfo, buffer: Any, uses: Sequence[Use], context: Any, alignment: int
    ) -> None:
        super().__init__(info, buffer)
        self._uses, self._context, self._alignment = uses, context, alignment

    def send(self, queue: Any, array: Array, others: Sequence[Array]) -> None:
        # OpenCL leaves buffers over the same host memory undefined.
        if array.ctypes.data % self._alignment or any(
            np.may_share_memory(array, o) for o in others
        ):
            super().send(queue, array, others)
        else:
            self._wrap(array, opencl().mem_flags.READ_ONLY)

    def expect(self) -> Array:
        size = self.info.nbytes
        room = np.empty(size + _PAGE_BYTES, np.uint8)
        start = -room.ctypes.data % _PAGE_BYTES
        array = room[start : start + size].view(self.info.dtype).reshape(self.info.shape)
        self._wrap(array, opencl().mem_flags.READ_WRITE)
        return array

    def fetch(self, queue: Any, array: Array) -> Any:
        """A driver that works on a copy after all writes it back when the buffer is mapped."""
        cl, (wrapped,) = opencl(), self._held
        # This waits, since rusticl will not unmap what it has yet to map.
        mapped, _ = cl.enqueue_map_buffer(
            queue, wrapped, cl.map_flags.READ, 0, array.nbytes, np.uint8
        )
        return mapped.base.release(queue)

    def release(self) -> None:
        self._bind(self.buffer)
        super().release()

    def _wrap(self, array: Array, access: int) -> None:
        flags = access | opencl().mem_flags.USE_HOST_PTR
        self._held.append(opencl().Buffer(self._context, flags, hostbuf=_as_bytes(array)))
        self._bind(self._held[-1])

    def _bind(self, buffer: Any) -> None:
        for kernel, position in self._uses:
            kernel.set_arg(position, buffer)


def cheapest(copy: Copied, uses: Sequence[Use], device: Device, queue: Any, width: int) -> Copied:
    """`uses` is empty if the buffer cannot be replaced. Kernels load `width` elements at once."""
    info, buffer = copy.info, copy.buffer
    if not device.profile.shares_host_memory:
        return Pinned(info, buffer, queue) if int(info.nbytes) in _PINNED_BYTES else copy
    unit = quirks_of(device.profile).host_memory_unit
    if uses and info.nbytes >= _LEAST_SHARED_BYTES and unit and info.nbytes % unit == 0:
        alignment = max(width * info.dtype.itemsize, 16, unit)
        return Shared(info, buffer, uses, device.context, alignment)
    return copy


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
