"""The bodies by which ONNX defines some operators in terms of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import onnx

from gpuacc.errors import UnsupportedError
from gpuacc.frontends.external_data import ExternalData
from gpuacc.frontends.onnx.file import Function, Node, read_function
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import varies


def has_body(kind: str, opset: int) -> bool:
    return _version(kind, opset) is not None


def body_of(node: Node, operands: Sequence[Tensor | None], opset: int) -> Function:
    """Returns the operator's body, which may depend on the attributes and on the inputs' types."""
    # Names only mark which operands are present, so equal calls share one cached body.
    inputs = ["input" if operand else "" for operand in operands]
    outputs = ["output" if name else "" for name in node.outputs]
    call = onnx.helper.make_node(node.kind, inputs, outputs, **node.attributes)

    def body(dimension: Callable[[int], int | None]) -> Function:
        types = tuple(_type(operand, dimension).SerializeToString() for operand in operands)
        return _body(node.kind, opset, call.SerializeToString(), types)

    try:
        return body(lambda size: None if varies(size) else size)
    except UnsupportedError:  # Some bodies exist only for known sizes, which guards then fix.
        return body(int)


def _schema(kind: str, opset: int) -> Any:
    """Returns the operator's schema, untyped since the stubs of `onnx` lack its body methods.

    Nodes of opsets before 7 have been upgraded by now.
    """
    return onnx.defs.get_schema(kind, max(opset, 7))


def _version(kind: str, opset: int) -> int | None:
    """Returns the version of the newest body that `opset` allows, or else of the oldest body."""
    try:
        schema = _schema(kind, opset)
    except (onnx.defs.SchemaError, TypeError):
        return None
    versions: list[int] = [
        *schema.function_opset_versions,
        *schema.context_dependent_function_opset_versions,
    ]
    return max((v for v in versions if v <= opset), default=min(versions, default=None))


def _type(operand: Tensor | None, dimension: Callable[[int], int | None]) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(operand.info.dtype)
    return onnx.helper.make_tensor_type_proto(code, [*map(dimension, operand.shape)])


@lru_cache(maxsize=64)
def _body(kind: str, opset: int, call: bytes, types: tuple[bytes, ...]) -> Function:
    schema, version = _schema(kind, opset), _version(kind, opset)
    assert version is not None
    if version in schema.function_opset_versions:
        content = schema.get_function_with_opset_version(version)
    else:
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                version, call, list(types)
            )
        except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            content = b""
    proto = onnx.FunctionProto.FromString(content)
    if not proto.node:
        raise UnsupportedError("ONNX defines no body for these attributes and types")
    del proto.attribute[:]
    proto.attribute.extend(schema.attributes)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    return read_function(proto, version, ExternalData(), defaults)
