"""Notes of what a driver is being asked to do, which outlive a process that the driver kills.

A note is a file that its process keeps open and locked, and deletes when the work is done.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def noted(record: Path | None, names: Sequence[str]) -> Iterator[None]:
    """Keeps a note of `names` beside the file `record`, if there is one and that can be done."""
    with ExitStack() as stack:
        with suppress(OSError):
            if record:
                path = record.with_suffix(f".{os.urandom(8).hex()}.note")
                stack.callback(_delete, path)
                note = stack.enter_context(path.open("xb", buffering=0))
                _lock(note)
                note.write("\n".join(names).encode())
                stack.callback(_blank, note)
        yield


def collect(record: Path) -> list[str]:
    """Returns the names in the notes that dead processes left beside `record`, and deletes them."""
    names: list[str] = []
    with suppress(OSError):
        for path in record.parent.glob(f"{record.stem}.*.note"):
            with suppress(OSError, ValueError):
                # An empty note may be one that its process has yet to lock.
                if path.stat().st_size:
                    with path.open("rb") as note:
                        _lock(note)
                        left = note.read().decode().splitlines()
                    path.unlink()
                    names += left
    return names


def _lock(note: IO[bytes]) -> None:
    """Raises if a living process holds the note. On Windows, deleting it raises instead."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _blank(note: IO[bytes]) -> None:
    """Empties a note, so that nobody collects it between its closing and its deletion."""
    with suppress(OSError):
        note.truncate(0)


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
