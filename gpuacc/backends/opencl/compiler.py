"""Compiles kernels for a device, each distinct one once."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from gpuacc.backends.opencl.codegen.sources import program_source
from gpuacc.backends.opencl.codegen.writer import Kernel
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.errors import DeviceError

_KERNELS_PER_PROGRAM = 16
"""Even a cached program costs PoCL 40 ms, but one program for all would show no progress."""
_KERNELS_REMEMBERED = 1024


@contextmanager
def driver_errors(device: Device, doing: str) -> Iterator[None]:
    try:
        yield
    except opencl().Error as error:
        raise DeviceError(f"{device.name} failed {doing}: {error}") from error


def build_options(profile: DeviceProfile) -> tuple[str, ...]:
    exact = ("-cl-fp32-correctly-rounded-divide-sqrt",) if profile.exact_division else ()
    return (*exact, *quirks_of(profile).build_options)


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
                instance = opencl().Kernel(self._programs[kernel.name], kernel.name)
            yield instance

    def _compile_batch(self, kernels: Sequence[Kernel]) -> None:
        missing = {k.name: k.source for k in kernels if k.name not in self._programs}
        names = list(missing)[:_KERNELS_PER_PROGRAM]
        options = build_options(self._device.profile)
        with driver_errors(self._device, "to compile kernels"):
            program = self._device.build(program_source(missing[name] for name in names), options)
        self._programs.update(dict.fromkeys(names, program))
        self.compiled += len(names)
        while len(self._programs) > _KERNELS_REMEMBERED:
            self._programs.popitem(last=False)


@cache
def compiler_for(device: Device) -> Compiler:
    return Compiler(device)
