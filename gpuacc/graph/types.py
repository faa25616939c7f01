"""The shape, type and quantization of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuacc.errors import ModelError
from gpuacc.graph.sizes import is_zero

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

_QUANTIZED_NAMES = {"u1": "QAsymmU8", "i1": "QAsymmS8", "i2": "QSymmS16", "u2": "QAsymmU16"}


@dataclass(frozen=True, init=False)
class Quantization:
    """The meaning of integer values: real = scale * (value - zero_point).

    With `axis`, there is one scale and one zero point for each index along that axis.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(
        self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        # Every format stores scales as float32, and exact requantization depends on that rounding.
        scales, zeros = np.asarray(scale, np.float32).ravel(), np.asarray(zero_point).ravel()
        if not scales.size or not np.all(np.isfinite(scales) & (scales > 0)):
            raise ModelError(f"quantization scales must be positive and finite, not {scales}")
        if zeros.size not in (1, scales.size):
            raise ModelError(f"{scales.size} quantization scales have {zeros.size} zero points")
        if scales.size > 1 and axis is None:
            raise ModelError(f"{scales.size} quantization scales need an axis")
        zeros = np.broadcast_to(zeros.astype(np.int64), scales.shape)
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_points", tuple(zeros.tolist()))
        object.__setattr__(self, "axis", axis if scales.size > 1 else None)

    @property
    def scale(self) -> float:
        """The scale of a per-tensor quantization."""
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        """The zero point of a per-tensor quantization."""
        (zero_point,) = self.zero_points
        return zero_point

    def along(self, axis: int) -> Quantization:
        """Returns the same scales and zero points along another axis."""
        return Quantization(self.scales, self.zero_points, axis)

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor of this rank."""
        shape = () if self.axis is None else (-1,) + (1,) * (rank - self.axis - 1)
        return (
            np.array(self.scales, np.float32).reshape(shape),
            np.array(self.zero_points, np.int32).reshape(shape),
        )

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.9g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A shape, a NumPy type and, for quantized tensors, what the quantized values mean.

    A dimension is `None` only where a model declares a dynamic input or output.
    Inside a `Network` every dimension is a number or a symbolic size.
    """

    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
    ) -> None:
        dims = tuple(int(n) if isinstance(n, np.integer) else n for n in shape)
        object.__setattr__(self, "shape", cast(Shape, dims))
        object.__setattr__(self, "dtype", np.dtype(dtype).newbyteorder("="))
        object.__setattr__(self, "quantization", quantization)
        if any(n is not None and n < 0 for n in dims):
            raise ModelError(f"shape {list(dims)} has a negative dimension")
        if quantization:
            self._check_fit(quantization)

    def _check_fit(self, quantization: Quantization) -> None:
        if self.dtype.kind not in "iu":
            raise ModelError(f"a {self.dtype} tensor cannot be quantized")
        limits = np.iinfo(self.dtype)
        for zero in (min(quantization.zero_points), max(quantization.zero_points)):
            if not limits.min <= zero <= limits.max:
                raise ModelError(f"zero point {zero} is outside the range of {self.dtype}")
        axis, count = quantization.axis, len(quantization.scales)
        if axis is not None and not (0 <= axis < self.rank and self.shape[axis] == count):
            raise ModelError(f"{quantization} do not fit shape {list(self.shape)}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether the tensor has no elements in every run. A symbolic size may be 0 in some."""
        return is_zero(self.size)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dynamic(self) -> bool:
        return any(n is None for n in self.shape)

    @property
    def is_bfloat16(self) -> bool:
        return self.dtype.kind == "V" and self.dtype.name == "bfloat16"

    @property
    def is_float(self) -> bool:
        """Whether the type is a float. That includes bfloat16, which NumPy does not count."""
        return self.dtype.kind == "f" or self.is_bfloat16

    @property
    def is_per_axis(self) -> bool:
        return self.quantization is not None and self.quantization.axis is not None

    @property
    def type_name(self) -> str:
        """NumPy's name for a plain type, and Arm NN's for a quantized one."""
        name = self.quantization and _QUANTIZED_NAMES.get(self.dtype.str[1:])
        if name == "QAsymmS8" and self.is_per_axis:
            return "QSymmS8"
        return name or self.dtype.name

    @property
    def qparams(self) -> Quantization:
        """The quantization of a tensor that is known to have one."""
        assert self.quantization is not None
        return self.quantization

    def has_rank(self, rank: int) -> bool:
        return rank == self.rank

    def with_shape(self, shape: Iterable[int | None]) -> TensorInfo:
        return TensorInfo(shape, self.dtype, self.quantization)

    def __str__(self) -> str:
        return f"{self.type_name}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


class Unranked(TensorInfo):
    """An input or output of which a model declares only the type. Its `shape` is `(None,)`."""

    def __init__(self, dtype: DTypeLike) -> None:
        super().__init__((None,), dtype)

    def has_rank(self, rank: int) -> bool:
        return True

    def __str__(self) -> str:
        return f"{self.type_name}[...]"
