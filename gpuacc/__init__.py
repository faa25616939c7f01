"""Runs TFLite, ONNX and NNAPI models on any OpenCL device."""

from gpuacc import layers, nnapi
from gpuacc.backends.policy import layer_support

# The function `devices` hides the package of that name: reach the package with `from ... import`.
from gpuacc.devices import (
    Device,
    DeviceProfile,
    DeviceType,
    device_profile,
    device_type_from_backends,
    devices,
)
from gpuacc.errors import (
    DeviceError,
    GpuAccError,
    GpuAccWarning,
    InputError,
    ModelError,
    UnsupportedError,
)
from gpuacc.graph import Network, Quantization, TensorInfo
from gpuacc.runtime import Model, load

__all__ = [
    "Device",
    "DeviceError",
    "DeviceProfile",
    "DeviceType",
    "GpuAccError",
    "GpuAccWarning",
    "InputError",
    "Model",
    "ModelError",
    "Network",
    "Quantization",
    "TensorInfo",
    "UnsupportedError",
    "device_profile",
    "device_type_from_backends",
    "devices",
    "layer_support",
    "layers",
    "load",
    "nnapi",
]
