"""The policy that maps backends to device types, and picks a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from gpuacc.devices.discovery import Device, discover, installation_advice
from gpuacc.devices.profile import DeviceType
from gpuacc.errors import DeviceError

DeviceChoice: TypeAlias = Device | int | str
"""A device, its index, a device type, or part of a device's or a platform's name."""

_BACKEND_TYPES = {"cpuacc": DeviceType.CPU, "cpuref": DeviceType.CPU, "gpuacc": DeviceType.GPU}


def device_type_from_backends(backends: Sequence[str]) -> DeviceType:
    """The device type that a list of backends stands for. Only the first entry counts."""
    if not backends:
        return DeviceType.CPU
    first = backends if isinstance(backends, str) else backends[0]
    return _BACKEND_TYPES.get(first.lower(), DeviceType.ACCELERATOR)


def select_device(choice: DeviceChoice) -> Device:
    """The strongest usable device that matches, discrete before integrated."""
    if isinstance(choice, Device):
        matching = [choice]
    else:
        matching = [device for device in discover().devices if _matches(device, str(choice))]
    for device in sorted(matching, key=_strength, reverse=True):
        if device.problem is None:
            return device
    raise DeviceError(explain_absence(f"for {str(choice)!r}", matching))


def explain_absence(wanted: str, broken: Sequence[Device]) -> str:
    found = discover()
    causes = [f"device {d.index} ({d.name}) {d.problem}" for d in broken] + list(found.failures)
    if others := [device for device in found.devices if device not in broken]:
        causes.append("there is " + ", ".join(f"{d.index}: {d.name} ({d.type})" for d in others))
    advice = "" if others else f" {installation_advice()}"
    return (
        f"no usable OpenCL device {wanted}: {'; '.join(causes) or 'no driver lists one'}.{advice}"
    )


def _matches(device: Device, choice: str) -> bool:
    choice = choice.strip().upper()
    if choice.isdecimal() and int(choice) < 100:  # "3050" is part of a name
        return device.index == int(choice)
    if choice in DeviceType.__members__:
        return device.type == choice
    return choice in device.name.upper() or choice in device.profile.platform.upper()


def _strength(device: Device) -> tuple[bool, bool, int]:
    profile = device.profile
    throughput = profile.compute_units * profile.clock_mhz
    return profile.type == DeviceType.GPU, not profile.shares_host_memory, throughput
