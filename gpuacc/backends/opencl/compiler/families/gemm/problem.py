"""What a tiled GEMM's schedule is chosen for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph.sizes import typical

_FEWEST_SHARED_WEIGHTS = 2**16
FEW_ROWS, _USUAL_ROWS = 8, 256

Operands: TypeAlias = Literal["plain", "floats", "halves", "bytes"]
"""What schedules may assume. Unless "plain", the weights are constant, or are a CPU's bytes.

floats: the sums are float32.
halves: as floats, and the input, the weights and the kernel's output are stored as float16.
bytes:  the input and the weights are 8-bit values, each with one zero point.
"""


@dataclass(frozen=True)
class Gemm:
    """`groups` GEMMs of [M, K] and [K, N]. A convolution has a tap for each filter position."""

    m: int
    n: int
    k_per_tap: int
    taps: int
    groups: int
    sum_bytes: int
    operands: Operands = "plain"
    view: int = 0
    """The dimensions of an image through which the input can be read, or 0 if there is none."""

    @property
    def k(self) -> int:
        """The terms of each sum."""
        return self.taps * self.k_per_tap

    def packed_as(self, target: Target) -> Gemm | None:
        """Returns the problem whose panels all variants use, if they are to share their weights."""
        is_shared = target.shares_weights and self.is_large
        return replace(self, m=_USUAL_ROWS, view=0) if is_shared else None

    def waits_for_weights(self, target: Target) -> bool:
        """Whether reading the weights takes longer than using them, in any variant."""
        return self.is_large and (target.shares_weights or typical(self.m) <= FEW_ROWS)

    def reuses_weights(self, target: Target) -> bool:
        """Whether using the weights takes longer than reading them, in every variant."""
        return typical(self.m) > FEW_ROWS and not self.waits_for_weights(target)

    @property
    def is_large(self) -> bool:
        return typical(self.groups * self.n * self.k) >= _FEWEST_SHARED_WEIGHTS

    def problem(self, kind: str = "gemm") -> dict[str, Any]:
        """A result for the problem holds with or without a view, if it names a valid schedule."""
        return {"kind": kind, **{name: v for name, v in vars(self).items() if name != "view"}}
