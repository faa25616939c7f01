"""Arm NN's FakeQuantization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, TensorInfo, rules
from gpuacc.quant.affine import quantize


@dataclass(frozen=True)
class FakeQuantization(Layer):
    """Quantizes `low` to `high` onto 0 to 255, and gives the result as a float."""

    low: float = -6.0
    high: float = 6.0

    @property
    def steps(self) -> TensorInfo:
        """The type of values that are divided by the scale and rounded, but not yet offset."""
        return TensorInfo((), np.int16, Quantization((np.float32(self.high) - self.low) / 255))

    @property
    def offset(self) -> int:
        return int(np.float32(-self.low) * 255 / (np.float32(self.high) - self.low))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        is_range = -math.inf < np.float32(self.low) < np.float32(self.high) < math.inf
        return rules.type_any_of(("float32", "float16"), input=inputs[0]) + rules.holds(
            is_range and abs(self.offset) < 2**15 - 255,
            f"{self.low} to {self.high} is empty, or too narrow for its distance from 0",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        quants = quantize(arrays[0], self.steps).astype(np.int32) + self.offset
        return np.asarray(np.clip(quants, 0, 255))
