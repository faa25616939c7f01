"""Asks every OpenCL platform for its devices. One bad driver does not hide the others."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gpuacc.devices.profile import DeviceProfile, DeviceType

_TRIVIAL_KERNEL = "__kernel void probe(__global int *out) { *out = 1; }"


@dataclass(eq=False)
class Device:
    """A device that is present. Its capabilities are in `profile`."""

    index: int
    profile: DeviceProfile
    handle: Any = field(repr=False)
    cache: Path | None = field(default=None, repr=False)
    """Holds its compiled programs, in place of the user's cache folder."""

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def type(self) -> DeviceType:
        return self.profile.type

    @cached_property
    def context(self) -> Any:
        return opencl().Context([self.handle])

    @cached_property
    def problem(self) -> str | None:
        """Why the device cannot build a trivial kernel, or `None` if it can."""
        try:
            self.build(_TRIVIAL_KERNEL)
        except opencl().Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if "error:" in line), lines[0])
            return f"cannot build a kernel ({cause.strip()})"
        return None

    def build(self, source: str, options: tuple[str, ...] = ()) -> Any:
        program = opencl().Program(self.context, source)
        folder = (self.cache or cache_folder()) / "programs"
        return program.build(["-w", *options], cache_dir=str(folder))


@dataclass(frozen=True)
class Discovery:
    devices: tuple[Device, ...]
    failures: tuple[str, ...]
    """What went wrong with the drivers that gave no device."""


def devices() -> list[Device]:
    """Every OpenCL device of every platform, usable or not: see `Device.problem`."""
    return list(discover().devices)


def cache_folder() -> Path:
    return Path(os.environ.get("GPUACC_CACHE_DIR") or user_cache_path("gpuacc"))


def opencl() -> Any:
    """pyopencl, imported on first use so that CpuRef works without an OpenCL loader."""
    import pyopencl

    return pyopencl


@cache
def discover() -> Discovery:
    if os.environ.get("GPUACC_CACHE_DIR"):
        # These drivers keep caches of their own, and read the setting as they load.
        os.environ.setdefault("POCL_CACHE_DIR", str(cache_folder() / "pocl"))
        os.environ.setdefault("CUDA_CACHE_PATH", str(cache_folder() / "nvidia"))
    try:
        cl = opencl()
    except ImportError as error:
        return Discovery((), (f"the OpenCL loader is missing ({error})",))
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return Discovery((), ("no OpenCL driver is installed",))
    found: list[Device] = []
    failures = []
    for driver in platforms:
        try:
            for handle in driver.get_devices():
                found.append(Device(len(found), _describe(handle), handle))
        except cl.Error as error:
            failures.append(f"a driver failed to list its devices ({error})")
    return Discovery(tuple(found), tuple(failures))


def installation_advice() -> str:
    if platform.system() == "Linux":
        return (
            "Install your GPU's OpenCL driver (Debian and Ubuntu: intel-opencl-icd, "
            "mesa-opencl-icd or nvidia-opencl-icd), or pocl-opencl-icd to run on the CPU."
        )
    if platform.system() == "Windows":
        return "Install your GPU's graphics driver, or Intel's CPU Runtime for OpenCL."
    return "Install your GPU's OpenCL driver, or PoCL (package pocl) to run on the CPU."


def _describe(handle: Any) -> DeviceProfile:
    cl = opencl()
    extensions = tuple(handle.extensions.split())
    kinds = ((cl.device_type.GPU, DeviceType.GPU), (cl.device_type.CPU, DeviceType.CPU))
    exact_division = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return DeviceProfile(
        name=handle.name.strip(),
        vendor=handle.vendor.strip(),
        platform=handle.platform.name.strip(),
        driver_version=handle.driver_version.strip(),
        opencl_version=handle.version.strip(),
        type=next((kind for bit, kind in kinds if handle.type & bit), DeviceType.ACCELERATOR),
        compute_units=handle.max_compute_units,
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
    )
