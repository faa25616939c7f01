"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Quantization, TensorInfo, Trait, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.quant import libm, tables
from gpuacc.quant.affine import Clamp

FUNCTIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clamp": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "elu": lambda x, a, b: np.where(x < 0, a * libm.apply("expm1", x), x),
    "gelu": lambda x, a, b: x / 2 * libm.apply("erfc", x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x, a, b: (
        x / 2 * (1 + libm.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(x / 6 + 0.5, 0, 1),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "linear": lambda x, a, b: a * x + b,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "scaled_tanh": lambda x, a, b: a * libm.apply("tanh", b * x),
    "sigmoid": lambda x, a, b: 1 / (1 + libm.apply("exp", -x)),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "tanh": lambda x, a, b: libm.apply("tanh", x),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
}


@dataclass(frozen=True)
class Activation(Elementwise):
    """Applies one of `FUNCTIONS`, in which `a` is `alpha` and `b` is `beta`.

    ReLU6 is `Activation("clamp", 0, 6)`.
    """

    function: str
    alpha: float = 1.0
    beta: float = 0.0
    _: KW_ONLY
    output: Quantization | None = None
    """The output's quantization for a quantized input. The default is the input's."""

    @property
    def traits(self) -> Trait:
        return Trait.WIDENS if self.function == "square" else Trait.NONE

    @property
    def bounds(self) -> Clamp | None:
        """The (low, high) range if the function only clamps, and otherwise `None`."""
        return {"relu": (0.0, math.inf), "clamp": (self.alpha, self.beta)}.get(self.function)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.option_in(FUNCTIONS, function=self.function)
            + rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED), input=x)
            + rules.not_per_axis(input=x)
            + rules.output_quantization_fits(x, self.output)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        return TensorInfo(x.shape, x.dtype, self.output or x.quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,), y = arrays, inputs, self.infer(inputs)
        if not x.quantization:
            return self._real(values.astype(np.float64))
        if self.bounds:
            return tables.clamped(values, x, y, self.bounds)
        if self.function == "leaky_relu":
            return tables.leaky_relu(values, x, y, self.alpha)
        return tables.mapped(self.function, self._real, values, x, y)

    def _real(self, values: Array) -> Array:
        return FUNCTIONS[self.function](values, self.alpha, self.beta)
