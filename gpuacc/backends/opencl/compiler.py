"""Compiles kernels for a device, each distinct one once."""

from __future__ import annotations

import linecache
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from gpuacc.backends.opencl.codegen.sources import program_source
from gpuacc.backends.opencl.codegen.writer import Kernel
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.discovery import first_cause, opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.errors import DeviceError

_KERNELS_REMEMBERED = 1024


_OUT_OF_MEMORY = (
    'Close other models, use a smaller batch or precision="fp16", or choose another device.'
)
_LOST = (
    "The device may be out of memory, or may have been reset: load the model again, in a new "
    "process if need be, with a smaller batch or on another device."
)
_UNBUILT = "Update the driver, or choose another device or the backend CpuRef."
_ADVICE = {-4: _OUT_OF_MEMORY, -6: _OUT_OF_MEMORY, -61: _OUT_OF_MEMORY, -11: _UNBUILT}
"""By OpenCL's status code."""
_TOO_COMPLEX = (-5, -11, -54)
"""OUT_OF_RESOURCES, BUILD_PROGRAM_FAILURE and INVALID_WORK_GROUP_SIZE."""


class KernelRefused(DeviceError):
    """The driver would not build or launch a kernel. It may take a simpler one."""


@contextmanager
def driver_errors(device: Device, doing: str) -> Iterator[None]:
    cl = opencl()
    try:
        yield
    except cl.Error as error:
        code = getattr(error.args[0], "code", lambda: None)()
        kind = KernelRefused if code in _TOO_COMPLEX else DeviceError
        advice = _ADVICE.get(code or 0, _LOST)
        raise kind(f"{device.name} failed {doing}: {first_cause(error)}. {advice}") from error


def build_options(profile: DeviceProfile, source: str) -> tuple[str, ...]:
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * profile.exact_division
    # Compilers default to OpenCL C 1.2, in which Khronos's later extensions are hidden.
    version = re.match(r"OpenCL ([23])", profile.opencl_version)
    if version and re.search("sub_group|4x8packed", source):
        options += [f"-cl-std=CL{version[1]}.0", "-cl-uniform-work-group-size"]
    return (*options, *quirks_of(profile).build_options)


class Compiler:
    def __init__(self, device: Device) -> None:
        self.compiled = 0
        """The kernels that went to the driver's compiler, or to its cache."""
        self._device = device
        self._programs: OrderedDict[str, Any] = OrderedDict()
        self._lock = threading.Lock()

    def instances(self, kernels: Sequence[Kernel]) -> Iterator[Any]:
        """A driver's kernel object for each in turn, compiling a batch when it is reached."""
        for position, kernel in enumerate(kernels):
            with self._lock:
                if kernel.name not in self._programs:
                    self._compile_batch(kernels[position:])
                self._programs.move_to_end(kernel.name)
                instance = _new_instance(self._programs[kernel.name], kernel.name)
            yield instance

    def _compile_batch(self, kernels: Sequence[Kernel]) -> None:
        missing = {k.name: k.source for k in kernels if k.name not in self._programs}
        names = list(missing)[: quirks_of(self._device.profile).kernels_per_program]
        source = program_source(missing[name] for name in names)
        with driver_errors(self._device, "to compile kernels"):
            program = self._device.build(source, build_options(self._device.profile, source))
        self._programs.update(dict.fromkeys(names, program))
        self.compiled += len(names)
        while len(self._programs) > _KERNELS_REMEMBERED:
            self._programs.popitem(last=False)


def _new_instance(program: Any, name: str) -> Any:
    """pyopencl writes Python for each kernel object, and would keep the text for ever."""
    known = set(linecache.cache)
    instance = opencl().Kernel(program, name)
    for generated in set(linecache.cache) - known:
        linecache.cache.pop(generated, None)
    return instance


@cache
def compiler_for(device: Device) -> Compiler:
    return Compiler(device)
