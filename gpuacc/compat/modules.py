"""Makes `import onnxruntime`, and LiteRT's imports, give the stand-ins."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any

from gpuacc.compat import (
    children,
    compiled_model,
    interpreter,
    litert_options,
    ort_devices,
    ort_errors,
    ort_options,
    ort_package,
    ort_values,
    session,
    tensor_buffer,
)
from gpuacc.runtime import load

_ORT_MODULES = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)


_COMPILED_MODEL_MODULES = (
    *("compiled_model", "tensor_buffer", "environment", "hardware_accelerator"),
    *("options", "cpu_options", "cpu_kernel_mode", "gpu_options"),
)


def install(*, in_children: bool = True, **load_options: Any) -> None:
    """Makes later imports of ONNX Runtime and LiteRT give the stand-ins.

    The stand-ins load models with `load_options`, which are options of `gpuacc.load`. With
    `in_children`, the Python processes that this one starts get the stand-ins too.
    """
    inspect.signature(load).bind("", **load_options)
    if in_children:
        children.pass_on(load_options)

    class InferenceSession(session.InferenceSession):
        default_options = load_options

        def get_providers(self) -> list[str]:
            return [ort_devices.PROVIDER]

    class Interpreter(interpreter.Interpreter):
        default_options = load_options

    class CompiledModel(compiled_model.CompiledModel):
        default_options = load_options

    ort = _classes(ort_devices, ort_errors, ort_options, ort_values, session)
    ort |= ort_package.exports() | {"InferenceSession": InferenceSession}
    for name in _ORT_MODULES:
        _register(name, ort)
    litert = _classes(interpreter) | {"Interpreter": Interpreter}
    for package in ("ai_edge_litert", "tflite_runtime"):
        _register(package, {})
        _register(f"{package}.interpreter", litert)
    compiled = _classes(litert_options, tensor_buffer) | {"CompiledModel": CompiledModel}
    for name in _COMPILED_MODEL_MODULES:
        _register(f"ai_edge_litert.{name}", compiled)


def _classes(*modules: Any) -> dict[str, Any]:
    return {
        name: value
        for module in modules
        for name, value in inspect.getmembers(module, inspect.isclass)
        if value.__module__ == module.__name__ and not name.startswith("_")
    }


def _register(name: str, contents: Mapping[str, Any]) -> None:
    """Adds a module. A real package's other modules, such as its quantizer, stay importable."""
    parent, _, own = name.rpartition(".")
    real = PathFinder.find_spec(name, sys.modules[parent].__path__ if parent else None)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
    sys.modules[name] = module = module_from_spec(spec)
    vars(module).update(contents, __file__=real.origin if real else __file__)
    if parent:
        setattr(sys.modules[parent], own, module)
