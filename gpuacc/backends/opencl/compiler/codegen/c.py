"""OpenCL C's types, literals, loads and stores."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_STORED = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "half",
    "bfloat16": "ushort",
    "float32": "float",
    "float64": "double",
}
SUPPORTED = tuple(_STORED)


def register_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Returns the type that kernels compute in: anything narrow is widened to 32 bits."""
    dtype = np.dtype(dtype)
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.int32 if dtype.kind in "biu" else np.float32)


def widest(count: int) -> int:
    """Returns the widest vector of at most `count` lanes."""
    return next(width for width in (16, 8, 4, 2, 1) if width <= count)


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def stored(dtype: DTypeLike, width: int = 1) -> str:
    return _STORED[_name(np.dtype(dtype))] + suffix(width)


def register(dtype: DTypeLike, width: int = 1) -> str:
    return stored(register_dtype(dtype), width)


def lane(vector: str, index: int, width: int) -> str:
    return f"{vector}.s{index:x}" if width > 1 else vector


def names(stem: str, *counts: int) -> list[Any]:
    """Returns names for unrolled variables: `names("sum", 2, 3)[1][2]` is "sum1_2"."""
    count, *inner = counts
    return [names(f"{stem}{n}_", *inner) if inner else f"{stem}{n}" for n in range(count)]


def vector(kind: str, parts: Iterable[object]) -> str:
    """Returns a vector literal, such as "(int2)(a, b)"."""
    return f"({kind})({', '.join(map(str, parts))})"


def convert(value: str, dtype: DTypeLike, width: int) -> str:
    kind = stored(dtype, width)
    return f"convert_{kind}({value})" if width > 1 else f"({kind})({value})"


def literal(value: float, dtype: DTypeLike) -> str:
    dtype = register_dtype(dtype)
    if dtype.kind != "f":
        tail = {"int64": "L", "uint64": "UL", "uint32": "U"}.get(dtype.name, "")
        lowest = dtype.kind == "i" and value == np.iinfo(dtype).min
        return f"({int(value) + 1}{tail} - 1)" if lowest else f"{int(value)}{tail}"
    with np.errstate(over="ignore"):
        rounded = dtype.type(value)
    if math.isfinite(rounded):
        return f"{rounded!s}f" if dtype == np.float32 else str(rounded)
    return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"


def load(dtype: DTypeLike, pointer: str, index: str, width: int = 1, aligned: bool = False) -> str:
    """Returns C, in the register type, for `width` neighbours from `pointer[index]`."""
    if np.dtype(dtype) == np.float16:
        if width > 1 and not aligned:
            return f"load_halves{width}({pointer} + ({index}))"
        return f"vload{'a' * (width > 1)}_half{suffix(width)}(0, {pointer} + ({index}))"
    if width == 1:
        raw = f"{pointer}[{index}]"
    elif aligned:
        raw = f"*(__global const {stored(dtype, width)} *)({pointer} + ({index}))"
    else:
        raw = f"vload{width}(0, {pointer} + ({index}))"
    if _name(np.dtype(dtype)) == "bfloat16":
        return f"from_bfloat{suffix(width)}({raw})"
    wide = register_dtype(dtype)
    return raw if wide == dtype else convert(raw, wide, width)


def store(dtype: DTypeLike, value: str, pointer: str, index: str, width: int, aligned: bool) -> str:
    if np.dtype(dtype) == np.float16:
        if width > 1 and not aligned:
            return f"store_halves{width}({value}, {pointer} + ({index}));"
        return f"vstore{'a' * (width > 1)}_half{suffix(width)}({value}, 0, {pointer} + ({index}));"
    if _name(np.dtype(dtype)) == "bfloat16":
        value = f"to_bfloat{suffix(width)}({value})"
    elif register_dtype(dtype) != dtype:
        value = convert(value, dtype, width)
    if width == 1:
        return f"{pointer}[{index}] = {value};"
    if aligned:
        return f"*(__global {stored(dtype, width)} *)({pointer} + ({index})) = {value};"
    return f"vstore{width}({value}, 0, {pointer} + ({index}));"


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """Caches the name, which NumPy works out anew each time."""
    return dtype.name
