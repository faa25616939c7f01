"""Changes of type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant.affine import Ties, centred, dequantize, quantize, to_quantized
from gpuacc.quant.fixed_point import Multiplier

_TYPES = (*rules.FLOATS, *rules.INTEGERS, *rules.QUANTIZED, "bool")


def _codes(info: TensorInfo) -> tuple[str, ...]:
    """Returns the type names that can be requantized. Quantized int32 is named "int32"."""
    return (*rules.QUANTIZED, "int32") if info.quantization else rules.QUANTIZED


@dataclass(frozen=True)
class Conversion(Elementwise):
    """Gives its input a new type and, if `output` is set, a new quantization."""

    dtype: DTypeLike
    output: Quantization | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, self.dtype, self.output)

    def transposed(self, order: Shape) -> Layer | None:
        if self.output is None or self.output.axis is None:
            return self
        return replace(self, output=self.output.along(order.index(self.output.axis)))


@dataclass(frozen=True)
class Cast(Conversion):
    """Converts stored values, whatever quantization they have.

    Integers wrap around. A float goes toward zero and saturates, and NaN gives 0.
    """

    is_explicit: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """Whether a file asks for this rounding, so that its front end may not skip it."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.type_any_of(_TYPES, input=inputs[0], output=self.infer(inputs))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), dtype = arrays, np.dtype(self.dtype)
        if values.dtype.kind != "f" or dtype.kind not in "iu":
            return values.astype(dtype)
        wide, limits = np.nan_to_num(values.astype(np.float64)), np.iinfo(dtype.name)
        inside = np.maximum(wide, limits.min).astype(dtype)
        return np.where(wide >= limits.max, limits.max, inside)


@dataclass(frozen=True)
class Quantize(Conversion):
    """Quantizes floats to `dtype`, or requantizes a quantized tensor."""

    _: KW_ONLY
    ties: Ties = "away"
    """How a float that lies halfway between two quantized values is rounded."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,), y = inputs, self.infer(inputs)
        return (
            rules.type_any_of(_codes(x) if x.quantization else ("float32", "float16"), input=x)
            + rules.type_any_of(_codes(y) if x.quantization else rules.QUANTIZED, output=y)
            + rules.option_in(Ties, ties=self.ties)
            + (rules.not_per_axis(input=x, output=y) if x.quantization else [])
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,), y = arrays, inputs, self.infer(inputs)
        if not x.quantization:
            return quantize(values, y, self.ties)
        return to_quantized(
            Multiplier.of(x.qparams.scale / y.qparams.scale).apply(centred(values, x)), y
        )


@dataclass(frozen=True)
class Dequantize(Conversion):
    """Turns quantized values into the floats that they stand for."""

    dtype: DTypeLike = "float32"

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.holds(
            x.quantization and x.dtype.itemsize <= 4, f"input is {x.type_name}, not quantized"
        ) + rules.type_any_of(("float32", "float16"), output=self.infer(inputs))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return dequantize(arrays[0], inputs[0])
