"""Arithmetic on two tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, Trait, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant.affine import UNBOUNDED, Clamp, centred, to_quantized
from gpuacc.quant.fixed_point import Multiplier
from gpuacc.quant.newton import quotient
from gpuacc.quant.ratios import SumScaling, product_ratio, quotient_ratio


def _divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def _floor_divide(a: Array, b: Array) -> Array:
    return np.asarray(a // b if a.dtype.kind in "iu" else np.floor(a / b))


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.asarray(a.astype(np.float64) ** b)
    return np.where(b >= 0, a ** np.maximum(b, 0), (np.abs(a) == 1) * a ** (b & 1))


OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": _power,
    "floor_div": _floor_divide,
    "floor_mod": np.mod,
    "fmod": np.fmod,
    "atan2": lambda a, b: np.arctan2(a.astype(np.float64), b),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
_QUANTIZED_OPERATIONS = ("add", "sub", "mul", "div", "max", "min")
_TRAITS = {
    "mul": Trait.SCALES | Trait.WIDENS,
    "div": Trait.SCALES | Trait.DIVIDES,
    "pow": Trait.WIDENS,
}
_BITWISE_OPERATIONS = ("and", "or", "xor", "shift_left", "shift_right")


@dataclass(frozen=True)
class ElementwiseBinary(Elementwise):
    """Applies one of `OPERATIONS` to two tensors.

    Integers wrap around, and give 0 when divided by 0. "div" and "fmod" go toward zero, and
    "floor_div" and "floor_mod" go down.
    """

    arity = (2, 2)

    operation: str
    _: KW_ONLY
    clamp: Clamp = UNBOUNDED
    output: Quantization | None = None
    """The output's quantization for quantized inputs. The default is the first input's."""

    @property
    def traits(self) -> Trait:
        return _TRAITS.get(self.operation, Trait.NONE)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        a, b = inputs
        types = (
            rules.FLOATS * (self.operation not in _BITWISE_OPERATIONS)
            + rules.INTEGERS * (self.operation != "atan2")
            + (*rules.QUANTIZED_8, "QSymmS16") * (self.operation in _QUANTIZED_OPERATIONS)
        )
        reasons = (
            rules.option_in(OPERATIONS, operation=self.operation)
            + rules.type_any_of(types, first=a)
            + rules.types_equal(first=a, second=b)
            + rules.not_per_axis(first=a, second=b)
            + rules.output_quantization_fits(a, self.output)
            + rules.broadcast_compatible(first=a, second=b)
        )
        if self.operation in ("max", "min") and not reasons:
            return rules.quantizations_equal(first=a, second=b, output=self.infer(inputs))
        return reasons

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(
            self.output_shape(inputs), inputs[0].dtype, self.output or inputs[0].quantization
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        operation, y = OPERATIONS[self.operation], self.infer(inputs)
        if not y.quantization:
            result = operation(*arrays)
            return result if self.clamp == UNBOUNDED else np.clip(result, *self.clamp)
        a, b = inputs
        first, second = centred(arrays[0], a), centred(arrays[1], b)
        if self.operation in ("add", "sub"):
            scaling = SumScaling.of(a, b, y)
            first = scaling.first.apply(first << scaling.headroom)
            second = scaling.second.apply(second << scaling.headroom)
            steps = scaling.result.apply(operation(first, second))
        elif self.operation == "mul":
            steps = Multiplier.of(product_ratio(a, b, y)).apply(first * second)
        elif self.operation == "div":
            steps = quotient(first, second, Multiplier.of(quotient_ratio(a, b, y)))
        else:
            steps = operation(first, second)
        return to_quantized(steps, y, self.clamp)


@dataclass(frozen=True)
class MultiplyAdd(Elementwise):
    """Computes a * b + c on three float32 tensors, and rounds once."""

    arity = (3, 3)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        operands = dict(zip("abc", inputs, strict=True))
        return rules.type_is("float32", **operands) + rules.broadcast_compatible(**operands)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.output_shape(inputs))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        a, b, c = arrays
        return np.asarray(a.astype(np.float64) * b + c)
