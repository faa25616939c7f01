"""Has a device's driver build kernels, each distinct one once."""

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

from gpuacc.backends.opencl.runtime.errors import UNBUILT_ADVICE, KernelRefused
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.discovery import first_cause, opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import verdicts_of
from gpuacc.module.kernels import Dispatch, KernelCode, program_source

OnSlow: TypeAlias = Callable[[str, tuple[str, ...]], None]
"""Is called with the source and the options of a program that was slow to build."""

_SLOW_SECONDS = 0.15
"""A build that takes longer did not come from the driver's cache."""
_KERNELS_REMEMBERED = 1024
_LATER_EXTENSIONS = frozenset({"sub_groups", "sub_group_sums", "dot_khronos"})
_MOST_CRASHES = 2
"""A first crash may be a kill, or another kernel's fault, so the kernel is then built alone."""
_CRASHED = "two processes died while building it; `gpuacc check --retry-crashed` forgets that"


def language_version(profile: DeviceProfile, fast_paths: Iterable[str]) -> int:
    """Returns the major version of OpenCL C that these paths need, or 0 if 1.2 serves."""
    version = re.match(r"OpenCL ([23])", profile.opencl_version)
    return int(version[1]) if version and not _LATER_EXTENSIONS.isdisjoint(fast_paths) else 0


def build_options(profile: DeviceProfile, fast_paths: Iterable[str]) -> tuple[str, ...]:
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * profile.exact_division
    if version := language_version(profile, fast_paths):
        options += [f"-cl-std=CL{version}.0", "-cl-uniform-work-group-size"]
    return (*options, *quirks_of(profile).build_options)


class Programs:
    """Builds kernels in batches, and one to a program where the driver refuses a batch."""

    def __init__(self, device: Device) -> None:
        self.compiled = 0
        """The number of kernels that went to the driver's compiler, or to its cache."""
        self._device = device
        self._programs: OrderedDict[str, Any] = OrderedDict()
        self._unused: dict[str, Any] = {}
        """The kernel objects that were made to try a build, until they are asked for."""
        self._lock = threading.Lock()

    def has_built(self, dispatches: Iterable[Dispatch]) -> bool:
        return all(dispatch.code.name in self._programs for dispatch in dispatches)

    def instances(
        self, kernels: Sequence[KernelCode], on_slow: OnSlow | None = None
    ) -> Iterator[Any]:
        """Yields a new kernel object for each kernel, building each batch when it is due."""
        for position, kernel in enumerate(kernels):
            with self._lock:
                if kernel.name not in self._programs:
                    self._compile_batch(kernels[position:], on_slow)
                self._programs.move_to_end(kernel.name)
                instance = self._unused.pop(kernel.name, None)
                instance = instance or _new_instance(self._programs[kernel.name], kernel.name)
            yield instance

    def _compile_batch(self, kernels: Sequence[KernelCode], on_slow: OnSlow | None) -> None:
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
            message = f"{self._device.name} failed to compile kernels: {cause}. {UNBUILT_ADVICE}"
            raise KernelRefused(message, cause, list(causes))

    def _try_build(
        self, kernels: dict[str, KernelCode], on_slow: OnSlow | None = None
    ) -> str | None:
        """Builds one program, or says why not. Drivers report a refusal under almost any code."""
        device, source = self._device, program_source(kernels.values())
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
    """Makes a kernel object, and drops the Python text that pyopencl would keep for ever."""
    known = set(linecache.cache)
    instance = opencl().Kernel(program, name)
    for generated in set(linecache.cache) - known:
        linecache.cache.pop(generated, None)
    return instance


@cache
def programs_of(device: Device) -> Programs:
    return Programs(device)
