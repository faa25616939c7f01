"""Compiles kernels for a device, each distinct one once."""

from __future__ import annotations

import linecache
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeAlias

from gpuacc.backends.opencl.compiler.codegen.sources import program_source
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.discovery import first_cause, opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import verdicts_of
from gpuacc.errors import DeviceError
from gpuacc.module.format import Dispatch

OnSlow: TypeAlias = Callable[[str, tuple[str, ...]], None]
"""Told the source and the options of a program that is large, and was in no cache."""

_SLOW_SECONDS = 0.6
_KERNELS_REMEMBERED = 1024
_LATER_EXTENSIONS = frozenset({"sub_groups", "sub_group_sums", "dot_khronos"})
_MOST_CRASHES = 2
"""The first may be another kernel's fault, or a kill. Before the second, it is built alone."""
_CRASHED = "two processes died while building it; `gpuacc check --retry-crashed` forgets that"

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

    def __init__(self, message: str, cause: str = "", names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.cause = cause
        self.names = names
        """Of the kernels that it refused, where that is known."""


class driver_errors:
    def __init__(self, device: Device, doing: str) -> None:
        self._device, self._doing, self._kind = device, doing, opencl().Error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        if not isinstance(error, self._kind):
            return
        code, cause = getattr(error.args[0], "code", lambda: None)(), first_cause(error)
        message = (
            f"{self._device.name} failed {self._doing}: {cause}. {_ADVICE.get(code or 0, _LOST)}"
        )
        if code in _TOO_COMPLEX:
            raise KernelRefused(message, cause) from error
        raise DeviceError(message) from error


def language_version(profile: DeviceProfile, fast_paths: Iterable[str]) -> int:
    """2 or 3, or 0 for the default of OpenCL C 1.2, which hides Khronos's later extensions."""
    version = re.match(r"OpenCL ([23])", profile.opencl_version)
    return int(version[1]) if version and not _LATER_EXTENSIONS.isdisjoint(fast_paths) else 0


def build_options(profile: DeviceProfile, fast_paths: Iterable[str]) -> tuple[str, ...]:
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * profile.exact_division
    if version := language_version(profile, fast_paths):
        options += [f"-cl-std=CL{version}.0", "-cl-uniform-work-group-size"]
    return (*options, *quirks_of(profile).build_options)


class Compiler:
    """Builds kernels in batches, and one to a program where the driver refuses a batch."""

    def __init__(self, device: Device) -> None:
        self.compiled = 0
        """The kernels that went to the driver's compiler, or to its cache."""
        self._device = device
        self._programs: OrderedDict[str, Any] = OrderedDict()
        self._unused: dict[str, Any] = {}
        """The kernel objects that were made to try a build, until they are asked for."""
        self._lock = threading.Lock()

    def instances(
        self, kernels: Sequence[Dispatch], on_slow: OnSlow | None = None
    ) -> Iterator[Any]:
        """A driver's kernel object for each in turn, compiling a batch when it is reached."""
        for position, kernel in enumerate(kernels):
            with self._lock:
                if kernel.name not in self._programs:
                    self._compile_batch(kernels[position:], on_slow)
                self._programs.move_to_end(kernel.name)
                instance = self._unused.pop(kernel.name, None)
                instance = instance or _new_instance(self._programs[kernel.name], kernel.name)
            yield instance

    def _compile_batch(self, kernels: Sequence[Dispatch], on_slow: OnSlow | None) -> None:
        profile = self._device.profile
        missing = {k.name: k for k in kernels if k.name not in self._programs}
        batch = dict(islice(missing.items(), quirks_of(profile).kernels_per_program))
        crashes = verdicts_of(profile).crashes
        if (
            len(batch) > 1
            and not any(map(crashes, batch))
            and self._try_build(batch, on_slow) is None
        ):
            return
        causes = {}
        for name, kernel in batch.items():
            has_crashed = crashes(name) >= _MOST_CRASHES
            if cause := _CRASHED if has_crashed else self._try_build({name: kernel}):
                causes[name] = cause
        if causes:
            cause = next(iter(causes.values()))
            message = f"{self._device.name} failed to compile kernels: {cause}. {_UNBUILT}"
            raise KernelRefused(message, cause, list(causes))

    def _try_build(self, kernels: dict[str, Dispatch], on_slow: OnSlow | None = None) -> str | None:
        """Builds one program, or says why not. Drivers report a refusal under almost any code."""
        device, source = self._device, program_source(k.source for k in kernels.values())
        options = build_options(device.profile, (p for k in kernels.values() for p in k.fast_paths))
        started = time.monotonic()
        with verdicts_of(device.profile).watching(kernels):
            try:
                program = device.build(source, options)
                # Apple's driver fails only here.
                self._unused.update({name: _new_instance(program, name) for name in kernels})
            except opencl().Error as error:
                return first_cause(error)
        if on_slow and time.monotonic() - started > _SLOW_SECONDS:
            on_slow(source, options)
        self._programs.update(dict.fromkeys(kernels, program))
        self.compiled += len(kernels)
        while len(self._programs) > _KERNELS_REMEMBERED:
            self._unused.pop(self._programs.popitem(last=False)[0], None)
        return None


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
