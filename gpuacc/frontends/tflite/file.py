"""Reads the tables of a TFLite flatbuffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.frontends.source import reading
from gpuacc.frontends.tflite.options import enum_names, unknown_slots
from gpuacc.graph import Array, Quantization, TensorInfo

_TYPE_NAMES = enum_names(tflite.TensorType)
_OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)
_NUMERIC = (
    *("BOOL", "FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64"),
    *("UINT8", "UINT16", "UINT32", "UINT64"),
)


@dataclass(frozen=True)
class StoredTensor:
    name: str
    info: TensorInfo
    declared: TensorInfo
    """With `None` for the dimensions that may change."""
    data: Array | None
    is_variable: bool


@dataclass(frozen=True)
class StoredOperator:
    kind: str
    inputs: list[int]
    """-1 stands for an omitted input."""
    outputs: list[int]
    table: Any


def items(table: Any, field: str) -> list[Any]:
    element: Callable[[int], Any] = getattr(table, field)
    return [element(i) for i in range(getattr(table, f"{field}Length")())]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode("utf-8", "replace")


def dtype_of(code: int) -> np.dtype[Any]:
    name = _TYPE_NAMES.get(code, str(code))
    if name not in _NUMERIC:
        raise UnsupportedError(f"unsupported type {name}")
    return np.dtype(name.lower())


class Subgraph:
    """The main subgraph of a file, or that of a signature."""

    def __init__(self, content: bytes, signature: str | None) -> None:
        self._content, self._model = content, tflite.Model.GetRootAs(content)
        definition = self._signature(signature) if signature is not None else None
        graph = items(self._model, "Subgraphs")[definition.SubgraphIndex() if definition else 0]
        self._buffers, self._tensors = items(self._model, "Buffers"), items(graph, "Tensors")
        self._stored: dict[int, StoredTensor] = {}
        kinds = [_operator_name(code) for code in items(self._model, "OperatorCodes")]
        self.operators = [
            StoredOperator(kinds[op.OpcodeIndex()], items(op, "Inputs"), items(op, "Outputs"), op)
            for op in items(graph, "Operators")
        ]
        self.inputs, self.outputs = (
            {text(end.Name()): end.TensorIndex() for end in items(definition, side)}
            if definition
            else self._by_name(items(graph, side))
            for side in ("Inputs", "Outputs")
        )

    def tensor(self, index: int) -> StoredTensor:
        if index not in self._stored:
            with reading(f"tensor {self._name(index)!r}"):
                self._stored[index] = self._read_tensor(index)
        return self._stored[index]

    def variables(self) -> list[int]:
        return [index for index, table in enumerate(self._tensors) if table.IsVariable()]

    def _name(self, index: int) -> str:
        if not 0 <= index < len(self._tensors):
            raise ModelError(f"there is no tensor {index}")
        return text(self._tensors[index].Name()) or f"tensor_{index}"

    def _by_name(self, indices: list[int]) -> dict[str, int]:
        named: dict[str, int] = {}
        for position, index in enumerate(indices):
            name = self._name(index)
            named[f"{name}#{position}" if name in named else name] = index
        return named

    def _signature(self, key: str) -> Any:
        known = {text(d.SignatureKey()): d for d in items(self._model, "SignatureDefs")}
        if key not in known:
            raise InputError(
                f"no signature is named {key!r}; the model has {list(known) or 'none'}"
            )
        return known[key]

    def _read_tensor(self, index: int) -> StoredTensor:
        table = self._tensors[index]
        if table.Sparsity():
            raise UnsupportedError("sparse tensors are unsupported")
        if unknown_slots(table):
            raise UnsupportedError("it uses a field of a newer schema, such as an external buffer")
        dtype, shape = dtype_of(table.Type()), items(table, "Shape")
        info = TensorInfo(shape, dtype, _quantization(table.Quantization(), dtype, shape))
        signature = items(table, "ShapeSignature")
        declared = info
        if len(signature) == len(shape):
            declared = info.with_shape(
                None if s < 0 else n for s, n in zip(signature, shape, strict=True)
            )
        data = self._data(table.Buffer(), info)
        return StoredTensor(self._name(index), info, declared, data, bool(table.IsVariable()))

    def _data(self, index: int, info: TensorInfo) -> Array | None:
        buffer = self._buffers[index]
        if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
            raw = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        elif buffer.DataLength():
            raw = buffer.DataAsNumpy()
        else:
            return np.empty(info.shape, info.dtype) if info.size == 0 else None
        if raw.size != info.nbytes:
            raise ModelError(f"{info} takes {info.nbytes} bytes, but has {raw.size}")
        return np.asarray(raw.view(info.dtype).reshape(info.shape))


def _operator_name(code: Any) -> str:
    name = _OPERATOR_NAMES.get(code.BuiltinCode(), f"builtin operator {code.BuiltinCode()}")
    return text(code.CustomCode()) if name == "CUSTOM" else name


def _quantization(table: Any, dtype: np.dtype[Any], shape: list[int]) -> Quantization | None:
    if table and table.DetailsType():
        raise UnsupportedError("blockwise and custom quantization are unsupported")
    # A bias's scale follows from its layer, and converters leave stale or zero values there.
    if not (table and table.ScaleLength() and dtype.kind in "iu" and dtype.itemsize <= 2):
        return None
    scales, axis = table.ScaleAsNumpy(), table.QuantizedDimension()
    if not scales.any():
        return None
    zeros = table.ZeroPointAsNumpy() if table.ZeroPointLength() else 0
    return Quantization(scales, zeros, 0 if len(shape) == 1 else axis)
