"""Removes large initializers from a model's bytes, so that protobuf does not copy them.

Each is replaced by an external-data reference to its place in those bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias

import onnx

from gpuacc.frontends.external_data import OWN_BYTES
from gpuacc.graph import limits

_SMALLEST_VIEW = 2**14
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

_Pieces: TypeAlias = list[bytes | memoryview]


class _Field(NamedTuple):
    """A length-delimited protobuf field, as offsets of its tag, length, body and end."""

    number: int
    start: int
    length_at: int
    body: int
    end: int


def without_weights(content: bytes) -> bytes:
    """Returns a model's bytes without its large initializers. Damage is left for protobuf."""
    graph = partial(_rewritten, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, _tensor)
    model = _rewritten(
        onnx.ModelProto.GRAPH_FIELD_NUMBER, graph, memoryview(content), 0, len(content)
    )
    return b"".join(model)


def _rewritten(
    number: int,
    rewrite: Callable[[memoryview, int, int], _Pieces],
    data: memoryview,
    start: int,
    end: int,
) -> _Pieces:
    """Returns a message's bytes, with `rewrite` applied to its large fields of this `number`."""
    pieces: _Pieces = []
    for field in _fields(data, start, end):
        if field.number == number and field.end - field.body >= _SMALLEST_VIEW:
            inner = rewrite(data, field.body, field.end)
            pieces += [data[start : field.length_at], _encoded(sum(map(len, inner))), *inner]
            start = field.end
    return [*pieces, data[start:end]]


def _tensor(data: memoryview, start: int, end: int) -> _Pieces:
    numbers = (onnx.TensorProto.RAW_DATA_FIELD_NUMBER, onnx.TensorProto.EXTERNAL_DATA_FIELD_NUMBER)
    found = [field for field in _fields(data, start, end) if field.number in numbers]
    if [field.number for field in found] != [numbers[0]]:
        return [data[start:end]]
    (raw,) = found
    pointer = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    entries = {"location": OWN_BYTES, "offset": raw.body, "length": raw.end - raw.body}
    for key, value in entries.items():
        pointer.external_data.add(key=key, value=str(value))
    return [data[start : raw.start], data[raw.end : end], pointer.SerializeToString()]


def _fields(data: memoryview, start: int, end: int) -> Iterator[_Field]:
    """Yields a message's length-delimited fields, until damage or an implausible count."""
    return filter(None, islice(_steps(data[:end], start), limits.MOST_OPERATORS))


def _steps(data: memoryview, at: int) -> Iterator[_Field | None]:
    while at < len(data):
        start, (tag, at) = at, _decoded(data, at)
        if tag & 7 in _FIXED_SIZES:
            at += _FIXED_SIZES[tag & 7]
            yield None
        elif tag & 7 == _VARINT:
            _, at = _decoded(data, at)
            yield None
        else:
            length, body = _decoded(data, at)
            if tag & 7 != _DELIMITED or body + length > len(data):
                return
            yield _Field(tag >> 3, start, at, body, body + length)
            at = body + length


def _decoded(data: memoryview, at: int) -> tuple[int, int]:
    """Returns a varint and the offset after it, which is past the end if the varint is damaged."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, len(data) + 1


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
