"""ONNX's standard backend interface.

>>> outputs = gpuacc.onnx_backend.prepare(onnx.load("model.onnx")).run([x])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from gpuacc.devices import DeviceChoice, select_device
from gpuacc.errors import DeviceError, UnsupportedError
from gpuacc.frontends.onnx import OnnxSource
from gpuacc.graph import Array
from gpuacc.runtime import Model, load
from gpuacc.runtime.inputs import Inputs


class Prepared(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._results = namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Array, ...]:
        """Runs the model, and returns outputs that can be read by position or by name."""
        return self._results(*self.model.run(inputs).values())


def prepare(
    model: onnx.ModelProto, device: DeviceChoice | None = "CPU", **load_options: Any
) -> Prepared:
    """Loads a model. `device` is ONNX's "CPU" or "CUDA", or any device that `gpuacc.load` takes."""
    for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own options on.
        load_options.pop(tolerance, None)
    return Prepared(load(OnnxSource(model), device=_choice(device), **load_options))


def run_model(
    model: onnx.ModelProto, inputs: Inputs, device: DeviceChoice | None = "CPU", **load_options: Any
) -> tuple[Array, ...]:
    prepared = prepare(model, device, **load_options)
    with prepared.model:
        return prepared.run(inputs)


run = run_model
"""ONNX Runtime's name for `run_model`."""


def run_node(
    node: onnx.NodeProto,
    inputs: Mapping[str, Array] | Sequence[Array],
    device: DeviceChoice | None = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **load_options: Any,
) -> tuple[Array, ...]:
    """Runs one operator. `outputs_info` is not needed, since the layers infer it."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    arrays, helper = {name: np.asarray(value) for name, value in inputs.items()}, onnx.helper
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    # The declared type of an output is only a hint, which `load` replaces with the real one.
    results = [helper.make_tensor_value_info(name, 1, None) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], "node", declared, results)
    return run_model(
        helper.make_model(graph, opset_imports=[opset]), arrays, device, **load_options
    )


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **load_options: Any) -> bool:
    """Whether every operator and type is known. An attribute may still be refused by `prepare`."""
    with suppress(UnsupportedError):
        OnnxSource(model)
        return supports_device(device)
    return False


def supports_device(device: str) -> bool:
    with suppress(DeviceError):
        return (choice := _choice(device)) is None or bool(select_device(choice))
    return False


def _choice(device: DeviceChoice | None) -> DeviceChoice | None:
    """Translates ONNX's device names. "CPU", the default of ONNX's tools, is the best device."""
    if not isinstance(device, str):
        return device
    return {"CPU": None, "CUDA": "gpu", "CUDA:0": "gpu"}.get(device, device)
