"""Limits that no real model reaches. They stop a damaged or hostile one early."""

from __future__ import annotations

import math

from gpuacc.errors import UnsupportedError
from gpuacc.graph.types import TensorInfo

MOST_TENSOR_BYTES = 2**34
MOST_AXES = 32
MOST_STEPS = 250_000
"""Layers, calls and turns of loops together, once loops and recurrent layers are unrolled."""


def require_within_limits(info: TensorInfo, owner: str) -> None:
    if info.rank > MOST_AXES:
        raise UnsupportedError(f"{owner} has {info.rank} axes, over the limit of {MOST_AXES}")
    # An empty tensor with vast other axes would still be walked, or overflow an index.
    if math.prod(max(int(n), 1) for n in info.shape) * info.dtype.itemsize > MOST_TENSOR_BYTES:
        raise UnsupportedError(f"{owner} is {info}, over the limit of {MOST_TENSOR_BYTES:,} bytes")
