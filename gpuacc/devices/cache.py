"""The cache folder: private sub-folders, files with checksums, and a bound on their size.

A cache that is damaged or cannot be written only costs time, so nothing here raises.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gpuacc.errors import InputError
from gpuacc.files import PARTIAL_NAME, write_whole

_USER = os.geteuid() if hasattr(os, "geteuid") else None
_OWN_NAME = f"gpuacc-{'user' if _USER is None else _USER}"
_PROGRAM_BYTES = 2**29
_CHECKSUM_BYTES = 67
_BLOCK_BYTES = 4096
_ENTRY = re.compile(rf"[0-9a-f]{{64}}(\.\w+)*|{PARTIAL_NAME}")


def cache_folder() -> Path:
    return Path(os.environ.get("GPUACC_CACHE_DIR") or user_cache_path("gpuacc"))


def private_folder(name: str, root: Path | None = None) -> Path | None:
    """Returns a sub-folder of the cache that only this user can open, or `None` if it cannot.

    Caches hold code and weights, and `root` may be shared or hold other people's files.
    """
    own = (root or cache_folder()).absolute() / _OWN_NAME
    with suppress(OSError):
        own.mkdir(0o700, parents=True, exist_ok=True)
        if _USER is None or _make_private(own):  # Windows keeps a user's folders private.
            (own / name).mkdir(0o700, parents=True, exist_ok=True)
            return own / name
    return None


def is_private(folder: Path) -> bool:
    """Whether `private_folder` gave this path, to this process or to its parent."""
    return folder.parent.name == _OWN_NAME


def entry_name(key: str) -> str:
    """Names a cached file or folder. `trim` removes only such names, with or without suffixes."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def trim(folder: Path, most_bytes: int) -> None:
    """Removes entries until the rest fit, least recently written or marked as used first.

    It looks at every entry, so call it after a write, not after a read.
    """
    last_uses = {}
    with suppress(OSError):
        for path in folder.iterdir():
            if _ENTRY.fullmatch(path.name):
                with suppress(OSError):
                    last_uses[path] = path.lstat().st_mtime
    evict(last_uses, most_bytes)


def evict(last_uses: Mapping[Path, float], most_bytes: int, spare_seconds: float = 0) -> None:
    """Removes the oldest of these files and folders, but none used in the last `spare_seconds`."""
    total, recent = 0, time.time() - spare_seconds
    for path in sorted(last_uses, key=last_uses.__getitem__, reverse=True):
        if total <= most_bytes:
            total += size_of(path)
        if total > most_bytes and not (spare_seconds and last_uses[path] > recent):
            remove(path)


def has_room_for(size: int, folder: Path) -> bool:
    """Whether so many more bytes take at most half of the free disk. A cache must not fill it."""
    return size <= shutil.disk_usage(folder).free // 2


def remove(entry: Path) -> None:
    """Deletes a file, a link, or a folder with all that it holds."""
    if sys.platform == "win32":  # It deletes no read-only file, and packs are read-only.
        with suppress(OSError):
            for path in (entry, *entry.glob("*.pack")):
                path.chmod(stat.S_IREAD | stat.S_IWRITE)
    shutil.rmtree(entry, ignore_errors=True)
    with suppress(OSError):
        entry.unlink()


def read_checked(path: Path) -> bytes | None:
    """Returns what `write_checked` wrote, or `None` if the file is missing or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return content if checksum == _checksum(path, content) else None
    return None


def write_checked(path: Path, content: bytes) -> None:
    with suppress(InputError):
        write_whole(path, content + _checksum(path, content), 0o600)


def read_binary(key: str, root: Path | None) -> bytes | None:
    """Reads a compiled program. A driver trusts one blindly, so it is checked first."""
    if (folder := private_folder("programs", root)) is None:
        return None
    mark_used(path := folder / entry_name(key))
    return read_checked(path)


def write_binary(key: str, binary: bytes, root: Path | None) -> None:
    if folder := private_folder("programs", root):
        write_checked(folder / entry_name(key), binary)
        trim(folder, _PROGRAM_BYTES)


def nvidia_settings() -> dict[str, str]:
    """Returns the environment that moves NVIDIA's own cache to where the user has moved ours."""
    is_wanted = os.environ.get("GPUACC_CACHE_DIR") and "CUDA_CACHE_PATH" not in os.environ
    folder = is_wanted and private_folder("nvidia")
    return {"CUDA_CACHE_PATH": str(folder)} if folder else {}


def _make_private(folder: Path) -> bool:
    """Closes the user's own folder to others, and returns whether it is now private."""
    found = folder.lstat()
    if found.st_uid != _USER or not stat.S_ISDIR(found.st_mode):
        return False
    if found.st_mode & 0o077:
        folder.chmod(found.st_mode & 0o700)
    return not folder.lstat().st_mode & 0o077


def _checksum(path: Path, content: bytes) -> bytes:
    """Returns the checksum as a Python comment, so that a checked file may be a module."""
    digest = hashlib.sha256(os.fsencode(path.name))
    digest.update(content)
    return f"\n#{digest.hexdigest()}\n".encode()


def size_of(entry: Path) -> int:
    with suppress(OSError):
        found = entry.lstat()
        inner = entry.iterdir() if stat.S_ISDIR(found.st_mode) else ()
        return max(found.st_size, _BLOCK_BYTES) + sum(map(size_of, inner))
    return 0
