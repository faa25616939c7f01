"""The roundings by which a nearest-neighbour resize picks its cells, as layers."""

from __future__ import annotations

from gpuacc.builder.builder import Builder
from gpuacc.graph import Tensor


def rounded(op: Builder, position: Tensor, rounding: str, tie_margin: float) -> Tensor:
    """Rounds floats to whole ones, by a name in `layers.resize.ROUNDINGS`."""
    if rounding in ("floor", "ceil"):
        return op.math(rounding, position)
    low = op.math("floor", position)
    fraction = op.math("sub", position, low)
    if rounding == "round_prefer_floor":
        is_up = op.math("greater", fraction, 0.5 + tie_margin)
    else:
        is_up = op.math("greater_equal", fraction, 0.5 - tie_margin)
    return op.math("add", low, op.cast(is_up, position.info.dtype))
