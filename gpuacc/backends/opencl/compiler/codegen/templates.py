"""Finds the Mako templates. Compiling one takes longer than using it, so Mako caches its code."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import mako
from mako.lookup import TemplateLookup

from gpuacc.devices import cache

_MOST_BYTES = 2**24


class Templates(TemplateLookup):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(
            [str(files("gpuacc.templates"))],
            filesystem_checks=False,
            strict_undefined=True,
            modulename_callable=self._module_path,
            module_writer=_write_module,
        )
        self._entries: dict[str, Path] = {}

    def get_template(self, uri: str) -> Any:
        try:
            return super().get_template(uri)
        except Exception:  # The cache is full or read-only, or Python's bytecode in it is damaged.
            if uri not in self._entries:
                raise
            cache.remove(self._entries[uri])
            return super().get_template(uri)

    def _module_path(self, filename: str, uri: str) -> str | None:
        """Returns where Mako caches a template. On a second try, `None` keeps it in memory."""
        if uri in self._entries or (folder := cache.private_folder("templates")) is None:
            return None
        # Mako goes by dates, which do not tell apart two installations that share a cache.
        key = repr((mako.__version__, uri, Path(filename).read_bytes()))
        self._entries[uri] = entry = folder / cache.entry_name(key)
        if cache.read_checked(module := entry / "template.py") is None:
            cache.remove(entry)
        cache.mark_used(entry)
        return str(module)


def _write_module(source: bytes, path: str) -> None:
    cache.write_checked(Path(path), source)
    cache.trim(Path(path).parents[1], _MOST_BYTES)


_TEMPLATES = Templates()


def render_template(name: str, **names: Any) -> str:
    return _indented(render_text(f"{name}.cl", **names))


def render_text(file: str, /, **names: Any) -> str:
    return str(_TEMPLATES.get_template(f"/{file}.mako").render(**names))


def _indented(source: str) -> str:
    """Hooks and loops in templates cannot know their depth, so indentation follows the braces."""
    lines, depth = [], 0
    for line in re.sub(r"\n\s*\n", "\n", source).strip().splitlines():
        line = line.strip()
        lines.append("    " * (depth - line.startswith("}")) + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines) + "\n"
