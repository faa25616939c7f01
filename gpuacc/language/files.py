"""Reads the text and JSON files that come with a language model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuacc.errors import ModelError


def read_text(path: Path) -> str | None:
    """Reads a UTF-8 file, or returns `None` if there is no such file."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    start = text[:100].lstrip().lower()
    if start.startswith("version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if start.startswith(("<!doctype html", "<html")):
        raise ModelError(f"{path} is a web page; download the raw file instead")
    return text


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object, or returns an empty dict if there is no such file."""
    try:
        document = json.loads("{}" if (text := read_text(path)) is None else text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ModelError(f"{path} does not hold a JSON object")
    return document


def table(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Returns the JSON object under `key`, or an empty one."""
    return value if isinstance(value := document.get(key), dict) else {}


def whole(value: Any) -> Any:
    """Turns numbers such as 1024.0 into integers, also within lists. Other values stay."""
    if isinstance(value, list):
        return [*map(whole, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
