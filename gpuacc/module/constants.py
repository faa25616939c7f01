"""Weights and tables, known by their content."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 128
"""That of OpenCL's widest vector, so that a CPU driver can use the bytes where they lie."""


class Constant:
    """Equal to another if its type, its shape and its bytes are."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.dtype, self.shape, self.nbytes = values.dtype, values.shape, values.nbytes
        self.values: NDArray[Any] | None = values
        """`None` once only a device needs them, and has them."""

    @staticmethod
    def packed(values: NDArray[Any]) -> Constant:
        """Of a contiguous and aligned copy."""
        copy = aligned_array(values.shape, values.dtype, ALIGNMENT)
        copy[...] = values
        return Constant(copy)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()

    @property
    def raw(self) -> memoryview:
        assert self.values is not None
        return np.ascontiguousarray(self.values).reshape(-1).view(np.uint8).data

    def release(self) -> None:
        """It is then known by its digest alone."""
        self.digest, self.values = self.digest, None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def key(self) -> tuple[object, ...]:
        return self.digest, self.dtype, self.shape


Keep: TypeAlias = Callable[[Sequence[Constant]], bool]
"""Takes constants as soon as they are packed, and says whether it has moved their values away."""


def aligned_array(shape: tuple[int, ...], dtype: np.dtype[Any], alignment: int) -> NDArray[Any]:
    size = int(np.prod(shape)) * dtype.itemsize
    room = np.empty(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size].view(dtype).reshape(shape)
