"""Reads how a TFLite model wants its inputs scaled, from the metadata that it may carry.

The metadata is a flatbuffer of its own (tflite-support's `metadata_schema.fbs`) inside one of the
model's buffers. This lies outside `tflite/` so that it does not import the converters.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any, NamedTuple

from gpuacc.errors import ModelError

# Positions of fields in their tables.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_ENTRY_NAME, _ENTRY_BUFFER = 0, 1
_BUFFER_DATA, _BUFFER_OFFSET, _BUFFER_SIZE = 0, 1, 2
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS = 3, 2, 4
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_MEAN, _STD = 0, 1

_NORMALIZATION = 1


class Normalization(NamedTuple):
    """The scaling (value - mean) / std. Each is one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def input_normalization(path: Path, position: int) -> Normalization | None:
    """Returns the normalization of an input of the main subgraph, if a TFLite file states one."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
            metadata = _metadata(head + file.read()) if head[4:] == b"TFL3" else b""
        graphs = _Table(metadata, 0).tables(_SUBGRAPHS) if metadata else []
        inputs = graphs[0].tables(_INPUTS) if graphs else []
        for unit in inputs[position].tables(_PROCESS_UNITS) if position < len(inputs) else ():
            if unit.number(_UNIT_KIND, "B") == _NORMALIZATION:
                options = unit.table(_UNIT_OPTIONS)
                return Normalization(options.numbers(_MEAN, "f"), options.numbers(_STD, "f"))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, IndexError, OverflowError):
        raise ModelError(f"the metadata of {path} is damaged") from None
    return None


def _metadata(content: bytes) -> bytes:
    model = _Table(content, 0)
    for entry in model.tables(_MODEL_METADATA):
        if bytes(entry.numbers(_ENTRY_NAME, "B")) == b"TFLITE_METADATA":
            buffer = model.tables(_MODEL_BUFFERS)[entry.number(_ENTRY_BUFFER, "I")]
            start, size = buffer.number(_BUFFER_OFFSET, "Q"), buffer.number(_BUFFER_SIZE, "Q")
            return bytes(buffer.numbers(_BUFFER_DATA, "B")) or content[start : start + size]
    return b""


class _Table:
    """The flatbuffer table that the offset at `pointer` leads to."""

    def __init__(self, content: bytes, pointer: int) -> None:
        self._content = content
        self._start = pointer + self._read("I", pointer)

    def number(self, field: int, code: str) -> int:
        at = self._locate(field)
        return self._read(code, at) if at else 0

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        first, count = self._vector(field)
        return struct.unpack_from(f"<{count}{code}", self._content, first)

    def table(self, field: int) -> _Table:
        if not (at := self._locate(field)):
            raise IndexError(field)
        return _Table(self._content, at)

    def tables(self, field: int) -> list[_Table]:
        first, count = self._vector(field)
        return [_Table(self._content, first + 4 * index) for index in range(count)]

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._locate(field)):
            return 0, 0
        at += self._read("I", at)
        return at + 4, self._read("I", at)

    def _locate(self, field: int) -> int:
        """Returns a field's offset in the buffer, or 0 if the field is absent."""
        layout, slot = self._start - self._read("i", self._start), 4 + 2 * field
        offset = self._read("H", layout + slot) if slot < self._read("H", layout) else 0
        return offset and self._start + offset

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._content, at)[0])
