"""The base of layers that compute each element from the same element of their inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from gpuacc.graph import Layer, Shape, TensorInfo
from gpuacc.graph.sizes import same


@dataclass(frozen=True)
class Elementwise(Layer):
    """A layer whose inputs broadcast against each other as they do in NumPy."""

    def output_shape(self, inputs: Sequence[TensorInfo]) -> Shape:
        return broadcast_shape(info.shape for info in inputs)

    def transposed(self, order: Shape) -> Layer | None:
        return self


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(map(_broadcast_size, columns))[::-1]


def _broadcast_size(sizes: Shape) -> int:
    first, *others = [size for size in sizes if not same(size, 1)] or [1]
    return next((n for n in others if n != first and first == 1), first)
