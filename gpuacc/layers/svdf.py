"""The singular value decomposition filter of keyword spotters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, TensorInfo, rules
from gpuacc.layers.activation import Activation
from gpuacc.layers.integer_lstm import symmetric
from gpuacc.layers.recurrent import activate
from gpuacc.quant.affine import centred, to_quantized
from gpuacc.quant.fixed_point import Multiplier
from gpuacc.quant.gates import saturate, single_ratio

_NAMES = ("input", "state", "feature_weights", "time_weights", "bias")


@dataclass(frozen=True, kw_only=True)
class Svdf(Layer):
    """Each filter remembers its last responses, and a unit sums `rank` filters over time.

    Inputs: x [batch, depth], the state [batch, filters * memory] with the newest response last,
    feature weights [filters, depth], time weights [filters, memory], and optionally a bias.
    Gives [batch, filters / rank], and the new state.
    """

    arity = (4, 5)

    rank: int = 1
    activation: Activation | None = None
    """The activation of the output, which only float layers may have."""
    output: Quantization | None = None
    """The output's quantization, which int8 requires.

    The state and time weights are then int16, and the bias int32.
    """

    def ratios(self, inputs: Sequence[TensorInfo]) -> tuple[Array, Array]:
        """Returns the ratios that requantize sums to the state's scale and to the output's."""
        x, state, features, times = (info.qparams.scale for info in inputs[:4])
        output = self.infer(inputs)[0].qparams.scale
        return single_ratio(x, features, state), single_ratio(state, times, output)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, state, features, times, *biases = inputs
        named = dict(zip(_NAMES, inputs, strict=False))
        reasons = rules.output_quantization_fits(x, self.output) + rules.not_per_axis(**named)
        if x.quantization:
            reasons += (
                rules.type_is("QAsymmS8", input=x)
                + symmetric(("QAsymmS8",), feature_weights=features)
                + symmetric(("QSymmS16",), state=state, time_weights=times)
                + [reason for bias in biases for reason in rules.type_is("int32", bias=bias)]
                + rules.holds(self.output, "the output needs a quantization")
                + rules.holds(not self.activation, "only floats take an activation")
            )
        else:
            reasons += rules.type_any_of(rules.FLOATS, input=x) + rules.types_equal(**named)
            reasons += self.activation.check([TensorInfo(())]) if self.activation else []
        if ranks := rules.rank_is(2, input=x, time_weights=times):
            return reasons + ranks
        filters, memory = times.shape
        if self.rank < 1 or filters % self.rank or not memory:
            return [*reasons, f"time_weights {times} are not filters of rank {self.rank}"]
        reasons += rules.shape_is((filters, x.shape[1]), feature_weights=features)
        reasons += rules.shape_is((x.shape[0], filters * memory), state=state)
        return reasons + [
            r for b in biases for r in rules.shape_is((filters // self.rank,), bias=b)
        ]

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
        x, state, features = inputs[:3]
        return TensorInfo((x.shape[0], features.shape[0] // self.rank), x.dtype, self.output), state

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, Array]:
        x, state, features, times, *bias = (
            centred(array, info) if info.quantization else array.astype(np.float64)
            for array, info in zip(arrays, inputs, strict=True)
        )
        y, newest = self.infer(inputs)[0], x @ features.T
        if self.output:
            newest = saturate(Multiplier.of(self.ratios(inputs)[0]).apply(newest))
        history = np.dstack([state.reshape(len(x), *times.shape)[..., 1:], newest])
        sums = (history * times).reshape(*y.shape, -1).sum(2) + sum(bias)
        if self.output:
            # The sums can overflow, and LiteRT wraps.
            sums = sums.astype(np.int64).astype(np.int32)
            sums = to_quantized(Multiplier.of(self.ratios(inputs)[1]).apply(sums), y)
        result = activate(self.activation, sums) if self.activation else sums
        return result, history.reshape(state.shape)

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        return inputs[0].shape[0] * (inputs[2].size + inputs[3].size)
