"""The rest of what the `onnxruntime` package exports: functions, versions and refused classes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any, NoReturn

from gpuacc.compat.ort_devices import PROVIDER, OrtEpDevice
from gpuacc.compat.ort_values import IOBinding, OrtValue
from gpuacc.errors import UnsupportedError
from gpuacc.version import VERSION

_COVERED_VERSION = "1.23.0"
_IDLE_FUNCTIONS = (
    *("create_and_register_allocator", "create_and_register_allocator_v2"),
    *("disable_telemetry_events", "enable_telemetry_events", "preload_dlls"),
    *("register_execution_provider_library", "unregister_execution_provider_library"),
    *("set_default_logger_callback", "set_default_logger_severity"),
    *("set_default_logger_verbosity", "set_global_thread_pool_sizes"),
)
"""Functions that do nothing here. They control ONNX Runtime's memory, providers, logs and threads.
"""
_REFUSED_CLASSES = (
    *("AdapterFormat", "LoraAdapter", "SparseTensor", "OrtSparseFormat", "OrtSyncStream"),
    *("ModelCompiler", "OrtCompileApiFlags", "OrtExternalInitializerInfo"),
    *("OrtEpAssignedNode", "OrtEpAssignedSubgraph", "OrtEpContextData", "OrtEpContextDataBuffer"),
    *("ModelPackage", "ModelPackageComponentContext", "ModelPackageContext"),
    *("ModelPackageOptions", "ModelPackageWriteMode"),
)


class _Refused(type):
    """Makes a class that serves in imports, annotations and `isinstance`, and refuses any use."""

    def __call__(cls, *given: object, **named: object) -> NoReturn:
        raise UnsupportedError(f"gpuacc does not stand in for onnxruntime.{cls.__name__}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):  # `typing` and `inspect` ask for these.
            raise AttributeError(name)
        return cls()


def exports() -> dict[str, Any]:
    version, build = _version(), f"gpuacc {VERSION} in place of ONNX Runtime"
    return {
        **dict.fromkeys(("__version__", "version"), version),
        "package_name": "onnxruntime",
        "cuda_version": "",
        "SessionIOBinding": IOBinding,
        "copy_tensors": _copy_tensors,
        "get_all_providers": lambda: [PROVIDER],
        "get_available_providers": lambda: [PROVIDER],
        "get_build_info": lambda: build,
        "get_device": lambda: "CPU",
        "get_ep_devices": lambda: [OrtEpDevice()],
        "get_version_string": lambda: version,
        "has_collective_ops": lambda: False,
        "print_debug_info": lambda: print(build),
        "set_seed": _set_seed,
        **dict.fromkeys(_IDLE_FUNCTIONS, lambda *given, **named: None),
        **{name: _Refused(name, (), {}) for name in _REFUSED_CLASSES},
    }


def _copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def _set_seed(seed: int) -> None:
    raise UnsupportedError("gpuacc takes a seed only from a random operator's own attribute")


def _version() -> str:
    """Returns the real package's version, if its tools are there to be imported."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("onnxruntime")
    return _COVERED_VERSION
