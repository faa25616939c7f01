"""The ratios of scales that take each kind of integer result to its output's codes.

Scales are float32, and every product and quotient of them is float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.fixed_point import Multiplier


def scale_ratio(x: TensorInfo, output: TensorInfo, factor: float = 1.0) -> float:
    return x.codes.scale * factor / output.codes.scale


def product_ratio(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> Array:
    """For products of centred codes: one ratio, or one for each scale of `b`."""
    ratios: Array = a.codes.scale * np.array(b.codes.scales) / output.codes.scale
    return ratios.squeeze()


def quotient_ratio(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> float:
    return a.codes.scale / (b.codes.scale * output.codes.scale)


class SumScaling(NamedTuple):
    """Addends are raised by `headroom` bits and brought to one scale before they are added."""

    headroom: int
    first: Multiplier
    second: Multiplier
    result: Multiplier

    @staticmethod
    def of(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> SumScaling:
        headroom = 20 if a.dtype.itemsize == 1 else 15
        common = 2 * max(a.codes.scale, b.codes.scale)
        return SumScaling(
            headroom,
            Multiplier.of(a.codes.scale / common),
            Multiplier.of(b.codes.scale / common),
            Multiplier.of(common / (2**headroom * output.codes.scale)),
        )
