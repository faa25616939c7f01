"""Comparisons, and layers that are steered by them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, rules
from gpuacc.layers.arithmetic import ElementwiseBinary
from gpuacc.layers.conversion import Quantize
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant.affine import dequantize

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
    """One of `COMPARISONS`, giving bool. Quantized inputs compare by their real values."""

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
    """One of `LOGICAL_OPERATIONS`, on bool."""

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
    """Inputs: a bool condition, the values where it holds, and the values where it does not."""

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
    """Inputs: x, and the slopes by which its negative values are multiplied."""

    arity = (2, 2)

    output: Quantization | None = None
    """For quantized inputs. The default is that of x."""

    @property
    def product(self) -> ElementwiseBinary:
        return ElementwiseBinary("mul", output=self.output)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return self.product.check(inputs)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return self.product.infer(inputs)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        values, x, y = arrays[0], inputs[0], self.infer(inputs)
        kept = Quantize(y.dtype, y.codes).compute([values], [x]) if x.quantization else values
        zero = x.codes.zero_point if x.quantization else 0
        return np.where(values < zero, self.product.compute(arrays, inputs), kept)
