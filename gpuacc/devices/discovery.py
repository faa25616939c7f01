"""Asks every OpenCL platform for its devices. One bad driver does not hide the others."""

from __future__ import annotations

import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gpuacc.devices import intel_extra, pocl_cache
from gpuacc.devices.cache import nvidia_settings, read_binary, write_binary
from gpuacc.devices.drivers import (
    RUSTICL_ADVICE,
    driver_problems,
    loader_problem,
    unlisted_driver_adopted,
)
from gpuacc.devices.environment import environment
from gpuacc.devices.pocl_threads import PoclThreads
from gpuacc.devices.processor import cpu_features
from gpuacc.devices.profile import DeviceProfile, DeviceType
from gpuacc.devices.vendors import objections
from gpuacc.devices.verdicts import PLAIN, verdicts_of
from gpuacc.errors import DeviceError

_TRIVIAL_KERNEL = "__kernel void probe(__global int *out) { *out = 1; }"
_USUAL_COMPUTE_UNITS = 4
"""The compute units to assume where a driver reports none, as rusticl may."""


@dataclass(eq=False)
class Device:
    """A device that is present. Its capabilities are in `profile`."""

    index: int
    profile: DeviceProfile
    handle: Any = field(repr=False)
    cache: Path | None = field(default=None, repr=False)
    """The folder for its compiled programs, in place of the user's cache folder."""

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def type(self) -> DeviceType:
        return self.profile.type

    @cached_property
    def context(self) -> Any:
        return opencl().Context([self.handle])

    @property
    def has_opencl_1_2(self) -> bool:
        return not re.match(r"OpenCL 1\.[01]\b", self.profile.opencl_version)

    @cached_property
    def problem(self) -> str | None:
        """Why the device cannot build a trivial kernel or has failed its self-test, or `None`."""
        if not self.has_opencl_1_2:
            cure = f"; {RUSTICL_ADVICE}" * ("Mesa" in self.profile.opencl_version)
            return f"has only {self.profile.opencl_version}, and kernels need 1.2{cure}"
        failures = verdicts_of(self.profile).failures
        if PLAIN in failures:
            return failures[PLAIN] and f"failed its self-test ({failures[PLAIN]})"
        try:
            self.build(_TRIVIAL_KERNEL + objections(self.profile))
        except opencl().Error as error:
            return f"cannot build a kernel ({first_cause(error)})"
        return None

    def build(self, source: str, options: tuple[str, ...] = ()) -> Any:
        # Intel's and NVIDIA's drivers log their successes, and pyopencl warns of any log.
        with warnings.catch_warnings(action="ignore", category=opencl().CompilerWarning):
            return self._build(source, options)

    def _build(self, source: str, options: tuple[str, ...]) -> Any:
        cl, flags = opencl(), ["-w", *options]
        p, forced = self.profile, os.environ.get("PYOPENCL_BUILD_OPTIONS")
        key = repr((p.name, p.platform, p.driver_version, p.opencl_version, flags, forced, source))
        if cl.characterize.has_src_build_cache(self.handle):
            with pocl_cache.checked_build(self.handle.platform.name, key) as salt:
                return cl.Program(self.context, source).build([*flags, *salt])
        if binary := read_binary(key, self.cache):
            with suppress(cl.Error):
                return cl.Program(self.context, [self.handle], [binary]).build(flags)
        program = cl.Program(self.context, source).build(flags, cache_dir=False)
        with suppress(cl.Error):
            write_binary(key, bytes(program.binaries[0]), self.cache)
        return program


@dataclass(frozen=True)
class Discovery:
    devices: tuple[Device, ...]
    failures: tuple[str, ...]
    """What went wrong with the drivers that gave no device."""
    has_loader: bool = True

    @cached_property
    def problems(self) -> list[str]:
        """The failures, and their likely causes on this system."""
        has_gpu = any(device.type == DeviceType.GPU for device in self.devices)
        return [*self.failures, *driver_problems(bool(self.devices), has_gpu)]


def devices() -> list[Device]:
    """Returns every OpenCL device of every platform, usable or not: see `Device.problem`."""
    return list(discover().devices)


def first_cause(error: Exception) -> str:
    """Returns the most telling line of a driver's message, which may hold a whole build log."""
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line for line in lines if "error:" in line), lines[0]).strip()


def opencl() -> Any:
    """Returns pyopencl, which is imported on first use so that CpuRef needs no OpenCL loader."""
    if _Process.is_forked:
        raise DeviceError(
            "OpenCL cannot be used after fork: start processes with multiprocessing's "
            '"spawn" method, or load models only after forking'
        )
    return _pyopencl()


class _Process:
    is_forked = False
    """A driver's threads do not survive a fork, so that a call to it would wait for ever."""


@cache
def _pyopencl() -> Any:
    # pyopencl's caches have no checksum, and raise where they cannot write.
    with environment({"PYOPENCL_NO_CACHE": os.environ.get("PYOPENCL_NO_CACHE", "1")}):
        import pyopencl
        import pyopencl.characterize
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(_Process, "is_forked", True))
    return pyopencl


@cache
def discover() -> Discovery:
    # Drivers read their settings as they load, which the first listing of devices has them do.
    threads = PoclThreads()
    settings = pocl_cache.settle() | threads.settings | nvidia_settings() | intel_extra.settings()
    with environment(settings):
        found = _discover()
    threads.unpin_openmp(device.handle.platform.version for device in found.devices)
    return found


def _discover() -> Discovery:
    with unlisted_driver_adopted():
        try:
            cl = opencl()
        except ImportError as error:
            return Discovery((), (loader_problem(error),), has_loader=False)
        try:
            platforms = cl.get_platforms()
        except cl.Error:
            return Discovery((), ("the loader finds no OpenCL driver",))
    found: list[Device] = []
    failures = []
    for driver in platforms:
        try:
            for handle in driver.get_devices():
                found.append(Device(len(found), _describe(handle), handle))
        except cl.Error as error:
            failures.append(f"a driver failed to list its devices ({error})")
    return Discovery(tuple(found), tuple(failures))


def _describe(handle: Any) -> DeviceProfile:
    cl = opencl()
    extensions = tuple(handle.extensions.split())
    kinds = ((cl.device_type.GPU, DeviceType.GPU), (cl.device_type.CPU, DeviceType.CPU))
    kind = next((kind for bit, kind in kinds if handle.type & bit), DeviceType.ACCELERATOR)
    exact_division = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return DeviceProfile(
        name=handle.name.strip(),
        vendor=handle.vendor.strip(),
        platform=handle.platform.name.strip(),
        driver_version=handle.driver_version.strip(),
        opencl_version=handle.version.strip(),
        type=kind,
        compute_units=handle.max_compute_units or _USUAL_COMPUTE_UNITS,
        clock_mhz=handle.max_clock_frequency,
        vector_width=handle.native_vector_width_float,
        max_work_group_size=handle.max_work_group_size,
        max_work_item_sizes=tuple(handle.max_work_item_sizes),
        max_parameter_size=handle.max_parameter_size,
        local_memory=handle.local_mem_size,
        dedicated_local_memory=handle.local_mem_type == cl.device_local_mem_type.LOCAL,
        global_memory=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        shares_host_memory=bool(handle.host_unified_memory),
        # AMD may list the extension with an empty configuration.
        float16="cl_khr_fp16" in extensions and bool(handle.half_fp_config),
        float64="cl_khr_fp64" in extensions,
        int64=handle.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions,
        exact_division=bool(handle.single_fp_config & exact_division),
        images=bool(handle.image_support),
        extensions=extensions,
        cpu_features=cpu_features() if kind == DeviceType.CPU else (),
        assumed=() if handle.max_compute_units else ("compute_units",),
    )
