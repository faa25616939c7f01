"""Layers that rank or accumulate along one axis. NaN ranks above every number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, Trait, rules
from gpuacc.layers.indexing import INDEX_TYPES

_ORDERED = (*rules.FLOATS, *rules.INTEGERS, *rules.QUANTIZED, "bool")


def _check_ranking(x: TensorInfo, axis: int, index_type: str, count: int) -> list[str]:
    return (
        rules.type_any_of(_ORDERED, input=x)
        + rules.not_per_axis(input=x)
        + rules.option_in(INDEX_TYPES, index_type=index_type)
        + (
            rules.axes_in_range(x.rank, [axis])
            or rules.holds(0 <= count <= x.shape[axis], f"cannot pick {count} of {x.shape[axis]}")
        )
    )


@dataclass(frozen=True)
class ArgMinMax(Layer):
    """Finds the index of the "min" or "max" along `axis`. As in NumPy, both pick a NaN."""

    operation: str
    axis: int = -1
    _: KW_ONLY
    index_type: str = "int32"
    keep_dims: bool = False
    last: bool = False
    """Whether the highest index wins a tie, instead of the lowest."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        known = rules.option_in(("min", "max"), operation=self.operation)
        return known + _check_ranking(inputs[0], self.axis, self.index_type, 1)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        shape, axis = inputs[0].shape, self.axis % inputs[0].rank
        return TensorInfo(shape[:axis] + (1,) * self.keep_dims + shape[axis + 1 :], self.index_type)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        values = np.flip(arrays[0], self.axis) if self.last else arrays[0]
        pick = np.argmax if self.operation == "max" else np.argmin
        found = np.asarray(pick(values, self.axis, keepdims=bool(self.keep_dims)))
        return values.shape[self.axis] - 1 - found if self.last else found


@dataclass(frozen=True)
class TopK(Layer):
    """Gives the best `k` values along `axis`, sorted, and their indices. Ties keep their order."""

    k: int
    axis: int = -1
    _: KW_ONLY
    largest: bool = True
    index_type: str = "int32"

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return _check_ranking(inputs[0], self.axis, self.index_type, self.k)

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        shape = list(inputs[0].shape)
        shape[self.axis] = self.k
        return inputs[0].with_shape(shape), TensorInfo(shape, self.index_type)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        values = np.moveaxis(arrays[0], self.axis, -1)
        if self.largest:
            order = values.shape[-1] - 1 - np.argsort(values[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(values, kind="stable")
        indices = np.moveaxis(order[..., : self.k], -1, self.axis)
        return np.take_along_axis(arrays[0], indices, self.axis), indices


@dataclass(frozen=True)
class CumSum(Layer):
    """Running sums along `axis`, or running products with `operation="mul"`."""

    axis: int = -1
    _: KW_ONLY
    exclusive: bool = False
    reverse: bool = False
    operation: str = "add"

    @property
    def traits(self) -> Trait:
        return Trait.ACCUMULATES

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.type_any_of((*rules.FLOATS, *rules.INTEGERS), input=x)
            + rules.axes_in_range(x.rank, [self.axis])
            + rules.option_in(("add", "mul"), operation=self.operation)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        step, combine = (
            -1 if self.reverse else 1,
            np.add if self.operation == "add" else np.multiply,
        )
        values = np.moveaxis(arrays[0], self.axis, 0)[::step]
        if self.exclusive:
            values = np.concatenate([np.full_like(values[:1], combine.identity), values[:-1]])
        wide = values.dtype if values.dtype.kind in "iu" else np.dtype(np.float64)
        return np.moveaxis(
            combine.accumulate(values.astype(wide), dtype=wide)[::step], 0, self.axis
        )
