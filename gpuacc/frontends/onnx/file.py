"""An ONNX file as plain data, read once however often the model is traced."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.external_data import ExternalData
from gpuacc.frontends.onnx.narrow_types import WIDER
from gpuacc.frontends.onnx.ordering import topological_order
from gpuacc.frontends.onnx.tied import tied_weights
from gpuacc.frontends.onnx.wire import without_weights
from gpuacc.frontends.source import reading
from gpuacc.graph import Array, Tensor, TensorInfo
from gpuacc.graph.types import Unranked

_DEFAULT_DOMAINS = ("", "ai.onnx")
_QUANTIZERS = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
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
    """The output names. After the first, an output that nothing reads is named ""."""
    attributes: Mapping[str, Any]

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of the node's inputs, and of the outer tensors that its subgraphs read."""
        graphs = (value for value in self.attributes.values() if isinstance(value, Graph))
        return (*filter(None, self.inputs), *(name for g in graphs for name in g.captures))


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    """The nodes, in topological order."""
    constants: Mapping[str, Tensor]
    declared: Mapping[str, TensorInfo]
    """The infos of the outputs that declare a type."""
    captures: tuple[str, ...] = ()
    """The names that the graph or its subgraphs read from enclosing graphs."""


@dataclass(frozen=True)
class Function:
    body: Graph
    opset: int
    defaults: Mapping[str, Any]
    """The default of each attribute that the function takes, or `None` if it has no default."""


def parse(content: bytes) -> onnx.ModelProto | None:
    """Parses an ONNX model, or returns `None` if `content` is not one.

    ONNX has no magic number, so a model is whatever parses and has a graph with outputs. Large
    initializers stay in `content`, and must be read through an `ExternalData` that holds it.
    """
    try:
        model = onnx.ModelProto.FromString(without_weights(content))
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
    if not 1 <= opset <= newest:
        raise UnsupportedError(f"ONNX opset {opset} is not within 1 to {newest}")
    return opset


def kinds_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """Yields the operator kind of each node, including the nodes of subgraphs."""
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
    """Returns a model's metadata, under the field names of ONNX Runtime's `ModelMetadata`."""
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": model.graph.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def read_graph(graph: onnx.GraphProto, data: ExternalData) -> Graph:
    constants = {}
    narrow = {t.name: t.data_type for t in graph.initializer if t.data_type in WIDER}
    named: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
    for name, tensor in named + [(t.values.name, t) for t in graph.sparse_initializer]:
        with reading(f"initializer {name!r}"):
            is_narrow = name in narrow and isinstance(tensor, onnx.TensorProto)
            constants[name] = Tensor.of((_widened if is_narrow else _plain)(tensor, data))
    tables = (node.input[0] for node in graph.node if node.op_type == "Gather" and node.input)
    constants |= tied_weights(constants, tables)
    return _graph(
        # Before IR version 4, initializers had to be listed as inputs too.
        [value.name for value in graph.input if value.name not in constants],
        [value.name for value in graph.output],
        [_with_output_type(_node(node, data), narrow) for node in graph.node],
        constants,
        {v.name: declared(v) for v in graph.output if v.type.tensor_type.elem_type},
    )


def read_function(
    function: onnx.FunctionProto,
    opset: int,
    data: ExternalData,
    defaults: Iterable[onnx.AttributeProto] = (),
) -> Function:
    body = _graph(function.input, function.output, [_node(n, data) for n in function.node], {}, {})
    given = (*function.attribute_proto, *defaults)
    values = {a.name: _attribute(a, data) for a in given if a.name}
    return Function(
        body, opset_of(function.opset_import, opset), dict.fromkeys(function.attribute) | values
    )


def _graph(
    inputs: Sequence[str],
    outputs: Sequence[str],
    nodes: Sequence[Node],
    constants: Mapping[str, Tensor],
    types: Mapping[str, TensorInfo],
) -> Graph:
    given, reads = {*inputs, *constants}, [node.reads for node in nodes]
    writers: dict[str, int] = {}
    for position, node in reversed(list(enumerate(nodes))):
        writers |= {name: position for name in node.outputs if name not in given}
    used = dict.fromkeys(name for names in (*reads, outputs) for name in names)

    def pruned(node: Node) -> Node:
        optional = [name if name in used else "" for name in node.outputs[1:]]
        return node if all(optional) else replace(node, outputs=(node.outputs[0], *optional))

    ordered = tuple(pruned(nodes[position]) for position in topological_order(reads, writers))
    captures = tuple(name for name in used if name not in given and name not in writers)
    return Graph(tuple(inputs), tuple(outputs), ordered, constants, types, captures)


def _node(node: onnx.NodeProto, data: ExternalData) -> Node:
    kind = kind_of(node.domain, node.op_type, node.overload)
    name = node.name or next(filter(None, node.output), kind)
    with reading(f"node {name!r} ({kind})"):
        for attribute in node.attribute:
            if attribute.type not in _attribute_types().get(
                (kind, attribute.name), [attribute.type]
            ):
                raise ModelError(f"attribute {attribute.name} has the wrong type")
        attributes = {a.name: _attribute(a, data) for a in node.attribute}
    return Node(kind, name, tuple(node.input), tuple(node.output), attributes)


@cache
def _attribute_types() -> dict[tuple[str, str], set[int]]:
    """Maps (operator, attribute) to its types in all opsets. An integer may stand for a float."""
    types: dict[tuple[str, str], set[int]] = {}
    schemas: Iterable[Any] = onnx.defs.get_all_schemas_with_history()
    for schema in schemas:
        for name, attribute in schema.attributes.items():
            allowed = types.setdefault((kind_of(schema.domain, schema.name), name), set())
            allowed.add(int(attribute.type))
            if onnx.AttributeProto.FLOAT in allowed:
                allowed.add(onnx.AttributeProto.INT)
    return types


def _attribute(attribute: onnx.AttributeProto, data: ExternalData) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    return _plain(onnx.helper.get_attribute_value(attribute), data)


def _plain(value: Any, data: ExternalData) -> Any:
    match value:
        case onnx.TensorProto():
            return _array(value, data)
        case onnx.SparseTensorProto():
            return _densified(value, data)
        case onnx.GraphProto():
            return read_graph(value, data)
        case bytes():
            return value.decode("utf-8", "replace")
        case list():
            return tuple(_plain(item, data) for item in value)
    return value


def _array(tensor: onnx.TensorProto, data: ExternalData) -> Array:
    dtype = dtype_of(tensor.data_type)
    if not onnx.external_data_helper.uses_external_data(tensor):
        return onnx.numpy_helper.to_array(tensor)
    if min(tensor.dims, default=0) < 0:
        raise ModelError(f"its shape, {list(tensor.dims)}, is negative")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    stored = data.read(entries, math.prod(tensor.dims) * dtype.itemsize)
    return stored.view(dtype).reshape(tuple(tensor.dims))


def _widened(tensor: onnx.TensorProto, data: ExternalData) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        count, is_packed = (
            math.prod(tensor.dims),
            np.issubdtype(WIDER[tensor.data_type], np.integer),
        )
        entries = {entry.key: entry.value for entry in tensor.external_data}
        raw = data.read(entries, (count + 1) // 2 if is_packed else count).tobytes()
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
    return onnx.numpy_helper.to_array(tensor).astype(WIDER[tensor.data_type])


def _with_output_type(node: Node, narrow: Mapping[str, int]) -> Node:
    """Records in a node's attributes that its 4-bit or float8 initializer was widened."""
    if node.kind == "com.microsoft.GatherBlockQuantized" and "".join(node.inputs[:1]) in narrow:
        return replace(node, attributes={**node.attributes, "is_widened": True})
    if node.kind in _QUANTIZERS and (code := narrow.get("".join(node.inputs[2:3]))):
        return replace(node, attributes={**node.attributes, "output_dtype": code})
    return node


def _densified(sparse: onnx.SparseTensorProto, data: ExternalData) -> Array:
    values, indices = _array(sparse.values, data), _array(sparse.indices, data)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
