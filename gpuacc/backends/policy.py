"""Opens backends from their names and a choice of device."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuacc.backends.base import Backend
from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.selftest import is_usable
from gpuacc.devices import (
    Device,
    DeviceChoice,
    DeviceProfile,
    DeviceType,
    ProfileChoice,
    device_profile,
    device_type_from_backends,
    select_device,
)
from gpuacc.devices.selection import Test, explain_absence, find_device
from gpuacc.devices.vendors import quirks_of
from gpuacc.errors import DeviceError, GpuAccWarning, InputError

BACKEND_NAMES = ("GpuAcc", "CpuAcc", "NpuAcc", "CpuRef")
PRECISIONS = ("fp32", "fp16")


def backend_for(device_type: DeviceType) -> str:
    return next(name for name in BACKEND_NAMES if device_type_from_backends([name]) == device_type)


def layer_support(backend: str, device: DeviceChoice | DeviceProfile | None = None) -> Backend:
    """Returns one backend, so that the caller can ask `is_supported(layer, input_infos)`.

    With a `DeviceProfile`, the backend answers for a device that need not be present.
    """
    if isinstance(device, DeviceProfile):
        return planning_backends([backend], device)[0]
    return open_backends([backend], device)[0]


def planning_backends(
    backends: Sequence[str] | None,
    profile: DeviceProfile,
    precision: str = "fp32",
    keep_float32: Collection[str] = (),
) -> list[Backend]:
    """Returns backends that plan for a device profile without using any driver."""
    _require_precision(precision)
    listed = [backend_for(profile.type), "CpuRef"] if backends is None else backends
    return [
        CpuRef()
        if name == "CpuRef"
        else OpenClBackend(name, profile, None, precision, keep_float32)
        for name in dict.fromkeys(backend_names(listed))
    ]


def open_backends(
    backends: Sequence[str] | None,
    device: DeviceChoice | DeviceProfile | None = None,
    precision: str = "fp32",
    keep_float32: Collection[str] = (),
    profile: ProfileChoice | None = None,
) -> list[Backend]:
    """Opens the backends in order of preference, leaving out those that have no device.

    With a `profile`, a device that is present stands in for the profiled one, and the limits of
    both apply.
    """
    _require_precision(precision)
    if isinstance(device, DeviceProfile):
        device, profile = None, device
    device = _or_default(device)
    limits = None if profile is None else device_profile(profile)
    if limits:
        backends = [backend_for(limits.type), "CpuRef"] if backends is None else backends
        device = device if backend_names(backends) == ["CpuRef"] else best_device(device)
    if backends is None:
        try:
            best = best_device(device)
        except DeviceError as error:
            if device is not None:
                raise
            warnings.warn(f"running in NumPy, on CpuRef: {error}", GpuAccWarning, stacklevel=3)
            return [CpuRef()]
        if device is None and best.type != DeviceType.GPU:
            _warn_of_unusable_gpu(best)
        backends, device = [backend_for(best.type), "CpuRef"], best
    opened: list[Backend] = []
    absent = []
    for name in dict.fromkeys(backend_names(backends)):
        if name == "CpuRef":
            opened.append(CpuRef())
            continue
        try:
            wanted = device_type_from_backends([name]) if device is None else device
            chosen = select_device(wanted, is_usable)
        except DeviceError as error:
            if device is not None:
                raise
            absent.append(f"{name} has {error}")
        else:
            planned = _standing_in(chosen.profile, limits) if limits else chosen.profile
            opened.append(OpenClBackend(name, planned, chosen, precision, keep_float32))
    if not opened:
        raise DeviceError("\n".join(absent))
    for reason in absent:
        warnings.warn(f"{reason} It is left out.", GpuAccWarning, stacklevel=3)
    return opened


def best_device(choice: DeviceChoice | None = None, test: Test = is_usable) -> Device:
    """Returns the chosen device, or else a GPU, or else a CPU. The device must pass `test`."""
    if (choice := _or_default(choice)) is not None:
        return select_device(choice, test)
    if found := find_device(DeviceType.GPU, test) or find_device(DeviceType.CPU, test):
        return found
    raise DeviceError(explain_absence("of type GPU or CPU"))


def backend_names(backends: Sequence[str]) -> list[str]:
    if not backends:
        raise InputError("no backend is listed")
    return list(map(_canonical, backends.split(",") if isinstance(backends, str) else backends))


def _standing_in(device: DeviceProfile, limits: DeviceProfile) -> DeviceProfile:
    """Returns the profile to compile for when `device` stands in for the one in `limits`.

    An NVIDIA profile takes the real device's platform if that is not NVIDIA's. No extension
    announces inline PTX, and other compilers abort on it.
    """
    planned = limits.within(device)
    is_foreign = quirks_of(planned).inline_ptx and not quirks_of(device).inline_ptx
    return replace(planned, platform=device.platform) if is_foreign else planned


def _warn_of_unusable_gpu(instead: Device) -> None:
    if gpu := find_device(DeviceType.GPU, lambda device: bool(device.problem)):
        message = f"running on {instead.name}, since {gpu.name} {gpu.problem}"
        warnings.warn(message, GpuAccWarning, stacklevel=4)


def _require_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}: choose {' or '.join(PRECISIONS)}")


def _or_default(choice: DeviceChoice | None) -> DeviceChoice | None:
    return os.environ.get("GPUACC_DEVICE") or None if choice is None else choice


def _canonical(name: str) -> str:
    for known in BACKEND_NAMES:
        if known.lower() == str(name).strip().lower():
            return known
    raise InputError(f"unknown backend {name!r}: choose from {', '.join(BACKEND_NAMES)}")
