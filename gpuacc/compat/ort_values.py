"""ONNX Runtime's `OrtValue` and `IOBinding`. An output with no buffer stays on the device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.backends.base import Value
from gpuacc.compat.ort_errors import Fail, InvalidArgument
from gpuacc.graph import Array

_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def _dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    """Accepts a NumPy type, or ONNX's number for a type."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from gpuacc.frontends.onnx.file import dtype_of

    return dtype_of(element_type)


class OrtValue:
    """A tensor that always reports itself as on the CPU, even while it is in an OpenCL buffer.

    No other library could use that buffer.
    """

    def __init__(self, value: Value) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Wraps an array. The value shares its memory for the device "cpu", and else copies it."""
        return cls(np.array(numpy_obj, order="C", copy=device_type != "cpu" or None))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(data.view(_dtype(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> OrtValue:
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return np.asarray(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        self.value = self.numpy()
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self.value.shape)

    def data_type(self) -> str:
        return type_name(self.value.dtype)

    def element_type(self) -> int:
        from onnx.helper import np_dtype_to_tensor_dtype

        return int(np_dtype_to_tensor_dtype(self.value.dtype))

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.value.shape) * self.value.dtype.itemsize

    def device_name(self) -> str:
        return "cpu"

    def data_ptr(self) -> int:
        """Returns the address of the values, which stay on the host from then on."""
        self.value = self.numpy()
        return int(self.value.ctypes.data)

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def update_inplace(self, data: Array | OrtValue) -> None:
        new, old = np.asarray(data), self.value
        if (new.size, new.dtype) != (math.prod(old.shape), old.dtype):
            raise InvalidArgument(
                f"{new.dtype}{list(new.shape)} does not fit a buffer of {old.dtype}{self.shape()}"
            )
        self.value = self.numpy()
        self.value[...] = new.reshape(old.shape)


def _at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if device_type != "cpu":
        raise InvalidArgument(f"OpenCL cannot reach a pointer on {device_type!r}; bind an OrtValue")
    dtype = _dtype(element_type)
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise InvalidArgument("the buffer's address is null")
    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return OrtValue(np.ndarray(shape, dtype, memory))


class IOBinding:
    def __init__(self, session: object) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue | None] = {}
        """The bound outputs, each with the buffer that a run fills, if it has one."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.inputs[name] = _at(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument("a buffer needs its `element_type` and `shape`")
        else:
            self.outputs[name] = _at(device_type, element_type, shape, buffer_ptr)

    def deliver(self, results: Mapping[str, Value]) -> None:
        for name, buffer in self.outputs.items():
            if buffer and buffer.value.shape != results[name].shape:
                raise Fail(f"output {name!r} is {list(results[name].shape)}, not {buffer.shape()}")
        for name, buffer in self.outputs.items():
            if buffer:
                buffer.update_inplace(np.asarray(results[name]))
        self._results = [buffer or OrtValue(results[n]) for n, buffer in self.outputs.items()]

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(result.value) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """Does nothing, since no work is in flight between calls."""

    synchronize_outputs = synchronize_inputs
