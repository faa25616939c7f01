"""Builds a network from an ONNX model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx

from gpuacc.errors import InputError
from gpuacc.frontends.external_data import ExternalData
from gpuacc.frontends.inlining import CallGraph
from gpuacc.frontends.onnx import file, nchwc, random
from gpuacc.frontends.onnx.functions import has_body
from gpuacc.frontends.onnx.long_rope import short_rope_length
from gpuacc.frontends.onnx.operators import CONVERTERS
from gpuacc.frontends.onnx.scope import DEEPEST_NESTING, NO_LAYERS, Scope
from gpuacc.frontends.source import Source, reading, refuse_operators
from gpuacc.graph import Network, Tensor, limits
from gpuacc.layers import ElementwiseBinary

_RUN_COUNT = "gpuacc: run count"


class OnnxSource(Source):
    def __init__(self, model: onnx.ModelProto, data: ExternalData | None = None) -> None:
        nodes = model.graph.node  # Count the nodes before reading them, which takes far longer.
        limits.Tally().add(sum(node.op_type not in NO_LAYERS for node in nodes), len(nodes))
        data = data or ExternalData()
        implied = 1 if 0 < model.ir_version < 3 else onnx.defs.onnx_opset_version()
        self._opset = file.opset_of(model.opset_import, implied)
        own = {file.kind_of(f.domain, f.name, f.overload): f for f in model.functions}
        used, called = _operators(model.graph, own, self._opset)
        refuse_operators(
            "ONNX", (kind for kind, at in used if kind not in CONVERTERS and not has_body(kind, at))
        )
        self._graph, self._functions = file.read_graph(model.graph, data), {}
        if blocked := {kind for kind, _ in used if kind.startswith(nchwc.DOMAIN)}:
            with reading("the model's blocked layout"):
                self._graph = nchwc.with_block_size(self._graph, f"{nchwc.DOMAIN}Conv" in blocked)
        for kind in called:
            with reading(f"function {kind!r}"):
                self._functions[kind] = file.read_function(own[kind], self._opset, data)
        self.external_files, self.external_locations = data.files, data.locations
        inputs = [value for value in model.graph.input if value.name in self._graph.inputs]
        self.inputs = {value.name: file.declared(value) for value in inputs}
        self.outputs = {value.name: file.declared(value) for value in model.graph.output}
        self.dimension_names = {
            value.name: [d.dim_param or None for d in value.type.tensor_type.shape.dim]
            for value in (*inputs, *model.graph.output)
        }
        constants = self._graph.constants if model.ir_version > 3 else {}
        listed = (value.name for value in model.graph.input if value.name in constants)
        self.overridable = {name: constants[name].info for name in listed}
        self.metadata = file.metadata(model)
        self.short_rope_length = short_rope_length(self._graph)
        if any(kind in random.CONVERTERS for kind, _ in used):
            self.variables = {_RUN_COUNT: np.zeros((), np.uint32)}

    def feed_initializers(self, names: Iterable[str]) -> None:
        """Turns the named initializers into inputs."""
        constants = dict(self._graph.constants)
        for name in names:
            if name not in constants:
                raise InputError(f"the model has no initializer named {name!r}")
            self.inputs[name] = constants.pop(name).info
        self._graph = replace(self._graph, inputs=tuple(self.inputs), constants=constants)

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        count = inputs[_RUN_COUNT] if self.variables else None
        given = [inputs[name] for name in self._graph.inputs]
        functions = self._functions

        def calls_of(kind: str) -> list[str]:
            return [node.kind for node in functions[kind].body.nodes if node.kind in functions]

        scope = Scope(network, self._opset, functions, CallGraph(calls_of, DEEPEST_NESTING), count)
        outputs = scope.trace(self._graph, given)
        results = dict(zip(self._graph.outputs, outputs, strict=True))
        if count:
            one = Tensor.of(np.uint32(1))
            results[_RUN_COUNT] = network.add(ElementwiseBinary("add"), count, one, name=_RUN_COUNT)
        return results


def _operators(
    graph: onnx.GraphProto, functions: Mapping[str, onnx.FunctionProto], opset: int
) -> tuple[list[tuple[str, int]], list[str]]:
    """Returns each use of an operator with its opset, and the model's functions that are called."""
    used, called, pending = [], [], [(graph.node, opset)]
    while pending:
        nodes, version = pending.pop()
        for kind in file.kinds_in(nodes):
            if kind not in functions:
                used.append((kind, version))
            elif kind not in called:
                called.append(kind)
                function = functions[kind]
                pending.append((function.node, file.opset_of(function.opset_import, opset)))
    return used, called
