"""Checks the paths that a command will write, before it starts work."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuacc.errors import InputError

_MODEL_SUFFIXES = (".onnx", ".tflite", ".onnx_data", ".onnx.data")


def require_safe_output(path: Path | None, read: Iterable[Path | None] = ()) -> None:
    """Refuses to replace a model, or a file that the command reads, under any of its names."""
    with suppress(OSError):  # If the path cannot be examined, the write will report why.
        if path is None or not path.is_file():
            return
        if any(source and source.exists() and path.samefile(source) for source in read):
            raise InputError(f"cannot write {path}: this command reads it. Choose another name")
        if any(each.name.lower().endswith(_MODEL_SUFFIXES) for each in (path, path.resolve())):
            raise InputError(
                f"cannot write {path}: that would replace a model. Choose another name"
            )
