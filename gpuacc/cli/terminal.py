"""Output for people and for programs. Names from a model or a label file stay plain text."""

from __future__ import annotations

import json
import math
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpuacc.backends.base import Progress

_TYPOGRAPHY = "\u00a0\u202f\u3000\u200c\u200d"
"""Spaces and joiners of ordinary text, which Python does not count as printable."""


def plain(text: object) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c in _TYPOGRAPHY else repr(c)[1:-1] for c in str(text))


def plain_lines(text: str) -> str:
    """Spells out control characters, but for line breaks and tabs."""
    return "".join(c if c in "\n\t" else plain(c) for c in text)


def shortened(name: str, most: int = 40) -> str:
    """Cuts the middle out of a name that is too long for a table."""
    half = (most - 3) // 2
    return name if len(name) <= most else f"{name[:half]}...{name[-half:]}"


def quoted(argument: str) -> str:
    """Quotes an argument of a command that the user is advised to type, for this system's shell."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if re.fullmatch(r"[\w+=:./\\-]+", argument):
        return argument
    # list2cmdline quotes only for spaces, but cmd and PowerShell also split at & , ; and more.
    return '"' + subprocess.list2cmdline([f" {argument}"]).removeprefix('" ')


def say(text: str = "") -> None:
    print(plain(text))


def complain(severity: str, message: str) -> None:
    print(f"gpuacc: {severity}:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(document: Any) -> None:
    print(to_json(document))


def to_json(document: Any) -> str:
    return json.dumps(_finite(document), indent=2)


def in_units(count: float) -> str:
    """Writes a number of bytes in the largest unit that it fills."""
    power = min(int(math.log2(max(count, 1)) // 10), 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


@contextmanager
def progress_bar(description: str) -> Iterator[Progress | None]:
    """Shows a progress bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        description,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show_compiling(done: int, total: int) -> None:
    """Shows the compiler's progress after the text so far, and erases it at the end."""
    note = f" [compiling kernel {done + 1} of {total}]" if done < total else ""
    # Spaces erase the last note, since the old console of Windows prints escape sequences.
    width = len(f" [compiling kernel {total} of {total}]")
    print(note.ljust(width) + "\b" * width, end="", file=sys.stderr, flush=True)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
