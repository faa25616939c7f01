"""Writes a user's files so that a failure leaves the old content, never half of the new."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuacc.errors import InputError

PARTIAL_NAME = r"\.gpuacc-[0-9a-f]{16}\.partial"
"""Matches the file that a process leaves if it is killed in `write_whole`."""


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from None


def write_whole(path: Path, content: bytes | Iterable[memoryview], mode: int = 0o666) -> None:
    """`mode` is for a new file. One that exists keeps its owner and permissions."""
    parts = [memoryview(content)] if isinstance(content, bytes) else content
    try:
        if path.exists() and not path.is_file():  # A pipe or a device is not to be replaced.
            path.write_bytes(b"".join(parts))
        else:
            _replace(Path(os.path.realpath(path)), parts, mode)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _replace(target: Path, parts: Iterable[memoryview], mode: int) -> None:
    exists = target.exists()
    if exists and not os.access(target, os.W_OK):  # A rename asks only the folder.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    partial = target.with_name(f".gpuacc-{os.urandom(8).hex()}.partial")
    try:
        partial.touch(0o600 if exists else mode, exist_ok=False)
        with partial.open("wb") as file:
            file.writelines(parts)
        if exists:
            _copy_access(target, partial)
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_access(old: Path, new: Path) -> None:
    before = old.stat()
    if hasattr(os, "chown"):
        for owner in (-1, before.st_uid):  # Only root may give a file away.
            with suppress(OSError):
                os.chown(new, owner, before.st_gid)
    with suppress(OSError):  # Some file systems have no permissions.
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != before.st_gid:
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
