"""Brings a step's inputs to its kernels and its results back, each in the cheapest way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuacc.backends.base import Check, Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray, as_bytes
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import driver_errors
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.errors import InputError
from gpuacc.graph import Array, Shape
from gpuacc.module.constants import ALIGNMENT, aligned_array

_LEAST_SHARED_BYTES = 2**20
"""Below this size, a copy costs a driver less than taking the host's pages."""
_LEAST_COHERENT_BYTES = 2**18
"""The same size for a coherent launcher, whose buffers need not be mapped."""
_MOST_RETURNED_BYTES = 2**15
"""Below this size, copying a result is faster than wrapping its buffer."""
_PINNED_BYTES = range(2**16, 2**28)
"""The sizes sent through locked pages. Less goes with the command, and more locks too much."""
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
        """Returns a view of the mailbox with the shape and the type of `array`."""
        if self._view.shape != array.shape:
            self._view = np.ndarray(array.shape, array.dtype, self.bytes.data)
        return self._view


class Transfer:
    """Chooses the memory of one input or output for each run, and binds the kernels to it.

    A run calls `send` for an input, or `expect`, `fetch` and `collect`; and then `release`.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        alignment: int,
        bind: Callable[[Any], None],
        context: Context,
        is_coherent: bool,
        is_viewed: bool,
    ) -> None:
        """`is_viewed` says that an image views the buffer, which the host's arrays may not suit."""
        self.home: Any = None
        self.shape: Shape = ()
        self.must_wait = False
        """Whether the run has lent the device memory that the host will want again."""
        self._dtype, self._bind_kernels, self._context = dtype, bind, context
        self._unit = 0 if is_viewed else quirks_of(context.device.profile).host_memory_unit
        self._alignment = max(alignment, 16, self._unit or 0)
        self._is_shared = context.device.profile.shares_host_memory
        self._is_coherent = is_coherent
        self._bound: Any = None
        self._mailbox: Mailbox | None = None
        self._pinned: Array = np.empty(0, np.uint8)

    @property
    def memory(self) -> Any:
        return self.home if self._bound is None else self._bound

    def send(self, queue: Any, value: Value, lent: list[Array]) -> None:
        """`lent` gathers the host's arrays that the kernels read in place."""
        context = self._context
        if (
            isinstance(value, BufferArray)
            and value.context.device.context == context.device.context
        ):
            if value.context is not context:
                value.context.wait()
                self.must_wait = True
            return self._bind(value.buffer)
        array = np.asarray(value)
        if self._may_share(array.nbytes) and self._is_apart(array, lent):
            lent.append(array)
            return self._wrap(array, opencl().mem_flags.READ_ONLY)
        if not context.pending and (mailbox := self._bound_mailbox(array.nbytes)):
            mailbox.like(array)[...] = array
            return
        self._bind(self.home)
        if self._is_pinned(array.nbytes):
            # In pieces, so that one is on the bus while the next is copied.
            for start in range(0, array.nbytes, _PINNED_PIECE_BYTES):
                piece = self._pages(array.nbytes)[start : start + _PINNED_PIECE_BYTES]
                piece[:] = as_bytes(array)[start : start + _PINNED_PIECE_BYTES]
                context.start_copy(queue, self.home, piece, dst_offset=start)
                queue.flush()
        elif array.size:
            context.start_copy(queue, self.home, array)

    def expect(self, is_kept: bool, is_awaited: bool) -> Value:
        """Returns the result, yet to be filled. `is_awaited` says that the host waits anyway."""
        nbytes = math.prod(self.shape) * self._dtype.itemsize
        if is_awaited and nbytes <= _MOST_RETURNED_BYTES and self._bound_mailbox(nbytes):
            return np.empty(self.shape, self._dtype)
        if is_kept and nbytes:
            result = BufferArray(self.shape, self._dtype, self._context)
            self._bind(result.buffer)
            return result
        if self._may_share(nbytes):
            array = aligned_array(self.shape, self._dtype, _PAGE_BYTES)
            self._wrap(array, opencl().mem_flags.READ_WRITE)
            return array
        if not self._bound_mailbox(nbytes):
            self._bind(self.home)
        return np.empty(self.shape, self._dtype)

    def fetch(self, queue: Any, result: Value) -> Any:
        """Enqueues what brings a result to the host, if anything must, and returns its event."""
        cl = opencl()
        if not isinstance(result, np.ndarray) or not result.size:
            return None
        if self._bound is not self.home and self._is_coherent:
            return None
        if self._bound is not self.home:
            # A driver that works on a copy after all writes it back when the buffer is mapped.
            # This waits, since rusticl will not unmap what it has yet to map.
            read = cl.map_flags.READ
            mapped, _ = cl.enqueue_map_buffer(queue, self._bound, read, 0, result.nbytes, np.uint8)
            return mapped.base.release(queue)
        target = self._pages(result.nbytes) if self._is_pinned(result.nbytes) else result
        return self._context.start_copy(queue, target, self.home)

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
        is_mailbox = self._mailbox and self._bound is self._mailbox.buffer
        if self._bound is not self.home and not is_mailbox:
            self._bound = None

    def _bind(self, buffer: Any) -> None:
        if buffer is not self._bound:
            self._bound = None  # Ctrl-C may stop the binding halfway.
            self._bind_kernels(buffer)
            self._bound = buffer

    def _bound_mailbox(self, nbytes: int) -> Mailbox | None:
        """Binds a mailbox of at least this size, where that is allowed and worth its memory."""
        if not (self._is_coherent and 0 < nbytes < _LEAST_COHERENT_BYTES):
            return None
        if not self._mailbox or self._mailbox.bytes.size < nbytes:
            self._mailbox = Mailbox(1 << (nbytes - 1).bit_length(), self._context)
        self._bind(self._mailbox.buffer)
        return self._mailbox

    def _may_share(self, nbytes: int) -> bool:
        least = _LEAST_COHERENT_BYTES if self._is_coherent else _LEAST_SHARED_BYTES
        is_large = self._is_shared and nbytes >= least
        return bool(is_large and self._unit and nbytes % self._unit == 0)

    def _is_apart(self, array: Array, others: Sequence[Array]) -> bool:
        """Whether an array is aligned and overlaps no other, as OpenCL requires of a lent one."""
        is_aligned = array.ctypes.data % self._alignment == 0
        return is_aligned and not any(np.may_share_memory(array, other) for other in others)

    def _wrap(self, array: Array, access: int) -> None:
        """Has the kernels work on the host's array itself."""
        cl, self.must_wait = opencl(), True
        flags = access | cl.mem_flags.USE_HOST_PTR
        self._bind(cl.Buffer(self._context.device.context, flags, hostbuf=as_bytes(array)))

    def _is_pinned(self, nbytes: int) -> bool:
        return not self._is_shared and nbytes in _PINNED_BYTES

    def _pages(self, nbytes: int) -> Array:
        """Returns locked pages, which a card on a bus reads and writes without the processor."""
        cl, queue, self.must_wait = opencl(), self._context.queue, True
        if nbytes > self._pinned.size:
            room = max(nbytes, self._pinned.size * 5 // 4)
            pages = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, room)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned, _ = cl.enqueue_map_buffer(queue, pages, access, 0, room, np.uint8)
        return self._pinned[:nbytes]


class CopiedOutput:
    """Does a `Transfer`'s work for an output that lies in another tensor's buffer."""

    def __init__(self, dtype: np.dtype[Any], source: Callable[[], Any], context: Context) -> None:
        self.shape: Shape = ()
        self._dtype, self._source, self._context = dtype, source, context

    def expect(self, is_kept: bool, is_awaited: bool) -> Value:
        if is_kept and all(self.shape):
            return BufferArray(self.shape, self._dtype, self._context)
        return np.empty(self.shape, self._dtype)

    def fetch(self, queue: Any, result: Value) -> Any:
        source = self._source()
        if isinstance(result, BufferArray):
            return opencl().enqueue_copy(queue, result.buffer, source, byte_count=result.nbytes)
        return self._context.start_copy(queue, result, source) if all(self.shape) else None

    def collect(self, result: Value) -> None:
        pass


class FaultReport:
    """The int in which kernels leave the lowest number of a data check that failed."""

    def __init__(self, messages: Sequence[str], context: Context) -> None:
        self._messages, self._device = messages, context.device
        self._none = np.array([len(messages)], np.int32)
        self._last = np.array([-1], np.int32)
        """What the int held after the last run, or -1 if that is unknown."""
        self.memory = opencl().Buffer(context.device.context, opencl().mem_flags.READ_WRITE, 4)

    def reset(self, queue: Any) -> None:
        if self._last[0] != len(self._messages):
            opencl().enqueue_copy(queue, self.memory, self._none)
        self._last[0] = -1

    def fetch(self, queue: Any) -> Any:
        return opencl().enqueue_copy(queue, self._last, self.memory, is_blocking=False)

    def raise_first(self) -> None:
        self._raise(self._last[0])

    def deferred(self, queue: Any) -> Check:
        """Takes the place of `fetch` and `raise_first`. The next run need not wait for it."""
        found = np.empty(1, np.int32)
        copies = [
            opencl().enqueue_copy(queue, *ends, is_blocking=False)
            for ends in ((found, self.memory), (self.memory, self._none))
        ]
        self._last[0] = len(self._messages)

        def check() -> None:
            with driver_errors(self._device, "to run the model"):
                copies[0].wait()
            self._raise(found[0])

        return check

    def _raise(self, number: int) -> None:
        if 0 <= number < len(self._messages):
            raise InputError(self._messages[number])
