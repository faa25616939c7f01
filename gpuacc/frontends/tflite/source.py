"""Builds a network from a TFLite file."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import Source, reading, refuse_operators
from gpuacc.frontends.tflite.file import StoredOperator, Subgraph, items
from gpuacc.frontends.tflite.operation import TfliteOperation
from gpuacc.frontends.tflite.operators import CONVERTERS
from gpuacc.frontends.tflite.options import Options
from gpuacc.graph import Array, Network, Quantization, Shape, Tensor, TensorInfo
from gpuacc.layers import Cast


class TfliteSource(Source):
    def __init__(self, content: bytes, signature: str | None = None) -> None:
        with reading("the TFLite file"):
            self._graph = graph = Subgraph(content, signature)
        refuse_operators("TFLite", (op.kind for op in graph.operators if op.kind not in CONVERTERS))
        self.inputs = {name: graph.tensor(i).declared for name, i in graph.inputs.items()}
        self.outputs = {name: graph.tensor(i).declared for name, i in graph.outputs.items()}
        self._variables = {f"variable tensor {index}": index for index in graph.variables()}
        self.variables = {name: _reset(graph.tensor(i).info) for name, i in self._variables.items()}

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        return {name: self._graph.tensor(i).info.shape for name, i in self._graph.inputs.items()}

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        tensors = {index: inputs[name] for name, index in self._graph.inputs.items()}
        for name, index in self._variables.items():
            tensors[index] = _labelled(
                network, inputs[name], self._graph.tensor(index).info.quantization
            )
        for position, operator in enumerate(self._graph.operators):
            with reading(f"operator {position} ({operator.kind})"):
                self._convert(operator, network, tensors)
        state = {name: _labelled(network, tensors[i], None) for name, i in self._variables.items()}
        return state | {name: self._tensor(i, tensors) for name, i in self._graph.outputs.items()}

    def _convert(
        self, operator: StoredOperator, network: Network, tensors: dict[int, Tensor]
    ) -> None:
        inputs = [
            None if index == -1 else self._tensor(index, tensors) for index in operator.inputs
        ]
        declared = [self._graph.tensor(index) for index in operator.outputs]
        infos = [stored.info for stored in declared]
        inner = [self._graph.tensor(i).info for i in items(operator.table, "Intermediates")]
        options = Options(operator.table)
        op = TfliteOperation(network, declared[0].name, inputs, infos, options, inner)
        converted = CONVERTERS[operator.kind](op)
        op.options.refuse_unread()
        tensors.update({operator.inputs[position]: t for position, t in op.written.items()})
        results = [converted] if isinstance(converted, Tensor) else converted
        for index, info, result in zip(operator.outputs, infos, results, strict=True):
            if result.info.dtype != info.dtype:
                raise UnsupportedError(f"{result.info.dtype} to {info.dtype} is unsupported")
            tensors[index] = op.relabelled(result, info.quantization)

    def _tensor(self, index: int, tensors: dict[int, Tensor]) -> Tensor:
        if index not in tensors:
            stored = self._graph.tensor(index)
            if stored.data is None:
                raise ModelError(f"tensor {stored.name!r} is read before anything writes it")
            tensors[index] = Tensor(stored.info, stored.data)
        return tensors[index]


def _reset(info: TensorInfo) -> Array:
    """LiteRT clears an int8 variable to its zero point, and any other to the code 0."""
    is_centred = info.type_name == "QAsymmS8"
    return np.full(info.shape, info.codes.zero_point if is_centred else 0, info.dtype)


def _labelled(network: Network, tensor: Tensor, quantization: Quantization | None) -> Tensor:
    if tensor.info.quantization == quantization:
        return tensor
    return network.add(Cast(tensor.info.dtype, quantization), tensor, name="state")
