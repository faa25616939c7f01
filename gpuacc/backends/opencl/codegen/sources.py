"""The library of OpenCL C functions that kernels call."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_CALL = re.compile(r"\b([a-z_]+?)(16|8|4|2|)\(")
_DEFINITION = re.compile(r"^static \w+ ([a-z_]+?)N?\(", re.MULTILINE)
_WIDTH_MARK = re.compile(r"(?<=[a-z])N(?=\b|_)")
_EXTENSIONS = {
    "cl_khr_fp64": "double",
    "cl_khr_fp16": r"\bhalf\d",
    "cl_arm_integer_dot_product_int8": "dot_by_arm",
    "cl_qcom_dot_product8": "dot_by_qualcomm",
}
"""With what shows that a kernel needs each."""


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
    needed = (name for name, sign in _EXTENSIONS.items() if re.search(sign, text))
    pragmas = [f"#pragma OPENCL EXTENSION {name} : enable" for name in needed]
    if "sub_group" in text:  # Intel's has the same functions, and needs no pragma.
        pragmas.append(
            "#ifdef cl_khr_subgroups\n#pragma OPENCL EXTENSION cl_khr_subgroups : enable\n#endif"
        )
    return "\n\n".join([*pragmas, *functions.values(), text])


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
