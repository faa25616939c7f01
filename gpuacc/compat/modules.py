"""Makes `import onnxruntime`, and LiteRT's imports, give the stand-ins."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any

from gpuacc.compat import interpreter, ort_errors, ort_options, ort_values, session
from gpuacc.errors import UnsupportedError
from gpuacc.runtime import load

_PROVIDER = "CPUExecutionProvider"
"""Libraries know this name, and hand a session that has it plain NumPy arrays."""
_ORT_VERSION = "1.23.0"
"""The release whose calls are covered."""
_ORT_MODULES = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)


def install(**load_options: Any) -> None:
    """Later imports get the stand-ins, which load models with these options of `gpuacc.load`."""
    inspect.signature(load).bind("", **load_options)

    class InferenceSession(session.InferenceSession):
        default_options = load_options

        def get_providers(self) -> list[str]:
            return [_PROVIDER]

    class Interpreter(interpreter.Interpreter):
        default_options = load_options

    ort = _classes(ort_errors, ort_options, ort_values, session) | _ort_functions()
    ort |= {"InferenceSession": InferenceSession, "__version__": _version()}
    for name in _ORT_MODULES:
        _register(name, ort)
    litert = _classes(interpreter) | {"Interpreter": Interpreter}
    for package in ("ai_edge_litert", "tflite_runtime"):
        _register(package, {})
        _register(f"{package}.interpreter", litert)


def _classes(*modules: Any) -> dict[str, Any]:
    return {
        name: value
        for module in modules
        for name, value in inspect.getmembers(module, inspect.isclass)
        if value.__module__ == module.__name__ and not name.startswith("_")
    }


def _ort_functions() -> dict[str, Any]:
    def set_seed(seed: int) -> None:
        raise UnsupportedError("gpuacc takes a seed only from a random operator's own attribute")

    idle = (
        *("set_default_logger_severity", "set_default_logger_verbosity"),
        *("disable_telemetry_events", "enable_telemetry_events", "preload_dlls"),
    )
    return {
        "get_available_providers": lambda: [_PROVIDER],
        "get_all_providers": lambda: [_PROVIDER],
        "get_device": lambda: "CPU",
        "get_version_string": _version,
        "set_seed": set_seed,
        **dict.fromkeys(idle, lambda *given, **named: None),
    }


def _version() -> str:
    """That of the real package, if its tools are there to be imported."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("onnxruntime")
    return _ORT_VERSION


def _register(name: str, contents: Mapping[str, Any]) -> None:
    """A real package's other modules, such as its quantizer, can still be imported."""
    parent, _, own = name.rpartition(".")
    real = PathFinder.find_spec(name, sys.modules[parent].__path__ if parent else None)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
    sys.modules[name] = module = module_from_spec(spec)
    vars(module).update(contents, __file__=real.origin if real else __file__)
    if parent:
        setattr(sys.modules[parent], own, module)
