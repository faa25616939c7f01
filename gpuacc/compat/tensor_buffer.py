"""LiteRT's `TensorBuffer`: host memory that is written and read as bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.compat.arena import BadCall, BadValue
from gpuacc.graph import Array


class TensorBuffer:
    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> TensorBuffer:
        """Returns a flat buffer that shares the array's memory."""
        if not (isinstance(data_array, np.ndarray) and data_array.flags.c_contiguous):
            raise BadValue("a buffer can share only the memory of a C-contiguous NumPy array")
        return cls(data_array.reshape(-1))

    @property
    def nbytes(self) -> int:
        return self._held().nbytes

    def write(self, data_array: Array) -> None:
        """Copies the array's bytes to the start of the buffer, whatever their type."""
        if not isinstance(data_array, np.ndarray) or data_array.dtype == np.float64:
            raise BadValue("a buffer takes a NumPy array, of another type than float64")
        self._start(data_array.size, data_array.dtype)[:] = data_array.ravel()

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        return self._start(num_elements, output_dtype).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        array = self._held()
        return {"dtype": array.dtype.name, "shape": list(array.shape)}

    def destroy(self) -> None:
        self._array = None

    def _start(self, count: int, dtype: DTypeLike) -> Array:
        """Returns a view of the buffer's first bytes as `count` elements of a type."""
        array, nbytes = self._held(), count * np.dtype(dtype).itemsize
        if nbytes > array.nbytes:
            raise BadCall(f"{nbytes} bytes do not fit a buffer of {array.nbytes}")
        return array.reshape(-1).view(np.uint8)[:nbytes].view(dtype)

    def _held(self) -> Array:
        if self._array is None:
            raise BadValue("the buffer has been destroyed")
        return self._array
