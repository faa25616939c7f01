"""Handles a user's files with care: a write is whole or absent, and a reader locks nothing."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from gpuacc.errors import InputError

PARTIAL_NAME = r"\.gpuacc-[0-9a-f]{16}\.partial"
"""Matches the file that a process leaves if it is killed in `write_whole`."""
LOCKS_OPEN_FILES = sys.platform == "win32"
"""Whether a file that is open or mapped can be neither deleted nor replaced."""
_LARGEST_COPIED = 2**28
"""Copying a larger file would slow every start, so it stays locked while it is open."""


def open_to_keep(path: Path) -> FileIO:
    """Opens a file that may be read long after the user has deleted or replaced it.

    Where that would lock the file, this opens a temporary copy, whose `name` is still `path`.
    """
    if LOCKS_OPEN_FILES and path.stat().st_size <= _LARGEST_COPIED:
        # Without room for a copy, the file itself will do.
        with suppress(OSError), path.open("rb") as original, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(original, copy, 2**16)
            copy.seek(0)
            kept = FileIO(os.dup(copy.fileno()))
            kept.name = path
            return kept
    return FileIO(path)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from None


def write_whole(path: Path, content: bytes | Iterable[memoryview], mode: int = 0o666) -> None:
    """Writes a file so that a failure leaves the old content, never half of the new.

    `mode` is for a new file. A file that exists keeps its owner and permissions.
    """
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
    if exists and not os.access(target, os.W_OK):  # A rename checks only the folder.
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
