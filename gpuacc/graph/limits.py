"""Limits that no real model reaches. They stop a damaged or hostile one early."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gpuacc.errors import UnsupportedError
from gpuacc.graph.sizes import varies
from gpuacc.graph.types import TensorInfo

MOST_TENSOR_BYTES = 2**34
MOST_AXES = 32
MOST_STEPS = 250_000
"""The most layers and calls together, after calls are inlined."""
MOST_OPERATORS = 1_000_000
"""The most operators after calls are inlined, counting those that add no layer, such as constants.
"""


class TooLong(UnsupportedError):
    """A model expands beyond a limit."""


@dataclass
class Tally:
    steps: int = 0
    operators: int = 0

    def add(self, steps: int, operators: int = 0) -> None:
        self.require_room(steps, operators)
        self.steps += steps
        self.operators += operators

    def require_room(self, steps: int, operators: int = 0) -> None:
        if self.steps + steps > MOST_STEPS:
            raise TooLong(f"the model expands to over {MOST_STEPS:,} layers and calls")
        if self.operators + operators > MOST_OPERATORS:
            raise TooLong(f"the model expands to over {MOST_OPERATORS:,} operators")


def require_within_limits(info: TensorInfo, owner: str) -> None:
    if info.rank > MOST_AXES:
        raise UnsupportedError(f"{owner} has {info.rank} axes, over the limit of {MOST_AXES}")
    # Count an empty axis as 1, since the other axes could still be looped over or overflow an
    # index.
    if (
        math.prod(n if varies(n) else n or 1 for n in info.shape) * info.dtype.itemsize
        > MOST_TENSOR_BYTES
    ):
        raise UnsupportedError(f"{owner} is {info}, over the limit of {MOST_TENSOR_BYTES:,} bytes")
