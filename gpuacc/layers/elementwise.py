"""The base of layers that compute each element from the same element of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from gpuacc.graph import Layer, Shape, TensorInfo


@dataclass(frozen=True)
class Elementwise(Layer):
    """Inputs broadcast against each other as they do in NumPy."""

    def output_shape(self, inputs: Sequence[TensorInfo]) -> Shape:
        columns = zip_longest(*(reversed(info.shape) for info in inputs), fillvalue=1)
        return tuple(next((n for n in sizes if n != 1), 1) for sizes in columns)[::-1]

    def transposed(self, order: Shape) -> Layer | None:
        return self
