"""Finds NumPy's types by name, and imports the rarer ones only when they are asked for."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy learns bfloat16 and the narrow types from `ml_dtypes`, which is slow to import."""
    if name not in np.sctypeDict:
        import_module("ml_dtypes")
    return np.dtype(name)
