"""Stores modules on disk. Their constants go in separate packs, which modules share and map."""

from __future__ import annotations

import hashlib
import json
import math
import mmap
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.devices.cache import read_checked, remove, write_checked
from gpuacc.files import write_whole
from gpuacc.graph import Array
from gpuacc.module.constants import ALIGNMENT, Constant, aligned_array
from gpuacc.module.encoding import Undecodable, decode, encode
from gpuacc.module.format import Function, constants_of

PACKAGES = ("gpuacc.module", "gpuacc.layers", "gpuacc.graph", "gpuacc.quant")
"""The packages whose dataclasses a stored module may hold. Layers are there for CpuRef's steps."""
_INDEX = "index"
_CHUNK_BYTES = 2**18
_LEAST_MAPPED_BYTES = 2**20
"""A mapped file holds a descriptor, so smaller packs are read into memory."""

Place = tuple[str, int]
"""A pack's name, which starts with its checksum, and an offset into it."""


class Store:
    """The modules of one model, in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._packs: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
        """The bytes of each pack, for as long as a constant of some variant is a view of them."""
        self._places: dict[str, Place] = {}
        """The place of each constant that was read or written, keyed by its digest."""
        self._index: dict[str, Any] = {}
        """The same for the earlier writes of any process. Those packs may be gone."""

    def read(self, name: str) -> Function | None:
        """Returns the module of this name, or `None` if it is missing or any part is damaged."""
        if (content := read_checked(self._folder / name)) is None:
            return None
        with suppress(OSError, Undecodable):
            main = decode(content, PACKAGES, lambda key: self._constant(*key))
            return main if isinstance(main, Function) else None
        return None

    def holds(self, constant: Constant) -> bool:
        """Whether a constant with these bytes was read or written before."""
        return constant.digest in self._places or constant.digest in self._index

    def write(self, name: str, main: Function) -> None:
        """Stores a module. Its constants become views of their packs, which cost no memory."""
        self.write_constants(list(constants_of(main)))
        write_checked(self._folder / name, encode(main, self._key))

    def write_constants(self, constants: Sequence[Constant]) -> None:
        """Stores those constants that no pack holds yet, and makes all views of their packs."""
        self._index = index = json.loads(read_checked(self._folder / _INDEX) or "{}") | self._places
        open_packs = self._open_known_packs({c.digest for c in constants}, index)
        if new := {c.digest: c for c in constants if c.digest not in self._places}:
            open_packs.append(self._write_pack(new))
            write_checked(self._folder / _INDEX, json.dumps(index | self._places).encode())
        for constant in constants:
            constant.values = self._constant(*self._key(constant)).values

    def _open_known_packs(self, digests: set[str], known: dict[str, Any]) -> list[Array]:
        """Opens the intact packs that hold any of these constants, and records their places."""
        self._places, packs = {}, []
        for digest in digests & known.keys():
            with suppress(OSError):
                packs.append(self._pack(known[digest][0]))
                self._places[digest] = tuple(known[digest])
        return packs

    def _key(self, constant: Constant) -> tuple[Any, ...]:
        return constant.dtype, constant.shape, constant.digest, self._places[constant.digest]

    def _constant(self, dtype: Any, shape: tuple[int, ...], digest: str, place: Place) -> Constant:
        pack, offset = place
        values = np.frombuffer(self._pack(pack).data, dtype, math.prod(shape), offset)
        constant = Constant(values.reshape(shape))
        constant.digest = digest
        self._places[digest] = place
        return constant

    def _write_pack(self, constants: dict[str, Constant]) -> Array:
        def parts() -> Iterator[memoryview]:
            for constant in constants.values():
                yield constant.raw
                yield memoryview(bytes(ALIGNMENT - constant.nbytes % ALIGNMENT))

        checksum, offset = 0, 0
        for part in parts():
            checksum = zlib.crc32(part, checksum)
        name = f"{checksum:08x}{hashlib.sha256(''.join(constants).encode()).hexdigest()}.pack"
        remove(self._folder / name)
        # Read-only, since a write to the file would change the weights of every open model.
        write_whole(self._folder / name, parts(), 0o400)
        pack = self._pack(name)
        for digest, constant in constants.items():
            self._places[digest] = name, offset
            offset += constant.nbytes + ALIGNMENT - constant.nbytes % ALIGNMENT
        return pack

    def _pack(self, name: str) -> Array:
        """Returns a pack's bytes. Raises `OSError` if it is missing or damaged."""
        if (pack := self._packs.get(name)) is not None:
            return pack
        path = self._folder / Path(name).name
        with path.open("rb") as file:
            # Checksum by reading, not through the map, so that unused weights stay out of memory.
            checksum, chunk = 0, memoryview(bytearray(_CHUNK_BYTES))
            while count := file.readinto(chunk):
                checksum = zlib.crc32(chunk[:count], checksum)
            size = file.tell()
            if not (size and name.startswith(f"{checksum:08x}")):
                raise OSError(f"{name} is damaged")
            if size < _LEAST_MAPPED_BYTES:
                pack = aligned_array((size,), np.dtype(np.uint8), ALIGNMENT)
                file.seek(0)
                file.readinto(pack.data)
            else:
                pack = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        self._packs[name] = pack
        return pack
