"""Builds a network from an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import OnnxOperation, array_of, dtype_of
from gpuacc.frontends.onnx.operators import CONVERTERS
from gpuacc.frontends.source import Source, reading, refuse_operators
from gpuacc.graph import Network, Tensor, TensorInfo

_DEFAULT_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7


def parse(content: bytes) -> onnx.ModelProto | None:
    """ONNX has no magic number: a model is whatever parses and has a graph."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return None
    return model if model.ir_version and model.graph.output else None


class OnnxSource(Source):
    def __init__(self, model: onnx.ModelProto, folder: Path | None = None) -> None:
        self._graph = graph = model.graph
        self._opset = _default_opset(model)
        refuse_operators(
            "ONNX", (kind for kind in map(_kind, graph.node) if kind not in CONVERTERS)
        )
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are unsupported")
        if folder is not None:
            _load_external_data(model, folder)
        self._constants = {}
        for initializer in graph.initializer:
            with reading(f"initializer {initializer.name!r}"):
                self._constants[initializer.name] = Tensor.of(array_of(initializer))
        # Before IR version 4, initializers had to be listed as inputs too.
        self.inputs = {v.name: _declared(v) for v in graph.input if v.name not in self._constants}
        self.outputs = {value.name: _declared(value) for value in graph.output}

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        tensors = {**self._constants, **inputs}
        for position, node in enumerate(self._graph.node):
            with reading(f"node {node.name or position!r} ({node.op_type})"):
                operands = [_written(tensors, name) if name else None for name in node.input]
                op = OnnxOperation(network, node, operands, self._opset)
                converted = CONVERTERS[_kind(node)](op)
                op.refuse_unread()
                results = [converted] if isinstance(converted, Tensor) else converted
                if extra := [name for name in node.output[len(results) :] if name]:
                    raise UnsupportedError(f"unsupported optional output {extra[0]!r}")
                tensors.update(zip(node.output, results, strict=False))
        return {name: _written(tensors, name) for name in self.outputs}


def _written(tensors: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in tensors:
        raise ModelError(f"tensor {name!r} is read before anything writes it")
    return tensors[name]


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def _default_opset(model: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    versions = (entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS)
    opset = next(versions, newest)
    if not _OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(f"ONNX opset {opset} is not within {_OLDEST_OPSET} to {newest}")
    return opset


def _load_external_data(model: onnx.ModelProto, folder: Path) -> None:
    try:
        onnx.load_external_data_for_model(model, str(folder))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(f"cannot read the model's external data: {error}") from None


def _declared(value: onnx.ValueInfoProto) -> TensorInfo:
    with reading(f"tensor {value.name!r}"):
        if (kind := value.type.WhichOneof("value")) != "tensor_type":
            raise UnsupportedError(f"unsupported type {kind}")
        tensor = value.type.tensor_type
        known = [d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim]
        return TensorInfo((n if n >= 0 else None for n in known), dtype_of(tensor.elem_type))
