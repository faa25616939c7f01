"""From backend names and a choice of device to backends that are ready for work."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence

from gpuacc.backends.base import Backend
from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.devices import (
    Device,
    DeviceChoice,
    DeviceProfile,
    DeviceType,
    device_type_from_backends,
    select_device,
)
from gpuacc.errors import DeviceError, GpuAccWarning, InputError

BACKEND_NAMES = ("GpuAcc", "CpuAcc", "NpuAcc", "CpuRef")
PRECISIONS = ("fp32", "fp16")


def backend_for(device_type: DeviceType) -> str:
    return next(name for name in BACKEND_NAMES if device_type_from_backends([name]) == device_type)


def layer_support(backend: str, device: DeviceChoice | DeviceProfile | None = None) -> Backend:
    """The checker of one backend: ask it `is_supported(layer, input_infos)`.

    With a `DeviceProfile`, it answers for a device that need not be present.
    """
    name = _canonical(backend)
    if isinstance(device, DeviceProfile):
        return CpuRef() if name == "CpuRef" else OpenClBackend(name, device)
    return open_backends([name], device)[0]


def open_backends(
    backends: Sequence[str] | None, device: DeviceChoice | None = None, precision: str = "fp32"
) -> list[Backend]:
    """The backends in order of preference, less those that have no device."""
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}: choose {' or '.join(PRECISIONS)}")
    device = _or_default(device)
    if backends is None:
        try:
            best = best_device(device)
        except DeviceError as error:
            if device is not None:
                raise
            warnings.warn(f"running in NumPy, on CpuRef: {error}", GpuAccWarning, stacklevel=3)
            return [CpuRef()]
        backends, device = [backend_for(best.type), "CpuRef"], best
    listed = backends.split(",") if isinstance(backends, str) else backends
    opened: list[Backend] = []
    absent = []
    for name in dict.fromkeys(map(_canonical, listed)):
        if name == "CpuRef":
            opened.append(CpuRef())
            continue
        try:
            chosen = select_device(device_type_from_backends([name]) if device is None else device)
        except DeviceError as error:
            if device is not None:
                raise
            absent.append(f"{name} has {error}")
        else:
            opened.append(OpenClBackend(name, chosen.profile, chosen, precision))
    if not opened:
        raise DeviceError("\n".join(absent)) if absent else InputError("no backend is listed")
    for reason in absent:
        warnings.warn(f"{reason} It is left out.", GpuAccWarning, stacklevel=3)
    return opened


def best_device(choice: DeviceChoice | None = None) -> Device:
    """The device that was chosen, or else a GPU, or else a CPU."""
    if (choice := _or_default(choice)) is not None:
        return select_device(choice)
    try:
        return select_device(DeviceType.GPU)
    except DeviceError:
        return select_device(DeviceType.CPU)


def _or_default(choice: DeviceChoice | None) -> DeviceChoice | None:
    return os.environ.get("GPUACC_DEVICE") or None if choice is None else choice


def _canonical(name: str) -> str:
    for known in BACKEND_NAMES:
        if known.lower() == str(name).strip().lower():
            return known
    raise InputError(f"unknown backend {name!r}: choose from {', '.join(BACKEND_NAMES)}")
