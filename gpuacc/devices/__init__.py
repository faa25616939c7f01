"""Finding OpenCL devices, describing them as plain data, and choosing among them."""

from gpuacc.devices.builtin import ProfileChoice, device_profile
from gpuacc.devices.discovery import Device, devices
from gpuacc.devices.profile import DeviceProfile, DeviceType
from gpuacc.devices.selection import DeviceChoice, device_type_from_backends, select_device

__all__ = [
    "Device",
    "DeviceChoice",
    "DeviceProfile",
    "DeviceType",
    "ProfileChoice",
    "device_profile",
    "device_type_from_backends",
    "devices",
    "select_device",
]
