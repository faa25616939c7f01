"""Runs TFLite, ONNX and NNAPI models on any OpenCL device."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpuacc import layers
from gpuacc.backends.base import DeviceArray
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
from gpuacc.runtime import Model, load, precompile

if TYPE_CHECKING:
    from gpuacc import compat, nnapi, onnx_backend
    from gpuacc.diagnose.comparison import compare
    from gpuacc.language import LanguageModel, load_language_model
else:

    def __getattr__(name):
        """These are imported on first use, so that running a model does not wait for them."""
        if name in ("compat", "nnapi", "onnx_backend"):
            return import_module(f"gpuacc.{name}")
        if name in ("LanguageModel", "load_language_model"):
            return getattr(import_module("gpuacc.language"), name)
        if name != "compare":
            raise AttributeError(f"module 'gpuacc' has no attribute {name!r}")
        from gpuacc.diagnose.comparison import compare

        return compare


__all__ = [
    "Device",
    "DeviceArray",
    "DeviceError",
    "DeviceProfile",
    "DeviceType",
    "GpuAccError",
    "GpuAccWarning",
    "InputError",
    "LanguageModel",
    "Model",
    "ModelError",
    "Network",
    "Quantization",
    "TensorInfo",
    "UnsupportedError",
    "compare",
    "compat",
    "device_profile",
    "device_type_from_backends",
    "devices",
    "layer_support",
    "layers",
    "load",
    "load_language_model",
    "nnapi",
    "onnx_backend",
    "precompile",
]
