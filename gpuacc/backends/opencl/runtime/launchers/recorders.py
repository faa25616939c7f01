"""The extensions with which a driver records launches. pyopencl has neither, so ctypes calls them.

`cl_khr_command_buffer` is declared in Khronos's `cl_ext.h`, and `cl_qcom_recordable_queues` in
Qualcomm's `cl_ext_qcom.h`.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, ClassVar, NamedTuple

from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused
from gpuacc.devices import DeviceProfile
from gpuacc.devices.discovery import opencl

_POINTER, _COUNT = c_void_p, c_uint32
_WAIT_LIST = (_COUNT, _POINTER)
_RANGE = (_POINTER, _COUNT, _POINTER, _POINTER, _POINTER)
"""A kernel, its dimensions, and its offset, grid and work-group."""
# fmt: off
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "clGetDeviceInfo": (c_int32, _POINTER, c_uint32, c_size_t, _POINTER, _POINTER),
    "clCreateCommandQueue": (_POINTER, _POINTER, _POINTER, c_uint64, _POINTER),
    "clEnqueueNDRangeKernel": (c_int32, _POINTER, *_RANGE, *_WAIT_LIST, _POINTER),
    "clCreateCommandBufferKHR": (_POINTER, _COUNT, _POINTER, _POINTER, _POINTER),
    "clCommandNDRangeKernelKHR":
        (c_int32, _POINTER, _POINTER, _POINTER, *_RANGE, *_WAIT_LIST, _POINTER, _POINTER),
    "clFinalizeCommandBufferKHR": (c_int32, _POINTER),
    "clEnqueueCommandBufferKHR": (c_int32, _COUNT, _POINTER, _POINTER, *_WAIT_LIST, _POINTER),
    "clReleaseCommandBufferKHR": (c_int32, _POINTER),
    "clNewRecordingQCOM": (_POINTER, _POINTER, _POINTER),
    "clEndRecordingQCOM": (c_int32, _POINTER),
    "clEnqueueRecordingQCOM":
        (c_int32, _POINTER, _POINTER, *(c_size_t, _POINTER) * 4, *_WAIT_LIST, _POINTER),
    "clReleaseRecordingQCOM": (c_int32, _POINTER),
}
"""Each function's result and parameters."""
# fmt: on


class Launch(NamedTuple):
    instance: Any
    grid: Sequence[int]
    work_group: Sequence[int]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Its part of the arguments of a call that launches or records it."""
        sizes = c_size_t * len(self.grid)
        grid, work_group = sizes(*self.grid), sizes(*self.work_group)
        return self.instance.int_ptr, len(self.grid), None, grid, work_group


class Recording:
    """Launches that the driver holds with their arguments, until this object dies."""

    def __init__(self, handle: int, release: Any) -> None:
        self.handle = handle
        weakref.finalize(self, release, handle).atexit = False  # The driver may be gone by then.


class Recorder(ABC):
    """Records launches for a context's queue. All that fails raises `KernelRefused`."""

    extension: ClassVar[str]
    most_launches = 2**31
    """The most launches in one recording."""

    def __init__(self, context: Context) -> None:
        self._device, self._queue = context.device, context.queue
        self._functions: dict[str, Any] = {}

    @abstractmethod
    def record(self, launches: Sequence[Launch]) -> Recording: ...

    @abstractmethod
    def _enqueue(self, handle: int, event: Any) -> None: ...

    def replay(self, recording: Recording) -> Any:
        """Enqueues a recording's launches, and returns the event of their end."""
        self._enqueue(recording.handle, byref(event := c_void_p()))
        return opencl().Event.from_int_ptr(event.value, retain=False)

    def _function(self, name: str) -> Any:
        if name not in self._functions:
            if not (address := address_of(name, self._device.handle.platform.int_ptr)):
                raise self._refusal(f"its driver lacks {name}")
            self._functions[name] = ctypes.CFUNCTYPE(*_SIGNATURES[name])(address)
        return self._functions[name]

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._function(name)(*arguments):
            raise self._refusal(f"{name} failed with status {status}")

    def _create(self, name: str, *arguments: Any) -> int:
        handle = self._function(name)(*arguments, byref(status := c_int32()))
        if status.value or not handle:
            raise self._refusal(f"{name} failed with status {status.value}")
        return int(handle)

    def _device_number(self, query: int, kind: Any) -> int:
        answer, device = kind(), self._device.handle.int_ptr
        self._call("clGetDeviceInfo", device, query, ctypes.sizeof(kind), byref(answer), None)
        return int(answer.value)

    def _refusal(self, cause: str) -> KernelRefused:
        return KernelRefused(f"{self._device.name} failed to record launches: {cause}", cause)


class CommandBuffers(Recorder):
    """Khronos's extension may still change, so only its versions 0.9.x and 1.0.x are taken.

    Version 0.9.5 changed the signatures of the other commands, but not that of a launch.
    """

    extension = "cl_khr_command_buffer"
    _CAPABILITIES, _REQUIRED_QUEUE_PROPERTIES, _FLAGS = 0x12A9, 0x12AA, 0x1293
    _CAN_BE_SIMULTANEOUS, _SIMULTANEOUS = 4, 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        version = extension_version(self._device.handle, self.extension)
        if version[:2] not in ((0, 9), (1, 0)):
            raise self._refusal("{} has the version {}.{}.{}".format(self.extension, *version))
        if self._device_number(self._REQUIRED_QUEUE_PROPERTIES, c_uint64):
            raise self._refusal("its command buffers need another kind of queue")
        # Up to 0.9.7, a command buffer needs this flag to be enqueued while it is pending.
        has_flag = self._device_number(self._CAPABILITIES, c_uint64) & self._CAN_BE_SIMULTANEOUS
        if version < (0, 9, 8) and not has_flag:
            raise self._refusal("its command buffers cannot be enqueued twice in a row")
        self._properties = (c_uint64 * 3)(self._FLAGS, self._SIMULTANEOUS, 0) if has_flag else None

    def record(self, launches: Sequence[Launch]) -> Recording:
        queue = c_void_p(self._queue.int_ptr)
        handle = self._create("clCreateCommandBufferKHR", 1, byref(queue), self._properties)
        recording = Recording(handle, self._function("clReleaseCommandBufferKHR"))
        # Early versions do not promise the queue's order, so each launch waits for the last.
        waits: tuple[int, Any] = (0, None)
        for launch in launches:
            done = byref(c_uint32())
            arguments = (handle, None, None, *launch.arguments, *waits, done, None)
            self._call("clCommandNDRangeKernelKHR", *arguments)
            waits = (1, done)
        self._call("clFinalizeCommandBufferKHR", handle)
        return recording

    def _enqueue(self, handle: int, event: Any) -> None:
        self._call("clEnqueueCommandBufferKHR", 0, None, handle, 0, None, event)


class RecordableQueues(Recorder):
    """Qualcomm's extension records what is enqueued on a queue that runs nothing."""

    extension = "cl_qcom_recordable_queues"
    _MAX_SIZE, _RECORDABLE = 0x41DE, 1 << 30

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.most_launches = self._device_number(self._MAX_SIZE, c_uint32)
        if not self.most_launches:
            raise self._refusal("its recordings hold no launch")
        owners = self._device.context.int_ptr, self._device.handle.int_ptr
        queue = self._create("clCreateCommandQueue", *owners, self._RECORDABLE)
        self._recordable = opencl().CommandQueue.from_int_ptr(queue, retain=False)

    def record(self, launches: Sequence[Launch]) -> Recording:
        queue = self._recordable.int_ptr
        handle = self._create("clNewRecordingQCOM", queue)
        recording = Recording(handle, self._function("clReleaseRecordingQCOM"))
        try:
            for launch in launches:
                self._call("clEnqueueNDRangeKernel", queue, *launch.arguments, 0, None, None)
        finally:
            self._call("clEndRecordingQCOM", handle)
        return recording

    def _enqueue(self, handle: int, event: Any) -> None:
        no_updates = (0, None) * 4
        queue = self._queue.int_ptr
        self._call("clEnqueueRecordingQCOM", queue, handle, *no_updates, 0, None, event)


def recorder_for(profile: DeviceProfile) -> type[Recorder] | None:
    kinds = (RecordableQueues, CommandBuffers)
    return next((kind for kind in kinds if kind.extension in profile.extensions), None)


def extension_version(device: Any, name: str) -> tuple[int, int, int]:
    """Returns an extension's version. Before OpenCL 3.0 a driver need not tell, and it is 0.9.0."""
    try:
        packed = next(each.version for each in device.extensions_with_version if each.name == name)
    except (opencl().Error, AttributeError, StopIteration):
        return 0, 9, 0
    return packed >> 22, packed >> 12 & 1023, packed & 4095


def address_of(name: str, platform: int) -> int | None:
    """Finds a function. Qualcomm's library exports its own, and may not hand them out."""
    loader = _loader()
    if exported := getattr(loader, name, None):
        return ctypes.cast(exported, c_void_p).value
    find = loader.clGetExtensionFunctionAddressForPlatform
    find.restype, find.argtypes = c_void_p, (c_void_p, ctypes.c_char_p)
    address: int | None = find(platform, name.encode())
    return address


@cache
def _loader() -> ctypes.CDLL:
    """Returns pyopencl's OpenCL library. Off Windows, a module also finds what it is linked to."""
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else opencl()._cl.__file__)
