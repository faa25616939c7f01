"""Reads a GGUF file's metadata and maps its tensors. Each count is checked before it is used."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders.gguf_types import tensor_type
from gpuacc.frontends.decoders.weights import MappedFile, Stored
from gpuacc.frontends.source import reading

MAGIC = b"GGUF"
SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_DAMAGED = "its header is cut short or damaged"
_MOST_AXES = 4
_USUAL_ALIGNMENT = 32


@dataclass(frozen=True)
class Gguf:
    """A model in one file, or in all its shards."""

    metadata: dict[str, Any]
    tensors: dict[str, Stored]
    files: list[MappedFile]

    @staticmethod
    def read(path: Path) -> Gguf:
        """Reads a model, given its only file or any of its shards."""
        given = _read_one(path)
        count = given.metadata.get("split.count", 0)
        if not isinstance(count, int):
            raise ModelError(f"{path} is damaged: its count of shards is no whole number")
        if count in (0, 1):
            return given
        if not ((name := SHARD.fullmatch(path.name)) and int(name[3]) == count):
            raise ModelError(f"{path} is one of {count} shards, but is not named as a shard is")
        names = (f"{name[1]}-{n:05}-of-{name[3]}.gguf" for n in range(1, count + 1))
        shards = [_read_one(path.with_name(each)) for each in names]
        tensors = {name: stored for shard in shards for name, stored in shard.tensors.items()}
        return Gguf(shards[0].metadata, tensors, [shard.files[0] for shard in shards])


def _read_one(path: Path) -> Gguf:
    file = MappedFile(path)
    header = _Header(file.bytes.data)
    with reading(str(path)):
        if header.bytes(4) != MAGIC:
            raise ModelError("it is not a GGUF file")
        if (version := header.number("I")) not in (2, 3):
            is_swapped = version in (2 << 24, 3 << 24)
            what = "a big-endian file" if is_swapped else f"version {version} of GGUF"
            raise UnsupportedError(f"{what} is unsupported")
        tensor_count, key_count = header.count(), header.count()
        metadata = {header.string(): header.value(header.number("I")) for _ in range(key_count)}
        entries = [header.tensor() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", _USUAL_ALIGNMENT)
        start, tensors = header.position + -header.position % alignment, {}
        for name, shape, code, offset in entries:
            kind = tensor_type(code, name)
            if shape[-1] % kind.block:
                raise ModelError(f"the rows of {name} are no whole blocks of {kind.name}")
            size = math.prod(shape) // kind.block * kind.layout.itemsize
            data = file.span(start + offset, size, name)
            row = data[: shape[-1] // kind.block * kind.layout.itemsize] if shape else data
            first_row = partial(kind.read, row, (1, *shape[-1:])) if kind.format else None
            tensors[name] = Stored(shape, partial(kind.read, data, shape), first_row)
    return Gguf(metadata, tensors, [file])


class _Header:
    """Reads one little-endian field after another."""

    def __init__(self, content: memoryview) -> None:
        self._content, self.position = content, 0

    def bytes(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self._content):
            raise ModelError(_DAMAGED)
        return self._content[start : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.bytes(struct.calcsize(code)))[0]

    def count(self) -> int:
        """Reads a count of items, which cannot exceed the bytes that are left."""
        if (count := self.number("Q")) > len(self._content) - self.position:
            raise ModelError(_DAMAGED)
        return int(count)

    def string(self) -> str:
        return next(self._strings(1))

    def value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.number(_NUMBERS[kind])
        kind, count = self.number("I"), self.count()
        if kind == _STRING:  # A vocabulary would take five times the memory as Python's strings.
            return np.fromiter(self._strings(count), np.dtypes.StringDType())
        if kind not in _NUMBERS:
            return [self.value(kind) for _ in range(count)]
        dtype = np.dtype(f"<{_NUMBERS[kind]}")
        return np.frombuffer(self.bytes(count * dtype.itemsize), dtype).copy()

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        """Reads a tensor's name, shape, type and offset. The file has the last axis first."""
        name, rank = self.string(), self.number("I")
        if not 0 < rank <= _MOST_AXES:
            raise ModelError(f"{name} has {rank} axes")
        shape = tuple(self.number("Q") for _ in range(rank))
        return name, shape[::-1], self.number("I"), self.number("Q")

    def _strings(self, count: int) -> Iterator[str]:
        """Calls no other method, since a vocabulary has up to a million strings."""
        content, end = self._content, len(self._content)
        for _ in range(count):
            start = self.position + _LENGTH.size
            self.position = start + _LENGTH.unpack_from(content, self.position)[0]
            if self.position > end:
                raise ModelError(_DAMAGED)
            yield str(content[start : self.position], "utf-8", "replace")
