"""A driver's failures, as gpuacc's own errors with advice for the user."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpuacc.devices import Device
from gpuacc.devices.discovery import first_cause, opencl
from gpuacc.errors import DeviceError

UNBUILT_ADVICE = "Update the driver, or choose another device or the backend CpuRef."
_OUT_OF_MEMORY = (
    'Close other models, use a smaller batch or precision="fp16", or choose another device.'
)
_LOST = (
    "The device may be out of memory, or may have been reset: load the model again, in a new "
    "process if need be, with a smaller batch or on another device."
)
_ADVICE = {-4: _OUT_OF_MEMORY, -6: _OUT_OF_MEMORY, -61: _OUT_OF_MEMORY, -11: UNBUILT_ADVICE}
"""The advice for each of OpenCL's status codes."""
_TOO_COMPLEX = (-5, -11, -54, -10, -39, -40, -65)
"""OUT_OF_RESOURCES, BUILD_PROGRAM_FAILURE, INVALID_WORK_GROUP_SIZE, and refusals of an image."""


class KernelRefused(DeviceError):
    """The driver would not build or launch a kernel. It may take a simpler one."""

    def __init__(self, message: str, cause: str = "", names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.cause = cause
        self.names = names
        """The names of the refused kernels, where they are known."""


class WorkGroupTooLarge(Exception):
    """A built kernel needs so many registers that it allows fewer work-items than planned."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class driver_errors:
    """Turns pyopencl's errors in a `with` block into a `DeviceError` that says what failed."""

    def __init__(self, device: Device, doing: str) -> None:
        self._device, self._doing, self._kind = device, doing, opencl().Error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        if not isinstance(error, self._kind):
            return
        code, cause = getattr(error.args[0], "code", lambda: None)(), first_cause(error)
        advice = _ADVICE.get(code or 0, _LOST)
        message = f"{self._device.name} failed {self._doing}: {cause}. {advice}"
        if code in _TOO_COMPLEX:
            raise KernelRefused(message, cause) from error
        raise DeviceError(message) from error
