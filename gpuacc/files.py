"""Writes a user's files so that a failure leaves the old content, never half of the new."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from gpuacc.errors import InputError


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from None


def write_whole(path: Path, content: bytes) -> None:
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if target.exists() and not target.is_file():  # A pipe or a device is not to be replaced.
            target.write_bytes(content)
        else:
            partial.write_bytes(content)
            partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
