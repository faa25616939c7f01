"""Layers that take tensors of indices.

A negative index counts from the end. Front ends add a check that stops a run with an index out of
range. Given such an index, a gather itself reads the nearest element, and a scatter writes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules

INDEX_TYPES = ("int32", "int64")
SCATTERINGS = {
    "replace": None,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _inside(indices: Array, length: Array | int) -> Array:
    return np.asarray(np.clip(np.where(indices < 0, indices + length, indices), 0, length - 1))


@dataclass(frozen=True)
class Gathering(Layer):
    """The base of the gathers. Inputs: data, and indices."""

    arity = (2, 2)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        data, indices = inputs
        return (
            rules.not_per_axis(data=data)
            + rules.type_any_of(INDEX_TYPES, indices=indices)
            + rules.rank_at_least(1, data=data)
        )

    def check_source(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.holds(inputs[0].size or not self.outputs(inputs)[0].size, "the data is empty")


@dataclass(frozen=True)
class Gather(Gathering):
    """Gathers slices along `axis`. Data and indices share their first `batch_dims` axes."""

    axis: int = 0
    batch_dims: int = 0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (data, indices), shared = inputs, self.batch_dims
        return (
            super().check(inputs) + rules.axes_in_range(data.rank, [self.axis])
            or rules.holds(
                0 <= shared <= self.axis % data.rank
                and data.shape[:shared] == indices.shape[:shared],
                f"{data} and {indices} do not share {shared} axes before axis {self.axis}",
            )
            or self.check_source(inputs)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (data, indices), axis = inputs, self.axis % inputs[0].rank
        picked = indices.shape[self.batch_dims :]
        return data.with_shape((*data.shape[:axis], *picked, *data.shape[axis + 1 :]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        data, axis = arrays[0], self.axis % arrays[0].ndim
        indices = _inside(arrays[1].astype(np.int64), data.shape[axis])
        batches = np.ndindex(data.shape[: self.batch_dims])
        picked = [data[at].take(indices[at], axis - self.batch_dims) for at in batches]
        return np.reshape(picked, self.infer(inputs).shape)


@dataclass(frozen=True)
class GatherElements(Gathering):
    """Gathers one element for each index, which replaces its own coordinate along `axis`."""

    axis: int = 0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        data, indices = inputs
        sizes = enumerate(zip(indices.shape, data.shape, strict=False))
        return (
            super().check(inputs)
            + rules.ranks_equal(data=data, indices=indices)
            + rules.axes_in_range(data.rank, [self.axis])
            or rules.holds(
                all(want <= have or a == self.axis % data.rank for a, (want, have) in sizes),
                f"indices {indices} reach beyond data {data}",
            )
            or self.check_source(inputs)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(inputs[1].shape)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        data, indices = arrays
        coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
        coordinates[self.axis] = _inside(indices.astype(np.int64), data.shape[self.axis])
        return np.asarray(data[tuple(coordinates)])


@dataclass(frozen=True)
class GatherNd(Gathering):
    """Gathers at the coordinates in the indices' last axis, after `batch_dims` shared axes."""

    batch_dims: int = 0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (data, indices), shared = inputs, self.batch_dims
        return (
            super().check(inputs) + rules.rank_at_least(max(shared, 0) + 1, indices=indices)
            or rules.holds(
                0 <= shared <= data.rank - indices.shape[-1]
                and indices.shape[-1]
                and data.shape[:shared] == indices.shape[:shared],
                f"indices {indices} do not address data {data} after {shared} shared axes",
            )
            or self.check_source(inputs)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        data, indices = inputs
        return data.with_shape(
            indices.shape[:-1] + data.shape[self.batch_dims + indices.shape[-1] :]
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (data, indices), shared = arrays, self.batch_dims
        lengths = np.array(data.shape[shared : shared + indices.shape[-1]])
        batches = np.indices(indices.shape[:-1], sparse=True)[:shared]
        return np.asarray(data[(*batches, *np.moveaxis(_inside(indices, lengths), -1, 0))])


@dataclass(frozen=True)
class ScatterNd(Layer):
    """Applies updates to data, in order. Inputs: data, indices as for `GatherNd`, and updates."""

    arity = (3, 3)

    operation: str = "replace"
    """One of `SCATTERINGS`."""
    batch_dims: int = 0

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        data, indices, updates = inputs
        reasons = (
            rules.option_in(SCATTERINGS, operation=self.operation)
            + rules.types_equal(data=data, updates=updates)
            + rules.quantizations_equal(data=data, updates=updates)
        )
        if self.operation != "replace":
            reasons += rules.type_any_of((*rules.FLOATS, *rules.INTEGERS), data=data)
        gather = GatherNd(self.batch_dims)
        return reasons + (
            gather.check([data, indices])
            or rules.shape_is(gather.infer([data, indices]).shape, updates=updates)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        data, indices, updates = arrays
        batches = np.indices(indices.shape[:-1])[: self.batch_dims]
        indices = np.concatenate([np.moveaxis(batches, 0, -1), indices], -1)
        depth = indices.shape[-1]
        lengths, indices = np.array(data.shape[:depth]), indices.reshape(-1, depth)
        lands = ((indices >= -lengths) & (indices < lengths)).all(1)
        places = tuple(indices[lands].T)
        result, updates = data.copy(), updates.reshape(len(indices), *data.shape[depth:])[lands]
        if combine := SCATTERINGS[self.operation]:
            combine.at(result, places, updates)
        else:
            result[places] = updates
        return result
