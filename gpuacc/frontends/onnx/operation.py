"""An ONNX node while it is translated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import Operation
from gpuacc.graph import Array, Network, Shape, Tensor
from gpuacc.layers import Reshape

_NUMERIC = (
    *("BOOL", "FLOAT16", "FLOAT", "DOUBLE", "INT8", "INT16", "INT32", "INT64"),
    *("UINT8", "UINT16", "UINT32", "UINT64"),
)
_REQUIRED: Any = object()


def dtype_of(code: int) -> np.dtype[Any]:
    name = onnx.TensorProto.DataType.Name(code)
    if name not in _NUMERIC:
        raise UnsupportedError(f"unsupported type {name}")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def array_of(proto: onnx.TensorProto) -> Array:
    dtype_of(proto.data_type)
    if onnx.external_data_helper.uses_external_data(proto):
        raise ModelError("its data is in another file, so load the model by its path")
    return onnx.numpy_helper.to_array(proto)


class OnnxOperation(Operation):
    """Keeps a record of which attributes were read, so that none is silently ignored."""

    def __init__(
        self, network: Network, node: onnx.NodeProto, inputs: list[Tensor | None], opset: int
    ) -> None:
        super().__init__(network, node.name or node.output[0], inputs)
        self.opset = opset
        self._attributes = {attribute.name: attribute for attribute in node.attribute}
        self._unread = set(self._attributes)

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self._unread.discard(name)
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ModelError(f"attribute {name} is missing")
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return array_of(value)
        if isinstance(value, bytes):
            return value.decode("utf-8", "replace")
        return tuple(value) if isinstance(value, list) else value

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute that must be one of `supported`. The first is its default."""
        value = self.get(name, supported[0])
        if value not in supported:
            raise UnsupportedError(f"unsupported attribute {name} = {value!r}")
        return value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self._unread.difference_update(names)

    def axes(self, position: int = 1) -> Shape | None:
        """`axes`, which newer opsets turned from an attribute into an input."""
        axes: Shape | None = self.get("axes", None)
        return self.integers(position) if self.optional(position) else axes

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tensor.shape == tuple(shape) else self.add(Reshape(tuple(shape)), tensor)

    def refuse_unread(self) -> None:
        if self._unread:
            raise UnsupportedError(f"unsupported attribute {', '.join(sorted(self._unread))}")


Converter: TypeAlias = Callable[[OnnxOperation], Tensor | Sequence[Tensor]]
