"""The policy that maps backends to device types, and picks a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gpuacc.devices.discovery import Device, discover
from gpuacc.devices.drivers import gpu_vendors, installation_advice
from gpuacc.devices.profile import DeviceType
from gpuacc.errors import DeviceError

DeviceChoice: TypeAlias = Device | int | str
"""A device, its index, a device type, or part of a device's or a platform's name."""
Test: TypeAlias = Callable[[Device], bool]

_BACKEND_TYPES = {"cpuacc": DeviceType.CPU, "cpuref": DeviceType.CPU, "gpuacc": DeviceType.GPU}


def device_type_from_backends(backends: Sequence[str]) -> DeviceType:
    """Returns the device type that a list of backends stands for. Only the first entry counts."""
    if not backends:
        return DeviceType.CPU
    first = backends if isinstance(backends, str) else backends[0]
    return _BACKEND_TYPES.get(first.lower(), DeviceType.ACCELERATOR)


def has_no_problem(device: Device) -> bool:
    return device.problem is None


def select_device(choice: DeviceChoice, is_usable: Test = has_no_problem) -> Device:
    """Returns the strongest usable device that matches, discrete before integrated."""
    if device := find_device(choice, is_usable):
        return device
    wanted = choice.name if isinstance(choice, Device) else str(choice)
    raise DeviceError(explain_absence(f"for {wanted!r}", _matching(choice)))


def find_device(choice: DeviceChoice, is_usable: Test = has_no_problem) -> Device | None:
    return next(filter(is_usable, sorted(_matching(choice), key=_strength, reverse=True)), None)


def missing_gpu_advice() -> str | None:
    """Says what to install if the system has a GPU but no OpenCL driver for it."""
    if any(device.type == DeviceType.GPU for device in discover().devices) or not gpu_vendors():
        return None
    return installation_advice()


def explain_absence(wanted: str, broken: Sequence[Device] | None = None) -> str:
    found = discover()
    broken = [device for device in found.devices if device.problem] if broken is None else broken
    causes = [f"device {d.index} ({d.name}) {d.problem}" for d in broken] + found.problems
    if others := [device for device in found.devices if device not in broken]:
        causes.append("there is " + ", ".join(f"{d.index}: {d.name} ({d.type})" for d in others))
    advice = missing_gpu_advice() if others else installation_advice(not found.has_loader)
    reasons = "; ".join(causes) or "no driver lists one"
    return f"no usable OpenCL device {wanted}: {reasons}. {advice or ''}".rstrip()


def _matching(choice: DeviceChoice) -> list[Device]:
    if isinstance(choice, Device):
        return [choice]
    return [device for device in discover().devices if _matches(device, str(choice))]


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
