"""The library of OpenCL C functions that kernels call."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_CALL = re.compile(r"\b([a-z_]+?)(16|8|4|2|)\(")
_DEFINITION = re.compile(r"^static \w+ ([a-z_]+?)N?\(", re.MULTILINE)
_WIDTH_MARK = re.compile(r"(?<=[a-z])N(?=\b|_)")
_EXTENSIONS = (
    "cl_khr_fp64",
    "cl_khr_fp16",
    "cl_khr_subgroups",
    "cl_arm_integer_dot_product_int8",
    "cl_qcom_dot_product8",
)
_PRAGMAS = "\n".join(
    f"#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif" for name in _EXTENSIONS
)


def program_source(kernels: Iterable[str]) -> str:
    """The kernels, after the library functions that they call."""
    text = "\n".join(kernels)
    functions: dict[tuple[str, str], str] = {}

    def include(source: str) -> None:
        for name, width in _CALL.findall(source):
            if name in _library() and (name, width) not in functions:
                definition = _at_width(_library()[name], width)
                include(definition[definition.index("{") :])
                functions[name, width] = definition

    include(text)
    return "\n\n".join([_PRAGMAS, *functions.values(), text])


def _at_width(definition: str, width: str) -> str:
    lanes = int(width or 1)
    return (
        _WIDTH_MARK.sub(width, definition)
        .replace("LANES", str(lanes))
        .replace("HALF", str(lanes // 2))
    )


@cache
def _library() -> dict[str, str]:
    """Each function with its comment, by name. Blank lines part them, and N marks a width."""
    sources = [p for p in files("gpuacc.kernels_cl").iterdir() if p.name.endswith(".cl")]
    blocks = (block for path in sources for block in path.read_text("utf-8").split("\n\n"))
    return {found[1]: block.strip() for block in blocks if (found := _DEFINITION.search(block))}
