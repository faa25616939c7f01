"""LiteRT's LSTM with 8-bit gates, which it calls 8x8_8."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuacc.graph import Array, Quantization, rules
from gpuacc.layers.integer_lstm import QLstm, integer_bits
from gpuacc.layers.recurrent import Infos, Values, clipped
from gpuacc.quant import gates
from gpuacc.quant.affine import centred
from gpuacc.quant.fixed_point import Multiplier, rounding_shift
from gpuacc.quant.gates import ONE, saturate, single_ratio


@dataclass(frozen=True, kw_only=True)
class NarrowLstm(QLstm):
    """A `QLstm` that quantizes each gate's two GEMM results to int8, and normalizes in float32.

    It always has a coupled input gate, layer normalization, a projection and a cell scale of 2^-15.
    """

    coupled: Literal["input", "forget"] | None = "input"
    layer_norm: bool = True
    projection: bool = True
    input_products: tuple[Quantization, ...] = ()
    """For each of `gates`, the quantization of the input's GEMM result."""
    recurrent_products: tuple[Quantization, ...] = ()

    def check_types(self, infos: Infos) -> list[str]:
        form = self.coupled, self.layer_norm, self.projection, self.peephole, self.hidden
        products = self.input_products, self.recurrent_products
        return (
            rules.holds(
                form == ("input", True, True, False, None),
                "needs a coupled input gate, layer_norm and projection, and no peephole or hidden",
            )
            or super().check_types(infos)
            or rules.holds(integer_bits(infos["cell_state"]) == 0, "the cell's scale is not 2^-15")
            + rules.holds(
                all(len(side) == len(self.gates) for side in products)
                and all(q.axis is None and -128 <= q.zero_point < 128 for s in products for q in s),
                "each gate's two products need one int8 quantization each",
            )
        )

    def scalings(self, name: str, infos: Infos) -> tuple[Array, Array, Array]:
        """Returns each row's ratio to int8, its int8 zero point, and its ratio to the gate."""
        is_input = name == "weights"
        products = self.input_products if is_input else self.recurrent_products
        scales, zeros, gate_scales = (
            np.repeat(values, infos["cell_state"].shape[1])
            for values in (
                [quants.scale for quants in products],
                [quants.zero_point for quants in products],
                self.gate_scales,
            )
        )
        factor = infos["input" if is_input else "output_state"].qparams.scale
        to_quantized = single_ratio(infos[name].qparams.scales, factor, scales)
        return to_quantized, zeros, single_ratio(scales, 1, gate_scales)

    def norm_scales(self, infos: Infos) -> Array:
        norm = infos["norm_weights"]
        return np.broadcast_to(np.asarray(norm.qparams.scales, np.float32), norm.shape)

    def projection_multiplier(self, infos: Infos) -> Multiplier:
        scale = infos["projection_weights"].qparams.scale
        return Multiplier.of(single_ratio(scale, 2**-15, infos["output_state"].qparams.scale))

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        (h, cell), zero = states, infos["output_state"].qparams.zero_point
        cell_limit, projection_limit = self.limits(infos)

        def product(name: str, steps: Array) -> Array:
            to_quantized, zeros, to_gate = self.scalings(name, infos)
            quants = np.clip(
                Multiplier.of(to_quantized).apply(steps @ given[name].T) + zeros, -128, 127
            )
            return Multiplier.of(to_gate).apply(quants - zeros)

        fed = product("weights", centred(x, infos["input"]))
        sums = saturate(fed + product("recurrent_weights", h - zero))

        def gate(name: str) -> Array:
            rows = self.rows(name, cell.shape[1])
            total = gates.standardized(
                sums[:, rows],
                *gates.moments(sums[:, rows]),
                given["norm_weights"][rows],
                given["bias"][rows],
                self.norm_scales(infos)[rows],
            )
            return gates.squash("float_tanh" if name == "cell" else "float_sigmoid", total)

        forget = gate("forget")
        written = rounding_shift((ONE - forget) * gate("cell"), 15)
        cell = clipped(saturate(rounding_shift(forget * cell, 15) + written), cell_limit)
        read = rounding_shift(gate("output") * gates.squash("float_tanh", cell, 0), 15)
        total = read @ given["projection_weights"].T + given["projection_bias"]
        h = np.clip(self.projection_multiplier(infos).apply_short(total) + zero, -128, 127)
        return [clipped(h, projection_limit), cell]
