"""LSTMs in integer arithmetic, with LiteRT's roundings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, rules
from gpuacc.layers.recurrent import Infos, LstmBase, Recurrent, Values, clipped
from gpuacc.quant.affine import centred
from gpuacc.quant.fixed_point import Multiplier, rounding_divide, rounding_shift
from gpuacc.quant.gates import (
    GATE_SCALE,
    NORM_BITS,
    ONE,
    divide_by_root,
    multiply,
    saturate,
    single_ratio,
    squash,
)

_INT8, _INT16 = ("QAsymmS8", "QSymmS8"), ("QSymmS16",)
_WEIGHT_TYPES = {
    "weights": _INT8,
    "recurrent_weights": _INT8,
    "projection_weights": ("QAsymmS8",),
    "peephole_weights": _INT16,
    "norm_weights": _INT16,
}


@dataclass(frozen=True, kw_only=True)
class QLstm(LstmBase):
    """An int8 LSTM with an int16 cell state, whose scale is a power of two.

    Stacked weights may have a scale for each row, and so for each gate. Peephole and norm weights
    are int16, and biases int32.
    """

    gate_scales: tuple[float, ...] = ()
    """With `layer_norm`, the scale of each of `gates` before it is normalized."""
    hidden: Quantization | None = None
    """The quantization of the projection's input. The default is the output state's."""

    def check_types(self, infos: Infos) -> list[str]:
        x, h, cell = infos["input"], infos["output_state"], infos["cell_state"]
        reasons = rules.type_is("QAsymmS8", input=x, output_state=h)
        reasons += rules.holds(not self.masked, "only floats can be masked")
        for name, info in infos.items():
            if name in _WEIGHT_TYPES:
                reasons += symmetric(_WEIGHT_TYPES[name], **{name: info})
            elif name.endswith("bias"):
                reasons += rules.type_is("int32", **{name: info})
        scales = len(self.gates) * self.layer_norm
        reasons += rules.holds(
            len(self.gate_scales) == scales and all(0 < s < math.inf for s in self.gate_scales),
            f"gate_scales are {self.gate_scales}, not {scales} positive numbers",
        )
        reasons += rules.holds(
            not self.hidden or self.hidden.axis is None, f"hidden has {self.hidden}, not one scale"
        )
        unfit = symmetric(_INT16, cell_state=cell) + rules.not_per_axis(cell_state=cell)
        return reasons + (
            unfit
            or rules.holds(
                0 <= (bits := integer_bits(cell)) <= 6
                and math.isclose(cell.qparams.scale, 2.0 ** (bits - 15), rel_tol=1e-3),
                f"cell_state has scale {cell.qparams.scale}, not a power of two from 2^-15 to 2^-9",
            )
        )

    def ratios(self, infos: Infos) -> dict[str, Array]:
        """Returns the ratios that requantize each row of each set of weights, by its name."""
        x, h, cell = infos["input"], infos["output_state"], infos["cell_state"]
        by_gate = dict(zip(self.gates, self.gate_scales or [GATE_SCALE] * 4, strict=False))

        def of(name: str, factor: float, gates: Sequence[str]) -> Array:
            targets = np.repeat([by_gate[gate] for gate in gates], cell.shape[1])
            return single_ratio(infos[name].qparams.scales, factor, targets)

        hidden = self.hidden or h.qparams
        ratios = {
            "weights": of("weights", x.qparams.scale, self.gates),
            "recurrent_weights": of("recurrent_weights", h.qparams.scale, self.gates),
            "hidden": single_ratio(2**-15, 2**-15, hidden.scale),
        }
        if self.peephole:
            cell_scale = 2.0 ** (integer_bits(cell) - 15)
            ratios["peephole_weights"] = of("peephole_weights", cell_scale, self.peeping_gates)
        if self.layer_norm:
            norm = infos["norm_weights"]
            ratios["norm_weights"] = np.broadcast_to(norm.qparams.scales, norm.shape) / GATE_SCALE
        if self.projection:
            scale = infos["projection_weights"].qparams.scale
            ratios["projection_weights"] = single_ratio(scale, hidden.scale, h.qparams.scale)
        return ratios

    def limits(self, infos: Infos) -> tuple[int, int]:
        """Returns the quantized clips of the cell state and the projection, with 0 for no clip."""

        def steps(clip: float, name: str, most: int) -> int:
            return int(single_ratio(clip, 1, infos[name].qparams.scale).clip(0, most))

        cell = steps(self.cell_clip, "cell_state", ONE)
        return cell, steps(self.projection_clip, "output_state", 127)

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        (h, cell), ratios, output = states, self.ratios(infos), infos["output_state"].qparams
        cells, bits = cell.shape[1], integer_bits(infos["cell_state"])
        cell_limit, projection_limit = self.limits(infos)

        def product(name: str, steps: Array, bias: Array | int = 0) -> Array:
            return Multiplier.of(ratios[name]).apply(steps @ given[name].T + bias)

        bias = 0 if self.layer_norm else given["bias"]
        sums = saturate(product("weights", centred(x, infos["input"]), bias))
        sums = saturate(sums + product("recurrent_weights", h - output.zero_point))

        def gate(name: str, seen: Array) -> Array:
            if name == self.coupled:
                return ONE - gate("input" if name == "forget" else "forget", seen)
            rows = self.rows(name, cells)
            total = sums[:, rows]
            if name in self.peeping_gates:
                own = self.rows(name, cells, peephole=True)
                scaling = Multiplier.of(ratios["peephole_weights"][own])
                total = saturate(total + scaling.apply(seen * given["peephole_weights"][own]))
            if self.layer_norm:
                ratio = ratios["norm_weights"][rows]
                total = _normalized(total, least_variance(ratio)) * given["norm_weights"][rows]
                total = rounding_divide(total + given["bias"][rows], 2**NORM_BITS)
                total = saturate(Multiplier.of(ratio).apply(total))
            return squash("tanh" if name == "cell" else "sigmoid", total)

        written = rounding_shift(gate("input", cell) * gate("cell", cell), 15 + bits)
        cell = saturate(rounding_shift(gate("forget", cell) * cell, 15) + written)
        cell = clipped(cell, cell_limit)
        zero = (self.hidden or output).zero_point
        read = gate("output", cell) * squash("tanh", cell, bits)
        h = np.clip(Multiplier.of(ratios["hidden"]).apply(read) + zero, -128, 127)
        if self.projection:
            h = product("projection_weights", h - zero, given["projection_bias"])
            h = clipped(np.clip(h + output.zero_point, -128, 127), projection_limit)
        return [h, cell]


@dataclass(frozen=True, kw_only=True)
class QuantizedLstm(Recurrent):
    """A uint8 LSTM with no options. Inputs: x, the output and cell states, W, R and the bias.

    x and the output state have the quantization `QUANTIZED`, the cell state `CELL`, and the two
    weights share one.
    """

    QUANTIZED = Quantization(2**-7, 128)
    CELL = Quantization(2**-11)
    states = LstmBase.states

    ties_up: bool = False
    """Whether the gates' sums round ties up, as in LiteRT, or away from zero, as in Android."""

    @property
    def gates(self) -> tuple[str, ...]:
        return ("input", "forget", "cell", "output")

    def check_types(self, infos: Infos) -> list[str]:
        weights = {name: infos[name] for name in ("weights", "recurrent_weights")}
        h, cell = infos["output_state"], infos["cell_state"]
        fixed = {"input": self.QUANTIZED, "output_state": self.QUANTIZED, "cell_state": self.CELL}
        return (
            rules.type_is("QAsymmU8", input=infos["input"], output_state=h, **weights)
            + rules.type_is("QSymmS16", cell_state=cell)
            + rules.type_is("int32", bias=infos["bias"])
            + rules.not_per_axis(**weights)
            + rules.quantizations_equal(**weights)
            + rules.shape_is(h.shape, cell_state=cell)
            + rules.holds(not self.masked, "only floats can be masked")
            + [
                f"{name} has {infos[name].quantization or 'no quantization'}, not {wanted}"
                for name, wanted in fixed.items()
                if infos[name].quantization != wanted
            ]
        )

    def ratio(self, infos: Infos) -> float:
        return self.QUANTIZED.scale * infos["weights"].qparams.scale / GATE_SCALE

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        h, cell = states
        weights = np.hstack([given["weights"], given["recurrent_weights"]])
        sums = (np.hstack([x, h]) - 128) @ centred(weights, infos["weights"]).T + given["bias"]
        sums = Multiplier.of(self.ratio(infos)).apply(sums, self.ties_up)
        i, f, g, o = np.split(saturate(sums), 4, 1)
        written = rounding_shift(multiply(squash("sigmoid", i), squash("tanh", g)), 4)
        cell = saturate(multiply(squash("sigmoid", f), cell) + written)
        read = multiply(squash("sigmoid", o), squash("tanh", saturate(2 * cell)))
        return [np.clip(rounding_shift(read, 8), -128, 127) + 128, cell]


def symmetric(types: Sequence[str], **tensors: TensorInfo) -> list[str]:
    return rules.type_any_of(types, **tensors) or [
        f"{name} must have zero point 0 and scales along axis 0, but has {info.quantization}"
        for name, info in tensors.items()
        if any(info.qparams.zero_points) or info.qparams.axis
    ]


def integer_bits(cell_state: TensorInfo) -> int:
    return 15 + round(math.log2(cell_state.qparams.scale))


def least_variance(norm_ratio: Array) -> Array:
    """Returns the value that layer normalization uses in place of a variance of 0."""
    guard = np.float32(10000) * (norm_ratio * GATE_SCALE).astype(np.float32)
    return np.asarray(np.clip(guard, 1, 2**30), np.int64)


def _normalized(a: Array, least: Array) -> Array:
    count, total = a.shape[1], a.sum(1, keepdims=True) << NORM_BITS
    mean = np.sign(total) * (np.abs(total) // count)
    variance = ((a * a).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    return divide_by_root((a << NORM_BITS) - mean, variance, least)
