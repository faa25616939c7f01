"""Comparisons, logical operations, `Select` and `Prelu`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant.affine import centred, dequantize, to_quantized
from gpuacc.quant.fixed_point import Multiplier
from gpuacc.quant.ratios import scale_ratio

COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
}
LOGICAL_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}


@dataclass(frozen=True)
class Comparison(Elementwise):
    """Applies one of `COMPARISONS`, and gives bool. Quantized inputs compare by real value."""

    arity = (2, 2)

    operation: str

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        a, b = inputs
        return (
            rules.option_in(COMPARISONS, operation=self.operation)
            + rules.type_any_of((*rules.FLOATS, *rules.INTEGERS, *rules.QUANTIZED, "bool"), first=a)
            + rules.types_equal(first=a, second=b)
            + rules.broadcast_compatible(first=a, second=b)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.output_shape(inputs), bool)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        pairs = zip(arrays, inputs, strict=True)
        return COMPARISONS[self.operation](
            *(dequantize(a, x) if x.quantization else a for a, x in pairs)
        )


@dataclass(frozen=True)
class LogicalBinary(Elementwise):
    """Applies one of `LOGICAL_OPERATIONS` to two bool tensors."""

    arity = (2, 2)

    operation: str

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        a, b = inputs
        return (
            rules.option_in(LOGICAL_OPERATIONS, operation=self.operation)
            + rules.type_is("bool", first=a, second=b)
            + rules.broadcast_compatible(first=a, second=b)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.output_shape(inputs), bool)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return LOGICAL_OPERATIONS[self.operation](*arrays)


@dataclass(frozen=True)
class Select(Elementwise):
    """Chooses elementwise. Inputs: a bool condition, the values for true, and those for false."""

    arity = (3, 3)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        condition, a, b = inputs
        return (
            rules.type_is("bool", condition=condition)
            + rules.types_equal(first=a, second=b)
            + rules.quantizations_equal(first=a, second=b)
            + rules.not_per_axis(first=a)
            + rules.broadcast_compatible(condition=condition, first=a, second=b)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[1].with_shape(self.output_shape(inputs))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        condition, a, b = arrays
        return np.where(condition, a, b)


@dataclass(frozen=True, kw_only=True)
class Prelu(Elementwise):
    """Multiplies the negative values of x by slopes. Inputs: x, and the slopes."""

    arity = (2, 2)

    output: Quantization | None = None
    """The output's quantization for quantized inputs. The default is that of x."""

    def multipliers(self, inputs: Sequence[TensorInfo]) -> tuple[Multiplier, Multiplier]:
        """Returns the multipliers that requantize non-negative values, and products with slopes."""
        (x, slopes), y = inputs, self.infer(inputs)
        kept, sloped = (scale_ratio(x, y, factor) for factor in (1, slopes.qparams.scale))
        return Multiplier.of(kept), Multiplier.of(sloped)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, slopes = inputs
        types = (*rules.FLOATS, *rules.INTEGERS, *rules.QUANTIZED_8, "QSymmS16")
        return (
            rules.type_any_of(types, input=x)
            + rules.factors_fit(input=x, slopes=slopes)
            + rules.not_per_axis(input=x, slopes=slopes)
            + rules.output_quantization_fits(x, self.output)
            + rules.broadcast_compatible(input=x, slopes=slopes)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x = inputs[0]
        return TensorInfo(self.output_shape(inputs), x.dtype, self.output or x.quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        if not inputs[0].quantization:
            return np.where(arrays[0] < 0, arrays[0] * arrays[1], arrays[0])
        (x, slopes), (kept, sloped) = map(centred, arrays, inputs), self.multipliers(inputs)
        steps = np.where(x < 0, sloped.apply(x * slopes), kept.apply(x))
        return to_quantized(steps, self.infer(inputs))
