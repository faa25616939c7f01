"""The seeded source of options, shapes and tensors."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike

from gpuacc.graph import Layer, Quantization, Shape, Tensor, rules
from gpuacc.quant.affine import UNBOUNDED, Clamp

T = TypeVar("T")
Example: TypeAlias = tuple[Layer, list[Tensor]]
"""A layer and inputs that hold their data. The combination may be invalid."""

TYPES = (*rules.FLOATS, *rules.QUANTIZED, *rules.INTEGERS, "bool")
_DTYPES: dict[str, DTypeLike] = {
    "QAsymmU8": "uint8",
    "QAsymmS8": "int8",
    "QSymmS8": "int8",
    "QSymmS16": "int16",
    "QAsymmU16": "uint16",
    "bfloat16": bfloat16,
}
_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33, 70)
_MOST_ELEMENTS = 3000


class Draw:
    """Makes tensors of one of `TYPES`. If `edgy`, a dimension is now and then 0."""

    def __init__(self, seed: object, type_name: str, edgy: bool = False) -> None:
        self.type_name, self.dtype = type_name, np.dtype(_DTYPES.get(type_name, type_name))
        self.is_quantized, self._edgy = type_name in rules.QUANTIZED, edgy
        self.random = random.Random(str(seed))
        self._arrays = np.random.default_rng(self.random.getrandbits(64))
        self.qparams = self.quantization()

    def pick(self, options: Iterable[T]) -> T:
        return self.random.choice(list(options))

    def flag(self) -> bool:
        return self.random.random() < 0.5

    def flags(self, *names: str) -> dict[str, Any]:
        return {name: self.flag() for name in names}

    def whole(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def wholes(self, count: int, low: int, high: int) -> Any:
        return tuple(self.whole(low, high) for _ in range(count))

    def margins(self, count: int, most: int = 2) -> Any:
        return tuple(self.wholes(2, 0, most) for _ in range(count))

    def size(self) -> int:
        return 0 if self._edgy and self.random.random() < 0.03 else self.pick(_SIZES)

    def shape(self, least: int = 0, most: int = 6) -> Shape:
        shape = [self.size() for _ in range(self.whole(least, most))]
        while math.prod(n or 1 for n in shape) > _MOST_ELEMENTS:
            axis = self.random.randrange(len(shape))
            shape[axis] = -(-shape[axis] // 3)
        return tuple(shape)

    def part_of(self, shape: Shape) -> Shape:
        """Returns a random shape that broadcasts to `shape`."""
        kept = shape[self.whole(0, len(shape)) :]
        return shape if self.flag() else tuple(self.pick((n, n, 1)) for n in kept)

    def axis(self, rank: int) -> int:
        return self.whole(-rank, rank - 1)

    def axes(self, rank: int) -> Shape:
        return tuple(self.axis(rank) for _ in range(self.whole(0, rank)))

    def clamp(self) -> Clamp:
        return self.pick((UNBOUNDED, UNBOUNDED, (0, math.inf), (0, 6), (-1, 1)))

    def quantization(self, spread: float = 1) -> Quantization | None:
        """Returns a quantization that spans 2 to 16 times `spread`, if the type is quantized."""
        if not self.is_quantized:
            return None
        limits = np.iinfo(self.dtype.name)
        scale = spread * 2 ** self.random.uniform(1, 4) / 2**limits.bits
        middle = (limits.min + limits.max + 1) // 2
        zero = self.pick((limits.min, middle + self.whole(-30, 30), middle + self.whole(-30, 30)))
        return Quantization(scale, 0 if "Symm" in self.type_name else zero)

    def tensor(self, shape: Shape, dtype: DTypeLike, qparams: Quantization | None = None) -> Tensor:
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype.name)
            most = limits.max if qparams or self.flag() else 9
            values = self._arrays.integers(max(limits.min, -most - 1), most, shape, dtype, True)
            return Tensor.of(values, qparams)
        reals = np.asarray(self._arrays.standard_normal(shape))
        return Tensor.of(reals > 0 if dtype.kind == "b" else reals.astype(dtype))

    def x(self, shape: Shape, qparams: Quantization | None = None) -> Tensor:
        """Returns a random tensor of the drawn type.

        QSymmS8 is per axis, if an axis is longer than 1.
        """
        long_axes = [axis for axis, n in enumerate(shape) if n > 1]
        if self.type_name == "QSymmS8" and long_axes:
            axis = self.pick(long_axes)
            qparams = self.per_axis(shape[axis], axis)
        return self.tensor(shape, self.dtype, qparams or self.qparams)

    def other(self, shape: Shape) -> Tensor:
        """Returns a random tensor like `x`, which half the time has a quantization of its own."""
        return self.x(shape, self.pick((None, self.quantization())))

    def per_axis(self, count: int, axis: int, scale: float = 0.01) -> Quantization:
        return Quantization(scale * self._arrays.uniform(0.5, 1, max(count, 1)), 0, axis)

    def reals(self, shape: Shape, low: float, high: float, dtype: str = "") -> Tensor:
        """Returns uniform values in `dtype`, or else the drawn float type, or else float32."""
        own = self.dtype if self.type_name in rules.FLOATS else np.float32
        return Tensor.of(np.asarray(self._arrays.uniform(low, high, shape)).astype(dtype or own))

    def indices(self, shape: Shape, length: int) -> Tensor:
        """Returns indices into an axis of this length. Some count from its end."""
        return self.reals(shape, -length - 0.9, length - 0.1, self.pick(("int32", "int64")))


Generator: TypeAlias = Callable[[Draw], Example]
