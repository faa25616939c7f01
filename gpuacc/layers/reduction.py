"""Reductions over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, Trait, rules
from gpuacc.quant.affine import centred, to_quantized
from gpuacc.quant.fixed_point import Multiplier

Reduction: TypeAlias = Literal["mean", "sum", "prod", "max", "min", "any", "all"]


@dataclass(frozen=True)
class Reduce(Layer):
    """Reduces over `axes`, which may be negative or repeated."""

    operation: Reduction
    axes: tuple[int, ...]
    _: KW_ONLY
    keep_dims: bool = False
    output: Quantization | None = None
    """The output's quantization for a quantized mean or sum. The default is the input's."""

    @property
    def traits(self) -> Trait:
        return Trait.ACCUMULATES if self.combiner in ("add", "mul") else Trait.NONE

    @property
    def combiner(self) -> str:
        """The `ElementwiseBinary` operation that joins two partial results."""
        names = {"mean": "add", "sum": "add", "prod": "mul", "any": "max", "all": "min"}
        return names.get(self.operation, self.operation)

    def reduced_axes(self, rank: int) -> Shape:
        return tuple(sorted({axis % rank for axis in self.axes}))

    def count(self, x: TensorInfo) -> int:
        return math.prod(x.shape[axis] for axis in self.reduced_axes(x.rank))

    def multiplier(self, x: TensorInfo) -> Multiplier:
        """Returns the multiplier that requantizes a sum of values minus their zero point."""
        ratio = Multiplier.of(x.qparams.scale / (self.output or x.qparams).scale)
        return ratio.divided_by(self.count(x)) if self.operation == "mean" else ratio

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        numbers = (*rules.FLOATS, *rules.INTEGERS)
        types = {
            "mean": (*rules.FLOATS, *rules.QUANTIZED),
            "sum": (*numbers, *rules.QUANTIZED),
            "prod": numbers,
            "any": ("bool",),
            "all": ("bool",),
        }.get(self.operation, (*numbers, *rules.QUANTIZED, "bool"))
        return (
            rules.option_in(Reduction, operation=self.operation)
            + rules.type_any_of(types, input=x)
            + rules.not_per_axis(input=x)
            + rules.axes_in_range(x.rank, self.axes)
            + rules.output_quantization_fits(x, self.output)
            + rules.holds(
                self.operation in ("mean", "sum") or self.output in (None, x.quantization),
                f"{self.operation} cannot change the quantization",
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        axes = self.reduced_axes(x.rank)
        shape = [
            1 if axis in axes else size
            for axis, size in enumerate(x.shape)
            if self.keep_dims or axis not in axes
        ]
        return TensorInfo(shape, x.dtype, self.output or x.quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,), y = arrays, inputs, self.infer(inputs)
        axes = self.reduced_axes(x.rank)
        if self.combiner in ("max", "min"):
            extreme = np.max if self.combiner == "max" else np.min
            result = extreme(values, axes, initial=identity(self.combiner, x.dtype))
        elif x.quantization:
            result = to_quantized(self.multiplier(x).apply(centred(values, x).sum(axes)), y)
        else:
            total = values.prod if self.combiner == "mul" else values.sum
            result = total(axes, np.float64 if x.dtype.kind == "f" else x.dtype)
            if self.operation == "mean":
                result = result / np.float64(self.count(x))
        return np.reshape(result, y.shape)

    def transposed(self, order: Shape) -> Layer | None:
        if not self.keep_dims:
            return None
        return replace(self, axes=tuple(order.index(a) for a in self.reduced_axes(len(order))))


def identity(operation: str, dtype: np.dtype[np.generic]) -> float:
    """Returns the result of reducing no elements."""
    if operation not in ("max", "min"):
        return int(operation == "mul")
    if dtype.kind == "b":
        return int(operation == "min")
    if dtype.kind == "f":
        return -math.inf if operation == "max" else math.inf
    limits = np.iinfo(dtype.name)
    return int(limits.min if operation == "max" else limits.max)
