"""Brings a command's inputs to its kernels and its outputs back, each in the cheapest way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gpuacc.backends.base import Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray, as_bytes
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Array, Shape
from gpuacc.module.constants import ALIGNMENT, aligned_array
from gpuacc.module.format import Port

Use: TypeAlias = tuple[Any, int]
"""A driver's kernel, and the position of one of its arguments."""

_LEAST_SHARED_BYTES = 2**20
"""Below this, a copy costs a driver less than taking the host's pages."""
_LEAST_COHERENT_BYTES = 2**18
"""The same, where a buffer need not be mapped."""
_MOST_RETURNED_BYTES = 2**15
"""A mailbox copies this much sooner than Python makes a `BufferArray` for it."""
_PINNED_BYTES = range(2**16, 2**28)
"""Drivers send less with the command itself, and more would lock too much of the host's memory."""
_PINNED_PIECE_BYTES = 2**20
_PAGE_BYTES = 4096


class Mailbox:
    """A buffer whose bytes the host reads and writes in place, while the device is idle.

    That takes no command, but only a driver whose kernels are host threads allows it.
    """

    def __init__(self, nbytes: int, context: Context) -> None:
        self._view: Array = np.empty(0, bool)
        self.bytes = aligned_array((nbytes,), np.dtype(np.uint8), ALIGNMENT)
        flags = opencl().mem_flags.READ_WRITE | opencl().mem_flags.USE_HOST_PTR
        self.buffer = opencl().Buffer(context.device.context, flags, hostbuf=self.bytes)

    def like(self, array: Array) -> Array:
        """Its first bytes, in the array's shape and type."""
        if self._view.shape != array.shape:
            self._view = np.ndarray(array.shape, array.dtype, self.bytes.data)
        return self._view


class Binding:
    """An input or an output, and the kernel arguments that stand for it.

    A run calls `send` for an input, or `expect`, `fetch` and `collect`; and then `release`.
    `uses` is empty if it must lie in its `home`. `is_coherent` allows a `Mailbox`.
    """

    def __init__(
        self, port: Port, uses: Sequence[Use], context: Context, is_coherent: bool = False
    ) -> None:
        self.home: Any = None
        self.shape: Shape = ()
        self.must_wait = False
        """Whether the run has lent the device memory that the host will want again."""
        self._dtype, self._uses, self._context = port.spec.dtype, uses, context
        self._unit = quirks_of(context.device.profile).host_memory_unit
        self._alignment = max(port.alignment, 16, self._unit or 0)
        self._is_shared = context.device.profile.shares_host_memory
        self._is_coherent = is_coherent
        self._bound: Any = None
        self._mailbox: Mailbox | None = None
        self._pinned: Array = np.empty(0, np.uint8)

    def send(self, queue: Any, value: Value, lent: list[Array] | None) -> None:
        """`lent` gathers the host's arrays that kernels read in place. `None` forbids that."""
        context = self._context
        if (
            isinstance(value, BufferArray)
            and value.context.device.context == context.device.context
        ):
            if value.context is not context:
                value.context.wait()
                self.must_wait = True
            self.bind(value.buffer if lent is not None and self._uses else self.home)
            if self._bound is self.home:
                opencl().enqueue_copy(queue, self.home, value.buffer, byte_count=value.nbytes)
            return
        array = np.asarray(value)
        if lent is not None and self._may_share(array.nbytes) and self._is_apart(array, lent):
            lent.append(array)
            return self._wrap(array, opencl().mem_flags.READ_ONLY)
        if not context.pending and (mailbox := self._bound_mailbox(array.nbytes)):
            mailbox.like(array)[...] = array
            return
        self.bind(self.home)
        if self._is_pinned(array.nbytes):
            # In pieces, so that one is on the bus while the next is copied.
            for start in range(0, array.nbytes, _PINNED_PIECE_BYTES):
                piece = self._pages(array.nbytes)[start : start + _PINNED_PIECE_BYTES]
                piece[:] = as_bytes(array)[start : start + _PINNED_PIECE_BYTES]
                self._copy(queue, self.home, piece, dst_offset=start)
                queue.flush()
        elif array.size:
            self._copy(queue, self.home, array)

    def expect(self, is_kept: bool, in_place: bool, is_awaited: bool) -> Value:
        """What the result will be in. `is_awaited` says that the host waits for the run anyway."""
        nbytes = math.prod(self.shape) * self._dtype.itemsize
        if is_awaited and nbytes <= _MOST_RETURNED_BYTES and self._bound_mailbox(nbytes):
            return np.empty(self.shape, self._dtype)
        if is_kept and nbytes:
            result = BufferArray(self.shape, self._dtype, self._context)
            self.bind(result.buffer if self._uses else self.home)
            return result
        if in_place and self._may_share(nbytes):
            array = aligned_array(self.shape, self._dtype, _PAGE_BYTES)
            self._wrap(array, opencl().mem_flags.READ_WRITE)
            return array
        if not self._bound_mailbox(nbytes):
            self.bind(self.home)
        return np.empty(self.shape, self._dtype)

    def fetch(self, queue: Any, result: Value) -> Any:
        """Starts the transfer. Gives its event if the host must wait for it."""
        cl = opencl()
        if isinstance(result, BufferArray):
            if self._bound is self.home:
                cl.enqueue_copy(queue, result.buffer, self.home, byte_count=result.nbytes)
            return None
        assert isinstance(result, np.ndarray)
        if self._bound is not self.home and self._is_coherent:
            self.must_wait = True
            return None
        if self._bound is not self.home:
            # A driver that works on a copy after all writes it back when the buffer is mapped.
            # This waits, since rusticl will not unmap what it has yet to map.
            read = cl.map_flags.READ
            mapped, _ = cl.enqueue_map_buffer(queue, self._bound, read, 0, result.nbytes, np.uint8)
            return mapped.base.release(queue)
        target = self._pages(result.nbytes) if self._is_pinned(result.nbytes) else result
        return self._copy(queue, target, self.home) if result.size else None

    def collect(self, result: Value) -> None:
        """Ends the transfer, once its event has passed."""
        if not isinstance(result, np.ndarray):
            return
        if self._mailbox and self._bound is self._mailbox.buffer:
            result[...] = self._mailbox.like(result)
        elif self._is_pinned(result.nbytes):
            as_bytes(result)[:] = self._pages(result.nbytes)

    def release(self) -> None:
        self.must_wait = False
        if self._bound is not self.home and not (
            self._mailbox and self._bound is self._mailbox.buffer
        ):
            self._bound = None

    def bind(self, buffer: Any) -> None:
        if buffer is not self._bound:
            for kernel, position in self._uses:
                kernel.set_arg(position, buffer)
            self._bound = buffer

    def _copy(self, queue: Any, target: Any, source: Any, **place: int) -> Any:
        event = opencl().enqueue_copy(queue, target, source, is_blocking=False, **place)
        self._context.held.append(event)  # pyopencl waits for a transfer when its event is dropped.
        return event

    def _bound_mailbox(self, nbytes: int) -> Mailbox | None:
        """Binds one of at least this size, where that is allowed and worth its memory."""
        if not (self._is_coherent and self._uses and 0 < nbytes < _LEAST_COHERENT_BYTES):
            return None
        if not self._mailbox or self._mailbox.bytes.size < nbytes:
            self._mailbox = Mailbox(1 << (nbytes - 1).bit_length(), self._context)
        self.bind(self._mailbox.buffer)
        return self._mailbox

    def _may_share(self, nbytes: int) -> bool:
        least = _LEAST_COHERENT_BYTES if self._is_coherent else _LEAST_SHARED_BYTES
        is_large = self._is_shared and nbytes >= least
        return bool(is_large and self._uses and self._unit and nbytes % self._unit == 0)

    def _is_apart(self, array: Array, others: Sequence[Array]) -> bool:
        """OpenCL leaves buffers over the same host memory undefined."""
        is_aligned = array.ctypes.data % self._alignment == 0
        return is_aligned and not any(np.may_share_memory(array, other) for other in others)

    def _wrap(self, array: Array, access: int) -> None:
        """Kernels work on the host's array itself."""
        cl, self.must_wait = opencl(), True
        flags = access | cl.mem_flags.USE_HOST_PTR
        self.bind(cl.Buffer(self._context.device.context, flags, hostbuf=as_bytes(array)))

    def _is_pinned(self, nbytes: int) -> bool:
        return not self._is_shared and nbytes in _PINNED_BYTES

    def _pages(self, nbytes: int) -> Array:
        """Locked pages, which a card on a bus reads and writes without the processor."""
        cl, queue, self.must_wait = opencl(), self._context.queue, True
        if nbytes > self._pinned.size:
            room = max(nbytes, self._pinned.size * 5 // 4)
            pages = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, room)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned, _ = cl.enqueue_map_buffer(queue, pages, access, 0, room, np.uint8)
        return self._pinned[:nbytes]
