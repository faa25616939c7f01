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
_WHOLE_VECTORS = """#undef vloadN
#undef vstoreN
#define vloadN(offset, base) ({ \\
    typedef __typeof__((0, *(base))) Lanes __attribute__((ext_vector_type(LANES))); \\
    Lanes loaded; __builtin_memcpy(&loaded, (base) + (offset) * LANES, sizeof loaded); loaded; })
#define vstoreN(value, offset, base) ({ \\
    const __typeof__((0, value)) stored = (value); \\
    __builtin_memcpy((base) + (offset) * LANES, &stored, sizeof stored); })"""

_WHOLE_HALVES = """#undef vloada_halfN
#undef vstorea_halfN
#define vloada_halfN(offset, base) ({ \\
    const ushortN loaded = ((__global const ushortN *)(base))[offset]; \\
    vload_halfN(0, (__private const half *)&loaded); })
#define vstorea_halfN(value, offset, base) ({ \\
    ushortN stored; vstore_halfN(value, 0, (__private half *)&stored); \\
    ((__global ushortN *)(base))[offset] = stored; })"""
_FEW_HALVES = """#undef vload_half
#undef vstore_half
#undef vload_half2
#undef vstore_half2
#undef vloada_half2
#undef vstorea_half2
#define vload_half(offset, base) __builtin_load_halff((base) + (offset))
#define vstore_half(value, offset, base) __builtin_store_halff(value, (base) + (offset))
#define vload_half2(offset, base) \\
    (float2)(vload_half(2 * (offset), base), vload_half(2 * (offset) + 1, base))
#define vstore_half2(value, offset, base) ({ const float2 pair = (value); \\
    vstore_half(pair.x, 2 * (offset), base); vstore_half(pair.y, 2 * (offset) + 1, base); })
#define vloada_half2 vload_half2
#define vstorea_half2 vstore_half2"""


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
    return "\n\n".join([_PRAGMAS, _driver_macros(), *functions.values(), text])


@cache
def _driver_macros() -> str:
    """PoCL's own functions move 8-bit and 16-bit lanes one by one, and NVIDIA's move halves so.

    PoCL also converts fewer than four halves without the processor's instruction.
    """

    def at_each_width(macros: str) -> str:
        return "\n".join(_at_width(macros, width) for width in ("2", "4", "8", "16"))

    pocl = "POCL_DEVICE_ADDRESS_BITS"
    macros = {
        f"{pocl} && (defined(__x86_64__) || defined(__aarch64__))": at_each_width(_WHOLE_VECTORS),
        f"{pocl} && defined(__F16C__)": _FEW_HALVES,
        "defined(__NV_CL_C_VERSION)": at_each_width(_WHOLE_HALVES),
    }
    return "\n".join(f"#if {condition}\n{text}\n#endif" for condition, text in macros.items())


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
