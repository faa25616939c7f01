"""Writes an export's files, and replaces only those that an export wrote and nobody changed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuacc.errors import InputError
from gpuacc.files import make_folder, write_whole

_MANIFEST = ".gpuacc-export.json"


def write_folder(folder: Path, contents: Mapping[str, Iterable[memoryview]]) -> None:
    """Writes files from their parts, each of which is iterated twice."""
    written = _written(folder)
    digests = {name: _digest(parts) for name, parts in contents.items()}
    for name, path in ((name, folder / name) for name in contents):
        is_there = path.exists() or path.is_symlink()
        if is_there and _digest_at(path) not in (digests[name], *written.get(name, ())):
            raise InputError(
                f"cannot write {path}: an export did not write it, or it was changed since. "
                "Move it, or choose another folder"
            )
    make_folder(folder)
    # The old and the new contents both count as ours, so that
    # an export that is cut short can be run again.
    both = {name: [digest, _digest_at(folder / name)] for name, digest in digests.items()}
    known = {name: [*filter(None, pair)] for name, pair in both.items()}
    write_whole(folder / _MANIFEST, json.dumps(written | known, indent=1).encode())
    for name, parts in contents.items():
        write_whole(folder / name, parts)


def _written(folder: Path) -> dict[str, list[str]]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {
            name: [*map(str, digests)]
            for name, digests in json.loads((folder / _MANIFEST).read_bytes()).items()
        }
    return {}


def _digest(parts: Iterable[memoryview]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _digest_at(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
