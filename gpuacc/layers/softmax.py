"""Softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.quant.affine import to_codes
from gpuacc.quant.softmax import softmax_steps


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    """exp(beta * x), divided by its sum along `axis`.

    A quantized output has scale 1/256, and its lowest code stands for 0.
    """

    axis: int = -1
    beta: float = 1.0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED_8), input=x)
            + rules.not_per_axis(input=x)
            + rules.axes_in_range(x.rank, [self.axis])
            + rules.holds(self.beta > 0, f"beta is {self.beta}, not positive")
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        if not x.quantization:
            return x
        return TensorInfo(x.shape, x.dtype, Quantization(1 / 256, np.iinfo(x.dtype).min))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,) = arrays, inputs
        if x.quantization:
            steps = softmax_steps(values, self.beta * x.codes.scale, self.axis, output_bits=8)
            return to_codes(steps, self.infer(inputs))
        terms = np.exp(
            self.beta * (values.astype(np.float64) - values.max(self.axis, keepdims=True))
        )
        return np.asarray(terms / terms.sum(self.axis, keepdims=True))

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True, kw_only=True)
class LogSoftmax(Softmax):
    """The logarithm of a softmax, in floats."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return super().check(inputs) or rules.type_any_of(rules.FLOATS, input=inputs[0])

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        values = arrays[0].astype(np.float64)
        shifted = self.beta * (values - values.max(self.axis, keepdims=True))
        # The 1 of a peak stays out of the sum, where it would swallow the small terms.
        others = np.where(shifted == 0, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        ties = (shifted == 0).sum(self.axis, keepdims=True) - 1
        return np.asarray(shifted - np.log1p(others + ties))
