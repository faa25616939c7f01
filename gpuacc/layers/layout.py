"""Layers that move elements and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.quant import tables
from gpuacc.quant.affine import quantize

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives the same elements another shape. One dimension may be -1, and is then inferred."""

    only_moves = True

    shape: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        if any(n < -1 for n in self.shape) or self.shape.count(-1) > 1:
            return [f"shape {list(self.shape)} may have one -1 and no other negative dimension"]
        output = TensorInfo(self._resolved(x))
        return rules.not_per_axis(input=x) + rules.sizes_equal(input=x, output=output)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(self._resolved(inputs[0]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0].reshape(self._resolved(inputs[0]))

    def gives_view(self, is_contiguous: bool) -> bool:
        return is_contiguous

    def _resolved(self, x: TensorInfo) -> Shape:
        known = math.prod(n for n in self.shape if n != -1)
        return tuple(x.size // (known or 1) if n == -1 else n for n in self.shape)


@dataclass(frozen=True)
class Transpose(Layer):
    """Output axis `i` is input axis `order[i]`, as in NumPy."""

    only_moves = True

    order: Shape

    @staticmethod
    def swapping(first: int, second: int, rank: int) -> Transpose:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return Transpose(tuple(order))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        rank = inputs[0].rank
        return rules.holds(
            sorted(self.order) == list(range(rank)),
            f"order {list(self.order)} is not a permutation of {rank} axes",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        quantization = x.quantization
        if quantization and quantization.axis is not None:
            quantization = quantization.along(self.order.index(quantization.axis))
        return TensorInfo((x.shape[axis] for axis in self.order), x.dtype, quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0].transpose(self.order)

    def gives_view(self, is_contiguous: bool) -> bool:
        return True


@dataclass(frozen=True)
class Pad(Layer):
    """Adds (before, after) cells along each axis. The modes are those of `numpy.pad`."""

    only_moves = True

    widths: tuple[tuple[int, int], ...]
    _: KW_ONLY
    mode: PadMode = "constant"
    value: float = 0
    """The real value of new cells; it is quantized as the input is."""

    def fill(self, x: TensorInfo) -> Array:
        """Returns the stored value of new cells."""
        value = np.array(self.value)
        return quantize(value, x) if x.quantization else value.astype(x.dtype)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.option_in(PadMode, mode=self.mode)
            + rules.not_per_axis(input=x)
            + rules.holds(
                len(self.widths) == x.rank
                and all(len(w) == 2 and w[0] >= 0 and w[1] >= 0 for w in self.widths),
                f"widths {self.widths} are not {x.rank} pairs of numbers from 0",
            )
            + rules.holds(
                self.mode == "constant"
                or all(n or w == (0, 0) for n, w in zip(x.shape, self.widths, strict=False)),
                f"cannot {self.mode}-pad nothing",
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        return x.with_shape(n + sum(width) for n, width in zip(x.shape, self.widths, strict=True))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        if not self.widths:
            return arrays[0]
        if self.mode == "constant":
            return np.pad(arrays[0], self.widths, constant_values=self.fill(inputs[0]))
        return np.pad(arrays[0], self.widths, self.mode)

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, widths=tuple(self.widths[axis] for axis in order))


@dataclass(frozen=True)
class Concat(Layer):
    """Joins its inputs along `axis`."""

    arity = (1, None)
    only_moves = True

    axis: int
    _: KW_ONLY
    output: Quantization | None = None
    """The output's quantization, to which 8-bit inputs are rescaled. The default is the first's."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        first, named = inputs[0], {f"input {i}": info for i, info in enumerate(inputs)}
        reasons = rules.types_equal(**named) + rules.not_per_axis(**named)
        reasons += rules.output_quantization_fits(first, self.output)
        if ranks := rules.ranks_equal(**named) + rules.axes_in_range(first.rank, [self.axis]):
            return reasons + ranks
        axis = self.axis % first.rank
        for name, info in named.items():
            wanted = (*first.shape[:axis], info.shape[axis], *first.shape[axis + 1 :])
            reasons += rules.shape_is(wanted, **{name: info})
        if first.dtype.itemsize > 1 and not reasons:
            return rules.quantizations_equal(**named, output=self.infer(inputs))
        return reasons

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        shape = list(inputs[0].shape)
        shape[self.axis] = sum(info.shape[self.axis] for info in inputs)
        return TensorInfo(shape, inputs[0].dtype, self.output or inputs[0].quantization)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        y = self.infer(inputs)
        parts = [
            part if x.quantization == y.quantization else tables.concatenated(part, x, y)
            for part, x in zip(arrays, inputs, strict=True)
        ]
        return np.concatenate(parts, self.axis)

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axis=order.index(self.axis % len(order)))
