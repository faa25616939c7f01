"""Reads and writes NumPy's .npy and .npz files."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from gpuacc.errors import InputError
from gpuacc.graph import Array


def read_arrays(path: Path) -> dict[str, Array] | None:
    """Returns the arrays of an .npy or .npz file by name, or `None` for any other kind of file.

    The one array of an .npy file is named "".
    """
    try:
        with path.open("rb") as file:
            mark = file.peek(4)[:4]
            if mark == b"\x93NUM":
                return {"": _whole_array(file)}
            if mark not in (b"PK\x03\x04", b"PK\x05\x06"):
                return None
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
                if not names:
                    raise ValueError("it has none")
                return {n.removesuffix(".npy"): _whole_array(archive.open(n)) for n in names}
    except Exception as error:  # A damaged file raises errors of zlib, zipfile or the parser.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = str(error) or "the file is cut short"
        raise InputError(f"cannot read the arrays in {path}: {cause}") from None


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """Returns the bytes of an .npz file. `numpy.savez` cannot save an array named "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


def _whole_array(file: IO[bytes]) -> Array:
    """Reads one .npy array to the end of its file, so that a zip archive verifies its checksum."""
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("an array has more data than its header says")
    return array
