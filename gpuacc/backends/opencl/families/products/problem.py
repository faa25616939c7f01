"""What a tiled product's schedule is chosen for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Operands: TypeAlias = Literal["plain", "floats", "halves", "bytes"]
"""What schedules may count on. With any but "plain", the weights are constant.

floats: the sums are float32.
halves: they are, and the input, the weights and the kernel's output are stored as float16.
bytes:  the input and the weights are 8-bit codes, each with one zero point.
"""


@dataclass(frozen=True)
class Product:
    """`groups` products of [rows, taps * depth] and [taps * depth, columns]."""

    rows: int
    columns: int
    depth: int
    taps: int
    groups: int
    sum_bytes: int
    operands: Operands = "plain"

    @property
    def length(self) -> int:
        """The terms of each sum."""
        return self.taps * self.depth
