"""Finds the functions of `kernels_cl/` that a kernel calls, as a linker would."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_CALL = re.compile(r"\b([a-z_]+?)(16|8|4|2|)\(")
_DEFINITION = re.compile(r"^static \w+ ([a-z_]+?)N?\(", re.MULTILINE)
_WIDTH_MARK = re.compile(r"(?<=[a-z])N(?=\b|_)")


def library_of(source: str) -> tuple[str, ...]:
    """Returns the drivers' macros, and the functions that `source` calls directly or not."""
    definitions = (text for call in _CALL.findall(source) for text in _with_callees(*call))
    return _driver_macros(), *dict.fromkeys(definitions)


@cache
def _with_callees(name: str, width: str) -> tuple[str, ...]:
    """Returns a function's definition after those that it needs, or nothing for a built-in."""
    if name not in _functions():
        return ()
    definition = _at_width(_functions()[name], width)
    return *library_of(definition[definition.index("{") :])[1:], definition


@cache
def _driver_macros() -> str:
    _, *paragraphs = (files("gpuacc.kernels_cl") / "drivers.cl").read_text("utf-8").split("\n\n")
    made = (dict.fromkeys(_at_width(p, n) for n in ("2", "4", "8", "16")) for p in paragraphs)
    return "\n".join(text for texts in made for text in texts)


def _at_width(definition: str, width: str) -> str:
    lanes = int(width or 1)
    text = _WIDTH_MARK.sub(width, definition)
    return text.replace("LANES", str(lanes)).replace("HALF", str(lanes // 2))


@cache
def _functions() -> dict[str, str]:
    """Returns each function with its comment, by name. In the files, blank lines part them."""
    sources = [p for p in files("gpuacc.kernels_cl").iterdir() if p.name.endswith(".cl")]
    blocks = (block for path in sources for block in path.read_text("utf-8").split("\n\n"))
    return {found[1]: block.strip() for block in blocks if (found := _DEFINITION.search(block))}
