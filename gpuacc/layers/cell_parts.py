"""The internal layers into which integer recurrent cells are decomposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant import gates
from gpuacc.quant.affine import UNBOUNDED, Clamp
from gpuacc.quant.fixed_point import high_multiply, rounding_shift, saturating_shift

# Each has a function of the same name in kernels_cl/.
_FIXED_POINT: dict[str, Callable[..., Array]] = {
    "divide_by_root": gates.divide_by_root,
    "high_multiply": high_multiply,
    "rescale": lambda a, mantissa, bits: rounding_shift(high_multiply(a, mantissa), bits),
    "rounding_shift": rounding_shift,
    "saturating_shift": saturating_shift,
}


@dataclass(frozen=True)
class OnInt32(Elementwise):
    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.type_is("int32", **{f"input {i}": info for i, info in enumerate(inputs)})

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.output_shape(inputs), np.int32)


@dataclass(frozen=True)
class FixedPoint(OnInt32):
    """Applies one of the rounding functions in `_FIXED_POINT`, and clamps the result."""

    arity = (2, 3)

    function: str
    clamp: Clamp = UNBOUNDED

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        result = _FIXED_POINT[self.function](*(array.astype(np.int64) for array in arrays))
        return np.asarray(np.clip(result, *self.clamp))


@dataclass(frozen=True)
class Squash(OnInt32):
    """Applies a gate's activation. Its input and output are within the range of int16."""

    function: gates.Squashing
    integer_bits: int = gates.GATE_BITS

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return gates.squash(self.function, arrays[0], self.integer_bits)


@dataclass(frozen=True)
class Moment(Layer):
    """Computes each row's mean, or with `of_deviation` 1 / standard deviation, as a column."""

    of_deviation: bool

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.type_is("int32", input=inputs[0]) + rules.rank_is(2, input=inputs[0])

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((inputs[0].shape[0], 1))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return gates.moments(arrays[0])[self.of_deviation]


@dataclass(frozen=True)
class Standardize(OnInt32):
    """Applies `gates.standardized`, with a scale for each column."""

    arity = (5, 5)

    scales: tuple[float, ...]

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        a, mean, factor, weights, bias = inputs
        return super().check([a, weights, bias]) + rules.type_is(
            "float32", mean=mean, factor=factor
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        a, mean, factor, weights, bias = arrays
        return gates.standardized(a, mean, factor, weights, bias, np.array(self.scales, np.float32))
