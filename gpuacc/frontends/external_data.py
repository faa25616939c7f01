"""The files in which an ONNX model keeps its weights.

This module is outside `onnx/` so that it can be used without importing that slow package.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import nullcontext
from io import FileIO
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.files import open_to_keep
from gpuacc.graph import Array

Held: TypeAlias = Mapping[str, FileIO]
"""Open files, by their location in the model."""
OWN_BYTES = "\0"
"""The location of data that lies in the model itself. No file can have this name."""

_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"
_SMALLEST_MAP = 2**16
MOST_OPEN_FILES = 128
"""Each map holds a file descriptor, and some models have a file for every tensor."""


class ExternalData:
    """Gives read-only views of the files of the model at `path`, whose bytes are `content`.

    Files that are `held` open are read from there, whatever has become of their paths.
    """

    def __init__(
        self, path: Path | None = None, content: bytes = b"", held: Held | None = None
    ) -> None:
        self._path, self._held = path, held or {}
        self._contents: dict[str, Array] = {OWN_BYTES: np.frombuffer(content, np.uint8)}
        self._files: dict[Path, Array] = {}
        self._maps = 0

    @property
    def files(self) -> list[Path]:
        """The resolved paths that were read."""
        return list(self._files)

    @property
    def locations(self) -> list[str]:
        return [location for location in self._contents if location != OWN_BYTES]

    def read(self, entries: Mapping[str, str], size: int) -> Array:
        """Returns the `size` bytes that a tensor's `external_data` entries point to."""
        location = entries.get("location", "")
        if location not in self._contents:
            self._contents[location] = self._open(location)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        if length != size:
            raise ModelError(f"its data has {length:,} bytes, but its shape needs {size:,}")
        if not 0 <= offset <= len(self._contents[location]) - size:
            raise ModelError(f"external data {location!r} is cut short")
        return self._contents[location][offset : offset + size]

    def _open(self, location: str) -> Array:
        if self._path is None:
            raise ModelError("it has external data, so load the model by its path")
        try:
            held = self._held.get(location)
            file = Path(held.name) if held else resolve(self._path, location)
            if file not in self._files:
                self._files[file] = self._bytes_of(file, held)
        except OSError as error:
            raise ModelError(f"cannot read external data {location!r}: {error.strerror}") from None
        return self._files[file]

    def _bytes_of(self, path: Path, held: FileIO | None) -> Array:
        size = held.seek(0, os.SEEK_END) if held else path.stat().st_size
        if size >= _SMALLEST_MAP and self._maps < MOST_OPEN_FILES:
            self._maps += 1
            with nullcontext(held) if held else open_to_keep(path) as file:
                return np.frombuffer(np.memmap(file, np.uint8, "r").data, np.uint8)
        with nullcontext(held) if held else FileIO(path) as file:
            file.seek(0)
            return np.frombuffer(file.read(), np.uint8)


def resolve(model: Path, location: str) -> Path:
    """Returns the real path of a model's external data. Raises if the model may not read it."""
    relative = os.path.normpath(location)
    named = PureWindowsPath(relative)  # It knows the roots and separators of every system.
    if named.anchor or ".." in named.parts:
        raise ModelError(f"external data {location!r} lies outside the model's folder")
    folder, file = _real(model.parent), _real(model.parent / relative)
    if not (file.is_relative_to(folder) or _is_stored_with(folder / model.name, file, relative)):
        raise ModelError(
            f"external data {location!r} is a link that leads out of the model's folder, "
            "and not to where the model itself is stored"
        )
    if not file.is_file():
        raise ModelError(f"external data {location!r} is not a file")
    return file


def _is_stored_with(model: Path, file: Path, location: str) -> bool:
    """Whether `model` is a link into a store, such as a download cache, that also holds `file`."""
    if not model.is_symlink():
        return False
    stores = {_real(model).parent, _real((model.parent / model.readlink()).parent)}
    if any(file == store / location for store in stores):
        return True
    if file.parent in stores:  # A folder above the links, such as the user's home, is no store.
        return not model.is_relative_to(file.parent)
    # Hugging Face's cache moves large files on, to CACHE/blobs/PREFIX/HASH.
    shared = file.parent.parent
    return model.is_relative_to(shared.parent) and (shared / _SHARED_BLOBS_MARKER).is_file()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path, strict=True))
