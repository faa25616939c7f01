"""Compiled programs on disk. A driver trusts a binary blindly, so each is checked first."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import struct
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gpuacc.errors import InputError
from gpuacc.files import make_folder, write_whole

_DIGEST_BYTES = 32
_LEAST_FREE_BYTES = 2**24
_POCL_PROGRAMS_KEPT = 100
_MAY_BE_RUNNING_SECONDS = 24 * 3600


def cache_folder() -> Path:
    return Path(os.environ.get("GPUACC_CACHE_DIR") or user_cache_path("gpuacc"))


def read_binary(key: str, folder: Path | None) -> bytes | None:
    with suppress(OSError):
        content = _path(key, folder).read_bytes()
        digest, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return binary if digest == _digest(key, binary) else None
    return None


def write_binary(key: str, binary: bytes, folder: Path | None) -> None:
    """A cache that cannot be written only costs time."""
    with suppress(InputError):
        make_folder(_path(key, folder).parent)
        write_whole(_path(key, folder), _digest(key, binary) + binary)


def settle_driver_caches() -> None:
    """PoCL and NVIDIA keep caches of their own, and read these settings as they load."""
    if os.environ.get("GPUACC_CACHE_DIR"):
        os.environ.setdefault("CUDA_CACHE_PATH", str(cache_folder() / "nvidia"))
    pocl = cache_folder() / "pocl"
    if os.environ.get("POCL_CACHE_DIR", str(pocl)) != str(pocl):
        return
    if _has_room(pocl):
        os.environ["POCL_CACHE_DIR"] = str(pocl)
        _tidy_pocl_cache(pocl)
        return
    with suppress(OSError):  # PoCL would list no device.
        os.environ["POCL_CACHE_DIR"] = scratch = tempfile.mkdtemp(prefix="gpuacc-")
        atexit.register(_remove, scratch, os.getpid())


def _tidy_pocl_cache(folder: Path) -> None:
    """A file that is cut short would kill the process from inside PoCL.

    Every start checks them all, so programs that have long been unused go too.
    """
    with suppress(OSError):
        uses = sorted((mark.stat().st_mtime, mark) for mark in folder.glob("*/*/last_accessed"))
        for used, mark in uses[:-_POCL_PROGRAMS_KEPT]:
            if used < time.time() - _MAY_BE_RUNNING_SECONDS:
                shutil.rmtree(mark.parent, ignore_errors=True)
    for path in (*folder.glob("*/*/program.bc"), *folder.glob("*/*/*/*/*.so")):
        with suppress(OSError):
            if not _is_whole(path):
                path.unlink()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _path(key: str, folder: Path | None) -> Path:
    return (folder or cache_folder()) / "programs" / hashlib.sha256(key.encode()).hexdigest()


def _digest(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _has_room(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES
    return False


def _is_whole(path: Path) -> bool:
    """Whether a library or LLVM bitcode is as long as its own headers say."""
    with path.open("rb") as file:
        head, size = file.read(64), os.fstat(file.fileno()).st_size
        if len(head) < 64:
            return False
        if head.startswith(b"\x7fELF\x02\x01"):
            table, entry, count = struct.unpack_from("<Q10xHH", head, 40)
            return bool(table + entry * count <= size)
        if not head.startswith(b"BC\xc0\xde"):
            return head.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xde\xc0\x17\x0b", b"MZ"))
        end = 4
        while end + 8 <= size:
            file.seek(end + 4)
            end += 8 + 4 * int.from_bytes(file.read(4), "little")
        return end == size
