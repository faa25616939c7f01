"""Text through pipes and redirections, which Windows would read and write in a legacy code page."""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Iterator
from typing import cast

from gpuacc.errors import InputError


def piped_lines() -> Iterator[str]:
    """Yields the lines of standard input, read as UTF-8 or else in the system's encoding."""
    stream = sys.stdin
    if not (isinstance(stream, io.TextIOWrapper) and _is_ours_to_encode(stream)):
        yield from (line.removesuffix("\n") for line in stream)
        return
    own_encoding = stream.encoding
    # Windows PowerShell writes its files in UTF-16.
    is_wide = cast(io.BufferedReader, stream.buffer).peek(2).startswith(codecs.BOM_UTF16_LE)
    stream.reconfigure(encoding="utf-16" if is_wide else "utf-8-sig", errors="surrogateescape")
    try:
        for line in stream:
            yield _decoded(line.removesuffix("\n").encode(errors="surrogateescape"), own_encoding)
    except UnicodeError:
        raise InputError("standard input is not text: save it as UTF-8") from None


def write_utf8_to_pipes() -> None:
    """Has standard output write UTF-8, unless it is a terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper) and _is_ours_to_encode(sys.stdout):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def _is_ours_to_encode(stream: io.TextIOWrapper) -> bool:
    return not stream.isatty() and not os.environ.get("PYTHONIOENCODING")


def _decoded(line: bytes, fallback: str) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode(fallback)
