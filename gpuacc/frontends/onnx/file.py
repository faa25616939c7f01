"""An ONNX file as plain data, read once however often the model is traced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import reading
from gpuacc.graph import Array, Tensor, TensorInfo
from gpuacc.graph.types import Unranked

_DEFAULT_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7
_NUMERIC = (
    *("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", "INT8", "INT16", "INT32", "INT64"),
    *("UINT8", "UINT16", "UINT32", "UINT64"),
)


@dataclass(frozen=True)
class Reference:
    """An attribute that takes its value from the call of the function that it is in."""

    name: str


@dataclass(frozen=True)
class Node:
    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Tensor]
    declared: Mapping[str, TensorInfo]
    """Those outputs that state their type."""


@dataclass(frozen=True)
class Function:
    body: Graph
    opset: int
    defaults: Mapping[str, Any]
    """Every attribute that it takes; `None` for one with no default."""


def parse(content: bytes) -> onnx.ModelProto | None:
    """ONNX has no magic number: a model is whatever parses and has a graph."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return None
    return model if model.ir_version and model.graph.output else None


def dtype_of(code: int) -> np.dtype[Any]:
    name = onnx.TensorProto.DataType.Name(code)
    if name not in _NUMERIC:
        raise UnsupportedError(f"unsupported type {name}")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def kind_of(domain: str, operator: str, overload: str = "") -> str:
    # Protobuf hands over a name that is not UTF-8 as bytes.
    kind = str(operator) if domain in _DEFAULT_DOMAINS else f"{domain}.{operator}"
    return f"{kind}:{overload}" if overload else kind


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], fallback: int) -> int:
    opset = next((entry.version for entry in imports if entry.domain in _DEFAULT_DOMAINS), fallback)
    newest = onnx.defs.onnx_opset_version()
    if not _OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(f"ONNX opset {opset} is not within {_OLDEST_OPSET} to {newest}")
    return opset


def kinds_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """The operator of each node, and of each node of their subgraphs."""
    for node in nodes:
        yield kind_of(node.domain, node.op_type, node.overload)
        for attribute in node.attribute:
            yield from kinds_in(attribute.g.node)


def declared(value: onnx.ValueInfoProto) -> TensorInfo:
    with reading(f"tensor {value.name!r}"):
        if (kind := value.type.WhichOneof("value")) != "tensor_type":
            raise UnsupportedError(f"unsupported type {kind}")
        tensor = value.type.tensor_type
        if not tensor.HasField("shape"):
            return Unranked(dtype_of(tensor.elem_type))
        known = [d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim]
        return TensorInfo((n if n >= 0 else None for n in known), dtype_of(tensor.elem_type))


def metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """Under ONNX Runtime's names. Models keep labels and alphabets in the map."""
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": model.graph.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def read_graph(graph: onnx.GraphProto) -> Graph:
    constants = {}
    named: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
    for name, tensor in named + [(t.values.name, t) for t in graph.sparse_initializer]:
        with reading(f"initializer {name!r}"):
            constants[name] = Tensor.of(_plain(tensor))
    return Graph(
        # Before IR version 4, initializers had to be listed as inputs too.
        tuple(value.name for value in graph.input if value.name not in constants),
        tuple(value.name for value in graph.output),
        tuple(map(_node, graph.node)),
        constants,
        {v.name: declared(v) for v in graph.output if v.type.tensor_type.elem_type},
    )


def read_function(
    function: onnx.FunctionProto, opset: int, defaults: Iterable[onnx.AttributeProto] = ()
) -> Function:
    body = Graph(
        tuple(function.input), tuple(function.output), (*map(_node, function.node),), {}, {}
    )
    values = {a.name: _attribute(a) for a in (*function.attribute_proto, *defaults) if a.name}
    return Function(
        body, opset_of(function.opset_import, opset), dict.fromkeys(function.attribute) | values
    )


def _node(node: onnx.NodeProto) -> Node:
    kind = kind_of(node.domain, node.op_type, node.overload)
    name = node.name or next(filter(None, node.output), kind)
    with reading(f"node {name!r} ({kind})"):
        for attribute in node.attribute:
            if attribute.type not in _attribute_types().get(
                (kind, attribute.name), [attribute.type]
            ):
                raise ModelError(f"attribute {attribute.name} has the wrong type")
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    return Node(kind, name, tuple(node.input), tuple(node.output), attributes)


@cache
def _attribute_types() -> dict[tuple[str, str], set[int]]:
    """What an operator's attribute has been in any opset. An integer may stand for a float."""
    types: dict[tuple[str, str], set[int]] = {}
    schemas: Iterable[Any] = onnx.defs.get_all_schemas_with_history()
    for schema in schemas:
        for name, attribute in schema.attributes.items():
            allowed = types.setdefault((kind_of(schema.domain, schema.name), name), set())
            allowed.add(int(attribute.type))
            if onnx.AttributeProto.FLOAT in allowed:
                allowed.add(onnx.AttributeProto.INT)
    return types


def _attribute(attribute: onnx.AttributeProto) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    return _plain(onnx.helper.get_attribute_value(attribute))


def _plain(value: Any) -> Any:
    match value:
        case onnx.TensorProto():
            return _array(value)
        case onnx.SparseTensorProto():
            return _densified(value)
        case onnx.GraphProto():
            return read_graph(value)
        case bytes():
            return value.decode("utf-8", "replace")
        case list():
            return tuple(map(_plain, value))
    return value


def _array(tensor: onnx.TensorProto) -> Array:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError("its data is in another file, so load the model by its path")
    return onnx.numpy_helper.to_array(tensor)


def _densified(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = _array(sparse.values), _array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
