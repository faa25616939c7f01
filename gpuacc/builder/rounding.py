"""The roundings by which a nearest-neighbour resize picks its cells, as layers."""

from __future__ import annotations

from gpuacc.builder.builder import Builder
from gpuacc.graph import Tensor


def rounded(op: Builder, position: Tensor, rounding: str) -> Tensor:
    """Rounds floats to whole ones, by a name in `layers.resize.ROUNDINGS`."""
    if rounding in ("floor", "ceil"):
        return op.math(rounding, position)
    low = op.math("floor", position)
    test = "greater" if rounding == "round_prefer_floor" else "greater_equal"
    is_up = op.math(test, op.math("sub", position, low), 0.5)
    return op.math("add", low, op.cast(is_up, position.info.dtype))
