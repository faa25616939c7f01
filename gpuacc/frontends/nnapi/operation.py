"""An NNAPI operation while it is translated."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operands import Operand
from gpuacc.frontends.source import Operation
from gpuacc.graph import Network, Tensor, TensorInfo
from gpuacc.layers import Cast, Dequantize, Quantize
from gpuacc.layers.spatial import Layout
from gpuacc.quant.affine import UNBOUNDED, Clamp

Choice = TypeVar("Choice")

_CLAMPS: dict[int, Clamp] = {0: UNBOUNDED, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}


class NnapiOperation(Operation):
    """An operation with valid operand types. Options are operands, and omitted ones are `None`."""

    def __init__(
        self,
        network: Network,
        name: str,
        inputs: list[Tensor | None],
        declared: list[Operand],
        outputs: list[TensorInfo],
    ) -> None:
        super().__init__(network, name, inputs)
        self.declared = declared
        """The inputs, as the model declares them."""
        self.outputs = outputs
        """The outputs as declared. Their types are binding, but their shapes may be unknown."""

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    def integer(self, position: int, default: int = 0) -> int:
        """Returns an input's integer value, or `default` for a trailing input that is absent."""
        return int(self.value(position)) if position < len(self.operands) else default

    def real(self, position: int) -> float:
        return float(self.value(position))

    def flag(self, position: int) -> bool:
        return bool(self.integer(position))

    def choice(self, position: int, what: str, choices: dict[int, Choice]) -> Choice:
        """Looks up an input's enumeration code in `choices`. `what` names it in errors."""
        if (code := self.integer(position)) not in choices:
            raise ModelError(f"input {position} is {code}, which is no {what}")
        return choices[code]

    def clamp(self, position: int) -> Clamp:
        return self.choice(position, "fused activation", _CLAMPS)

    def layout(self, position: int) -> Layout:
        return "NCHW" if self.flag(position) else "NHWC"

    def floats(self, position: int) -> Tensor:
        """Returns an input dequantized or cast to float32."""
        x = self[position]
        if x.info.quantization:
            return self.add(Dequantize(), x)
        return x if x.info.dtype == np.float32 else self.add(Cast(np.float32), x)

    def stored(self, x: Tensor, output: int = 0) -> Tensor:
        """Converts `x` to the type and quantization of an output."""
        y = self.outputs[output]
        if (x.info.dtype, x.info.quantization) == (y.dtype, y.quantization):
            return x
        return self.add(Quantize(y.dtype, y.quantization) if y.quantization else Cast(y.dtype), x)


def require(reasons: Sequence[str]) -> None:
    """Raises if the support rules gave any reason."""
    if reasons:
        raise ModelError("; ".join(reasons))


Converter: TypeAlias = Callable[[NnapiOperation], Tensor | Sequence[Tensor]]
"""Adds an operation's layers, and returns each output in its declared type and quantization."""
