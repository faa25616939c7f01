"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Shape, TensorInfo, rules
from gpuacc.layers.weighted import Weighted
from gpuacc.quant.fixed_point import round_away


@dataclass(frozen=True, kw_only=True)
class FullyConnected(Weighted):
    """Inputs: [..., depth], weights [units, depth], and optionally a bias. Gives [..., units]."""

    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]:
        ranks = rules.rank_at_least(1, input=x) + rules.rank_is(2, weights=weights)
        return ranks or rules.holds(
            x.shape[-1] == weights.shape[1],
            f"input has depth {x.shape[-1]}, but the weights take {weights.shape[1]}",
        )

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        return (*x[:-1], weights[0])

    def sums(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights.T)

    def rescale(self, sums: Array, ratio: Array) -> Array:
        # Unlike its convolutions, LiteRT's fully connected kernel rounds once, in float64.
        return round_away(sums * ratio)
