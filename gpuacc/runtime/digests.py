"""Hashes model files. A large one is hashed again only when its file system says it has changed."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from io import FileIO
from pathlib import Path

from gpuacc.devices.cache import entry_name, mark_used, read_checked, write_checked

_LEAST_REMEMBERED_BYTES = 2**27
_SETTLED_SECONDS = 5
"""Times are coarse on some file systems, so a file that is this new may change and not show it."""


def digest_of(file: FileIO, cache: Path) -> str:
    """Returns the hash of a file's content. `cache` is the folder in which it may be remembered."""
    status = os.fstat(file.fileno())
    # Every write moves the change time, and no program can set it back. Windows has no such time.
    is_settled = time.time() - status.st_ctime > _SETTLED_SECONDS and sys.platform != "win32"
    if status.st_size < _LEAST_REMEMBERED_BYTES or not is_settled:
        return _hashed(file)
    entry = cache / entry_name(repr((file.name, _identity(status))))
    if stored := read_checked(entry):
        mark_used(entry)
        return stored.decode()
    digest = _hashed(file)
    if _identity(os.fstat(file.fileno())) == _identity(status):
        write_checked(entry, digest.encode())
    return digest


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hashed(file: FileIO) -> str:
    file.seek(0)
    # The pieces are large, since each may have to wait for the interpreter's lock.
    return hashlib.file_digest(file, "sha256", _bufsize=2**23).hexdigest()
