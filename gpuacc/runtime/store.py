"""Modules on disk. Their constants lie apart, in packs that are mapped and that modules share.

This is for the cache alone, whose folder is private and whose keys include gpuacc's own code.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import mmap
import pickle
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.devices.cache import read_checked, remove, write_checked
from gpuacc.files import write_whole
from gpuacc.module.constants import ALIGNMENT, Constant
from gpuacc.module.format import Function, constants_of

_INDEX = "index"
_CHUNK_BYTES = 2**18

Place = tuple[str, int]
"""A pack's name, which starts with its checksum, and an offset into it."""


class Store:
    """The modules of one model, in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._packs: dict[str, mmap.mmap] = {}
        self._places: dict[str, Place] = {}
        """By digest, of the constants whose packs are mapped."""

    def read(self, name: str) -> Function | None:
        """`None` if it is missing, or if any part is damaged."""
        if (content := read_checked(self._folder / name)) is None:
            return None
        reader = pickle.Unpickler(io.BytesIO(content))
        reader.persistent_load = lambda key: self._constant(*key)  # type: ignore[method-assign]
        with suppress(OSError):
            main: Function = reader.load()
            return main
        return None

    def write(self, name: str, main: Function) -> None:
        """The constants are then views of their packs, which cost no memory until they are read."""
        constants = list(constants_of(main))
        index = json.loads(read_checked(self._folder / _INDEX) or "{}")
        for digest in {c.digest for c in constants} & index.keys() - self._places.keys():
            with suppress(OSError):
                self._map(index[digest][0])
                self._places[digest] = tuple(index[digest])
        if new := {c.digest: c for c in constants if c.digest not in self._places}:
            self._write_pack(new)
            write_checked(self._folder / _INDEX, json.dumps(index | self._places).encode())

        def key_of(part: Any) -> object:
            return self._key(part) if isinstance(part, Constant) else None

        writer = pickle.Pickler(buffer := io.BytesIO())
        writer.persistent_id = key_of  # type: ignore[method-assign]
        writer.dump(main)
        write_checked(self._folder / name, buffer.getvalue())
        for constant in constants:
            constant.values = self._constant(*self._key(constant)).values

    def _key(self, constant: Constant) -> tuple[Any, ...]:
        return constant.dtype, constant.shape, constant.digest, self._places[constant.digest]

    def _constant(self, dtype: Any, shape: tuple[int, ...], digest: str, place: Place) -> Constant:
        pack, offset = place
        values = np.frombuffer(self._map(pack), dtype, math.prod(shape), offset).reshape(shape)
        constant, self._places[digest] = Constant(values), place
        constant.digest = digest
        return constant

    def _write_pack(self, constants: dict[str, Constant]) -> None:
        def parts() -> Iterator[memoryview]:
            for constant in constants.values():
                yield constant.raw
                yield memoryview(bytes(ALIGNMENT - constant.nbytes % ALIGNMENT))

        checksum, offset = 0, 0
        for part in parts():
            checksum = zlib.crc32(part, checksum)
        name = f"{checksum:08x}{hashlib.sha256(''.join(constants).encode()).hexdigest()}.pack"
        write_whole(self._folder / name, parts(), 0o600)
        self._map(name)
        for digest, constant in constants.items():
            self._places[digest] = name, offset
            offset += constant.nbytes + ALIGNMENT - constant.nbytes % ALIGNMENT

    def _map(self, name: str) -> mmap.mmap:
        if name not in self._packs:
            with (self._folder / name).open("rb", buffering=0) as file:
                # Read, and not through the map, so that weights which no run uses stay on disk.
                checksum, chunk = 0, memoryview(bytearray(_CHUNK_BYTES))
                while count := file.readinto(chunk):
                    checksum = zlib.crc32(chunk[:count], checksum)
                if not (file.tell() and name.startswith(f"{checksum:08x}")):
                    remove(self._folder / name)
                    raise OSError(f"{name} is damaged")
                self._packs[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return self._packs[name]
