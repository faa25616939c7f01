"""Reading the bits of one type as another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.graph import Array, TensorInfo, rules
from gpuacc.layers.conversion import Conversion

_WORDS = ("float32", "int32", "uint32", "float64", "int64", "uint64")


@dataclass(frozen=True)
class Bitcast(Conversion):
    """Reinterprets bits between types of 32 bits, or of 64. Between integers, `Cast` does too."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,), y = inputs, self.infer(inputs)
        return rules.type_any_of(_WORDS, input=x, output=y) + rules.holds(
            x.dtype.itemsize == y.dtype.itemsize, f"{x.dtype} and {y.dtype} differ in size"
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0].view(self.dtype)
