"""The work-rounds for PoCL's own cache of programs.

PoCL lists no device if it cannot write there, and dies on a file that is cut short. It never
removes a program, and leaves a temporary file at each build. Our checked binaries cannot stand in
for its cache, because asking PoCL for a binary compiles every kernel a second time.

So its cache is moved into ours, and each program gets a *record* of the folder that PoCL chose for
it. A build checks that folder alone. A program with no record is built with a new *salt* among its
options, which leads PoCL to a new folder, so it never opens a file that was not checked.
"""

from __future__ import annotations

import atexit
import os
import re
import shutil
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuacc.devices import cache

_PLATFORM = "Portable Computing Language"
_MOST_BYTES = 2**29
_RECORD_BYTES = 2**25
_LEAST_FREE_BYTES = 2**24
_IN_USE_SECONDS = 600
"""For this long, another process may still be at work on a program or a temporary file."""
_PROGRAM = re.compile(r"[A-P]{2}/[A-P]{36,38}")
_TEMPORARY = re.compile(r"temp(file|dir)_\w{6}(\.\w+)*")


class _Process:
    folder: Path | None = None
    """The folder that this process gave PoCL, or `None` if the user chose one."""


def settle() -> dict[str, str]:
    """Chooses PoCL's folder unless the user has. Returns the environment that tells it."""
    folder = cache.private_folder("pocl")
    _Process.folder = None
    if os.environ.get("POCL_CACHE_DIR", str(folder)) != str(folder):
        return {}
    if folder and _has_room(folder):
        _Process.folder = folder
        _remove_temporaries(folder)
    else:
        with suppress(OSError):
            _Process.folder = Path(tempfile.mkdtemp(prefix="gpuacc-"))
            atexit.register(_remove_scratch, _Process.folder, os.getpid())
    return settings()


def settings() -> dict[str, str]:
    """Returns the environment that makes a helper process use this process's folder."""
    return {"POCL_CACHE_DIR": str(_Process.folder)} if _Process.folder else {}


@contextmanager
def checked_build(platform: str, key: str) -> Iterator[list[str]]:
    """Surrounds the build of the program that `key` stands for, and gives it more options."""
    folder = _Process.folder
    if platform != _PLATFORM or not (folder and cache.is_private(folder)):
        yield []
        return
    record = folder / "records" / cache.entry_name(key)
    cache.private_folder("pocl/records", folder.parents[1])  # The cache may have been deleted.
    stored = cache.read_checked(record) or os.urandom(8).hex().encode()
    salt, *programs = stored.decode().split()
    for program in programs:
        _remove_damaged(folder / program)
    started = _touch(record)
    yield [f"-DGPUACC_SALT={salt}"]
    if any(_last_use(folder / program) >= started for program in programs):
        return
    # OpenCL has no query for the folder. Those that other processes used meanwhile do no harm.
    last_uses = {program: _last_use(folder / program) for program in _programs(folder)}
    used = [name for name, last in last_uses.items() if last >= started or name in programs]
    cache.write_checked(record, " ".join([salt, *used]).encode())
    stamp = folder / "trimmed"
    if _modified(stamp) < started - _IN_USE_SECONDS:  # Sizing every program takes a while.
        _touch(stamp)
        by_path = {folder / program: last for program, last in last_uses.items()}
        cache.evict(by_path, _MOST_BYTES, _IN_USE_SECONDS)
        cache.trim(record.parent, _RECORD_BYTES)


def _programs(folder: Path) -> list[str]:
    with suppress(OSError):
        names = (f"{path.parent.name}/{path.name}" for path in folder.glob("[A-P][A-P]/*"))
        return list(filter(_PROGRAM.fullmatch, names))
    return []


def _last_use(program: Path) -> float:
    return _modified(program / "last_accessed") or _modified(program)


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0


def _touch(path: Path) -> float:
    """Returns the time by the file system's clock, which may be coarse or another machine's."""
    with suppress(OSError):
        path.touch(0o600)
    return _modified(path)


def _remove_damaged(program: Path) -> None:
    with suppress(OSError):
        for path in (program / "program.bc", *program.glob("*/*/*.so")):
            with suppress(OSError):
                if not _is_whole(path):
                    path.unlink()


def _remove_temporaries(folder: Path) -> None:
    with suppress(OSError), os.scandir(folder) as entries:
        for path in [Path(entry) for entry in entries if _TEMPORARY.fullmatch(entry.name)]:
            if _modified(path) < time.time() - _IN_USE_SECONDS:
                cache.remove(path)


def _remove_scratch(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        cache.remove(folder)


def _has_room(folder: Path) -> bool:
    with suppress(OSError):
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
