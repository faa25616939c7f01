"""Reads a tensor of a TFLite file: its type, its quantization, and its data made dense."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from gpuacc.dtypes import dtype_named
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.tflite.options import enum_names, items, unknown_slots
from gpuacc.graph import Array, Quantization, Shape, TensorInfo

_TYPE_NAMES = enum_names(tflite.TensorType)
_INDEX_VECTORS = enum_names(tflite.SparseIndexVector)
_NUMERIC = (
    *("BOOL", "FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64"),
    *("UINT8", "UINT16", "UINT32", "UINT64"),
)
_MOST_DENSE_BYTES = 2**31
_BLOCKWISE = 2
"""The code of blockwise quantization details, which the `tflite` package's schema lacks."""

COMPLEX_OPERATORS = (
    *("COMPLEX_ABS", "IMAG", "REAL", "RFFT2D"),
    *("BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "PAD", "RESHAPE", "SHAPE"),
    *("SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
)
"""The operators that compute on complex numbers, followed by those that only move them."""


class Blocks(NamedTuple):
    """The parameters of blockwise quantization along the rows of a constant matrix."""

    scales: int
    zero_points: int
    """The index of the zero points' tensor, or -1. `scales` is a tensor's index too."""
    size: int


@dataclass(frozen=True)
class StoredTensor:
    name: str
    info: TensorInfo
    declared: TensorInfo
    """The tensor's info with `None` for each dimension that may change."""
    data: Array | None
    blocks: Blocks | None = None


def dtype_of(code: int) -> np.dtype[Any]:
    name = _TYPE_NAMES.get(code, str(code))
    if name == "BFLOAT16":
        return dtype_named("bfloat16")
    if name == "RESOURCE":  # A handle is the number of a variable.
        return np.dtype(np.int32)
    if name not in _NUMERIC:
        raise UnsupportedError(f"unsupported type {name}")
    return np.dtype(name.lower())


def read_tensor(
    name: str, table: Any, buffer: Any, content: bytes, is_converted: bool, is_spectrum: bool
) -> StoredTensor:
    """Reads one tensor's type, quantization and data.

    `is_converted` says that QUANTIZE reads or writes it, so even an int32 keeps its scale.
    `is_spectrum` says that only `COMPLEX_OPERATORS` use it, so a complex64 can be held as a uint64.
    """
    if unknown_slots(table):
        raise UnsupportedError("it uses a field of a newer schema, such as an external buffer")
    raw = _bytes(buffer, content)
    is_packed = table.Type() == tflite.TensorType.INT4 and raw is not None
    if is_spectrum and table.Type() == tflite.TensorType.COMPLEX64:
        dtype: np.dtype[Any] = np.dtype(np.uint64)
    else:
        dtype = np.dtype(np.int8) if is_packed else dtype_of(table.Type())
    shape = items(table, "Shape")
    # A bias's scale follows from its layer, and converters leave stale or zero values there.
    is_quantized = dtype.kind in "iu" and (dtype.itemsize <= 2 or is_converted)
    blocks = _blocks(table.Quantization())
    info = TensorInfo(
        shape, dtype, _quantization(table.Quantization(), shape, is_quantized and not blocks)
    )
    signature, declared = items(table, "ShapeSignature"), info
    if len(signature) == len(shape):
        sizes = zip(signature, shape, strict=True)
        declared = info.with_shape(None if s < 0 else n for s, n in sizes)
    if raw is None:
        data = np.empty(shape, dtype) if info.size == 0 else None
    elif table.Sparsity():
        data = _dense(_nibbles(raw) if is_packed else raw.view(dtype), table.Sparsity(), info)
    else:
        if raw.size != (wanted := (info.size + 1) // 2 if is_packed else info.nbytes):
            raise ModelError(f"{info} takes {wanted} bytes, but has {raw.size}")
        data = (_nibbles(raw)[: info.size] if is_packed else raw.view(dtype)).reshape(shape)
    if blocks and (data is None or info.rank != 2 or dtype != np.int8):
        raise UnsupportedError("only a constant matrix of int4 or int8 can be quantized in blocks")
    return StoredTensor(name, info, declared, data, blocks)


def _bytes(buffer: Any, content: bytes) -> Array | None:
    if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _nibbles(raw: Array) -> Array:
    """Unpacks signed 4-bit numbers, the low half of each byte first."""
    return np.asarray(np.stack([raw << 4, raw], axis=1).view(np.int8).ravel() >> 4)


def _blocks(table: Any) -> Blocks | None:
    if not (table and table.DetailsType()):
        return None
    details = table.Details()
    if table.DetailsType() != _BLOCKWISE or not details or details.Offset(10):
        raise UnsupportedError("custom quantization, and blocks of several axes, are unsupported")
    return Blocks(*(details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8)))


def _quantization(table: Any, shape: list[int], is_quantized: bool) -> Quantization | None:
    if not (is_quantized and table and table.ScaleLength() and table.ScaleAsNumpy().any()):
        return None
    scales = table.ScaleAsNumpy()
    # Converters give an all-zero channel the scale 0. Use the smallest normal float instead.
    scales = np.where(scales == 0, np.finfo(np.float32).tiny, scales)
    zeros = table.ZeroPointAsNumpy() if table.ZeroPointLength() else 0
    return Quantization(scales, zeros, 0 if len(shape) == 1 else table.QuantizedDimension())


def _dense(values: Array, sparsity: Any, info: TensorInfo) -> Array:
    """Makes a sparse tensor dense.

    Its stored axes are the tensor's axes counted in blocks, and the axes within a block.
    """
    if info.nbytes > _MOST_DENSE_BYTES:
        raise UnsupportedError(f"the sparse tensor {info} is too large to be made dense")
    order, blocked = items(sparsity, "TraversalOrder"), items(sparsity, "BlockMap")
    levels = dict(zip(order, items(sparsity, "DimMetadata"), strict=True))
    block = {axis: levels[info.rank + i].DenseSize() for i, axis in enumerate(blocked)}
    sizes = [*(n // block.get(axis, 1) for axis, n in enumerate(info.shape)), *block.values()]
    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        places = _children(places, level, sizes[axis])
    stored_shape: Shape = tuple(sizes[axis] for axis in order)
    stored = np.zeros(info.size, info.dtype)
    stored[places] = values[: places.size]
    within = {axis: [info.rank + i] for i, axis in enumerate(blocked)}
    merged = [order.index(a) for axis in range(info.rank) for a in (axis, *within.get(axis, ()))]
    return stored.reshape(stored_shape).transpose(merged).reshape(info.shape)


def _children(places: Array, level: Any, size: int) -> Array:
    """Returns the flat indices of the stored elements one level below `places`."""
    if level.Format() == tflite.DimensionType.DENSE:
        return np.asarray((places[:, None] * size + np.arange(size)).ravel())
    counts = np.diff(_vector(level.ArraySegmentsType(), level.ArraySegments()))
    indices = _vector(level.ArrayIndicesType(), level.ArrayIndices())
    if counts.sum() != indices.size or not np.all((indices >= 0) & (indices < size)):
        raise ModelError("its sparse indices do not fit its shape")
    return np.asarray(np.repeat(places, counts) * size + indices)


def _vector(kind: int, raw: Any) -> Array:
    if not (kind and raw):
        raise ModelError("its sparse indices are missing")
    vector = getattr(tflite, _INDEX_VECTORS[kind])()
    vector.Init(raw.Bytes, raw.Pos)
    return np.asarray(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
