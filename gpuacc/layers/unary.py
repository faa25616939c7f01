"""Mathematical functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, Trait, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant import libm, tables

FLOAT_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": np.log,
    "log1p": np.log1p,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
}
INTEGER_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "neg": np.negative,
    "not": np.invert,
    "sign": np.sign,
}


@dataclass(frozen=True)
class ElementwiseUnary(Elementwise):
    """Applies one of `FLOAT_FUNCTIONS` or `INTEGER_FUNCTIONS`.

    "round" takes ties to even. "not" is logical on bool, and bitwise on integers.
    """

    function: str
    _: KW_ONLY
    output: Quantization | None = None
    """The output's quantization for a quantized input. The default is the input's."""

    @property
    def traits(self) -> Trait:
        return Trait.WIDENS if self.function == "exp" else Trait.NONE

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        types = (
            (*rules.FLOATS, *rules.QUANTIZED) * (self.function in FLOAT_FUNCTIONS)
            + rules.INTEGERS * (self.function in INTEGER_FUNCTIONS)
            + ("bool",) * (self.function == "not")
        )
        known = rules.option_in(FLOAT_FUNCTIONS | INTEGER_FUNCTIONS, function=self.function)
        return (
            (known or rules.type_any_of(types, input=x))
            + rules.not_per_axis(input=x)
            + rules.output_quantization_fits(x, self.output)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        return TensorInfo(x.shape, x.dtype, self.output or x.quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,) = arrays, inputs
        if x.quantization:
            return tables.mapped(self.function, self._for_table, values, x, self.infer(inputs))
        return (
            INTEGER_FUNCTIONS[self.function](values)
            if x.dtype.kind in "iub"
            else self._real(values)
        )

    def _real(self, values: Array) -> Array:
        return FLOAT_FUNCTIONS[self.function](values.astype(np.float64))

    def _for_table(self, values: Array) -> Array:
        is_from_c = self.function in ("exp", "log")
        return libm.apply(self.function, values) if is_from_c else self._real(values)
