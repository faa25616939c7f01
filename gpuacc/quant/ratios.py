"""The ratios of scales that take each kind of integer result to its output's quantized values.

Scales are float32, and every product and quotient of them is float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.fixed_point import Multiplier


def scale_ratio(x: TensorInfo, output: TensorInfo, factor: float = 1.0) -> float:
    return x.qparams.scale * factor / output.qparams.scale


def product_ratio(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> Array:
    """Returns the ratio that requantizes a * b: one number, or one for each scale of `b`."""
    ratios: Array = a.qparams.scale * np.array(b.qparams.scales) / output.qparams.scale
    return ratios.squeeze()


def quotient_ratio(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> float:
    return a.qparams.scale / (b.qparams.scale * output.qparams.scale)


class SumScaling(NamedTuple):
    """The scaling of a quantized sum.

    Each addend is shifted left by `headroom` bits and brought to a common scale.
    """

    headroom: int
    first: Multiplier
    second: Multiplier
    result: Multiplier

    @staticmethod
    def of(a: TensorInfo, b: TensorInfo, output: TensorInfo) -> SumScaling:
        headroom = 20 if a.dtype.itemsize == 1 else 15
        common = 2 * max(a.qparams.scale, b.qparams.scale)
        return SumScaling(
            headroom,
            Multiplier.of(a.qparams.scale / common),
            Multiplier.of(b.qparams.scale / common),
            Multiplier.of(common / (2**headroom * output.qparams.scale)),
        )
