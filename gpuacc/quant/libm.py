"""Float functions for lookup tables. LiteRT fills its tables with the host's C library.

That library's float32 results can differ in the last bit between versions, and sometimes that bit
changes a quantized value. Only calling the same library gives the same table.
"""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from gpuacc.graph import Array

_IN_FLOAT64: dict[str, Callable[[Array], Array]] = {
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "tanh": np.tanh,
}


def apply(name: str, x: Array) -> Array:
    """Applies the named function in the type of `x`, using the C library for float32.

    Without a C library, the result is computed in float64 and rounded.
    """
    if x.dtype == np.float32 and (function := _in_float32(name)):
        return np.array([*map(function, x.ravel().tolist())], np.float32).reshape(x.shape)
    return np.asarray(_IN_FLOAT64[name](x.astype(np.float64, copy=False)), x.dtype)


@cache
def _in_float32(name: str) -> Callable[[float], float] | None:
    try:
        # Python is linked to the C library, so it is already loaded.
        library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
        return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((f"{name}f", library))
    except (OSError, AttributeError):
        return None
