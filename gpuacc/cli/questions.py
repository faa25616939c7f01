"""Reads a chat's questions from a terminal, with line editing and history, or from a pipe."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuacc.cli.pipes import piped_lines
from gpuacc.errors import InputError
from gpuacc.files import write_whole

_MOST_REMEMBERED = 1000


def questions(history: Path | None) -> Iterator[str]:
    """Yields each question that is not blank, until the input ends or Ctrl-C is pressed."""
    with suppress(KeyboardInterrupt):
        yield from filter(str.strip, _typed(history) if sys.stdin.isatty() else piped_lines())


def _typed(history: Path | None) -> Iterator[str]:
    remembered = _read_history(history) if history else []
    with suppress(ImportError):  # Windows has no readline, and its console edits lines itself.
        import readline

        if "libedit" not in (readline.__doc__ or ""):
            # Pasted lines then make one question.
            readline.parse_and_bind("set enable-bracketed-paste on")
        for question in remembered:
            readline.add_history(question)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            question = input("> ")
            while question.endswith("\\"):
                question = question[:-1] + "\n" + input(". ")
            if history and question.strip():
                remembered = [*remembered, question][-_MOST_REMEMBERED:]
                write_whole(history, json.dumps(remembered, indent=0).encode(), 0o600)
            yield question
    print()


def _read_history(path: Path) -> list[str]:
    """Reads a JSON list of questions. Any other file is refused, since it would be replaced."""
    try:
        remembered = json.loads(path.read_bytes() or b"[]")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        remembered = None
    if not (isinstance(remembered, list) and all(isinstance(item, str) for item in remembered)):
        raise InputError(f"{path} is not a chat's history; give --history another file")
    return remembered
