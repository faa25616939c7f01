"""Softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, Trait, rules
from gpuacc.quant.affine import to_quantized
from gpuacc.quant.softmax import log_softmax_steps, softmax_steps, softmax_steps_16


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    """Computes exp(beta * x), divided by its sum along `axis`.

    A quantized output spans 0 to 1, except that an int16 input gives the scale 2^-15.
    """

    axis: int = -1
    beta: float = 1.0
    widens: bool = False
    """Whether an 8-bit input gives an int16 output."""

    @property
    def traits(self) -> Trait:
        return Trait.READS_SCORES

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED_8, "QSymmS16"), input=x)
            + (rules.type_any_of(rules.QUANTIZED_8, input=x) if self.widens else [])
            + rules.not_per_axis(input=x)
            + rules.axes_in_range(x.rank, [self.axis])
            + rules.holds(self.beta > 0, f"beta is {self.beta}, not positive")
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        if not x.quantization:
            return x
        if x.dtype == np.int16:
            return TensorInfo(x.shape, x.dtype, Quantization(2**-15))
        limits = np.iinfo(np.int16 if self.widens else x.dtype)
        return TensorInfo(x.shape, limits.dtype, Quantization(2**-limits.bits, limits.min))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,) = arrays, inputs
        if x.quantization:
            scale, y = self.beta * x.qparams.scale, self.infer(inputs)
            if x.dtype == np.int16:
                return to_quantized(softmax_steps_16(values, scale, self.axis), y)
            return to_quantized(softmax_steps(values, scale, self.axis, 8 * y.dtype.itemsize), y)
        terms = np.exp(
            self.beta * (values.astype(np.float64) - values.max(self.axis, keepdims=True))
        )
        return np.asarray(terms / terms.sum(self.axis, keepdims=True))

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True, kw_only=True)
class LogSoftmax(Softmax):
    """The logarithm of a softmax. A quantized output has scale 1/16, and ends at 0."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        types = rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED_8), input=inputs[0])
        return super().check(inputs) or types + rules.holds(not self.widens, "it cannot widen")

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        qparams = x.quantization and Quantization(1 / 16, np.iinfo(x.dtype).max)
        return TensorInfo(x.shape, x.dtype, qparams)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        if qparams := inputs[0].quantization:
            steps = log_softmax_steps(arrays[0], self.beta * qparams.scale, self.axis)
            return to_quantized(steps, self.infer(inputs))
        values = arrays[0].astype(np.float64)
        shifted = self.beta * (values - values.max(self.axis, keepdims=True))
        # Use log1p without the maximum's term of 1, which would swamp the small terms.
        others = np.where(shifted == 0, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        ties = (shifted == 0).sum(self.axis, keepdims=True) - 1
        return np.asarray(shifted - np.log1p(others + ties))
