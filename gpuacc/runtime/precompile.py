"""Compiles a model ahead of time, as a layer for use in other networks."""

from __future__ import annotations

from gpuacc.backends.policy import open_backends
from gpuacc.devices import DeviceChoice
from gpuacc.errors import UnsupportedError
from gpuacc.frontends import ModelLike, open_model
from gpuacc.layers import PreCompiled
from gpuacc.runtime.program import Program


def precompile(source: ModelLike, backend: str, device: DeviceChoice | None = None) -> PreCompiled:
    """Compiles a model of fixed shapes into a layer with the same inputs and outputs."""
    opened, (chosen,) = open_model(source), open_backends([backend], device)
    if opened.variables or len(opened.usual_shapes) < len(opened.inputs):
        raise UnsupportedError("a model with variables or dynamic shapes cannot be precompiled")
    network = opened.build(opened.usual_shapes)
    program = Program.of(network, [chosen])
    results, operands = (
        tuple(tensor.info for tensor in ends.values()) for ends in (network.outputs, network.inputs)
    )
    return PreCompiled(results, operands, chosen.name, chosen.device, program)
