"""The calls of LiteRT's `CompiledModel`, which runs signatures on `TensorBuffer`s."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from gpuacc.compat.arena import Arena, BadCall, BadValue, Session
from gpuacc.compat.litert_options import Environment
from gpuacc.compat.tensor_buffer import TensorBuffer
from gpuacc.frontends.tflite.file import Signature

_Item = TypeVar("_Item")

_UNNAMED = "<placeholder signature>"
"""LiteRT's key for the main subgraph of a file that has no signatures."""
_HOST_MEMORY = 1


class CompiledModel:
    """Stands in for LiteRT's `CompiledModel`, and also takes the options of `gpuacc.load`.

    The choice of accelerator has no effect.
    """

    default_options: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        hardware_accel: object = None,
        environment: object = None,
        options: object = None,
        **load_options: Any,
    ) -> None:
        self.environment = environment or Environment.create()
        with _as_bad_call():
            self._session = Session(model, False, {**self.default_options, **load_options})
        file = self._session.file
        self._signatures = file.signatures or {_UNNAMED: file.signature(None)}

    @classmethod
    def from_file(cls, model_path: str | os.PathLike[str], *others: Any, **named: Any) -> Self:
        return cls(model_path, *others, **named)

    @classmethod
    def from_buffer(cls, model_data: bytes, *others: Any, **named: Any) -> Self:
        return cls(model_data, *others, **named)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._signatures = {}
        self._session.close()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(ends.inputs), "outputs": list(ends.outputs)}
            for key, ends in self._signatures.items()
        }

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        key = self._key(index)
        return {"key": key, **self.get_signature_list()[key]}

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        """Returns -1 for an unknown key. An empty key stands for the first signature."""
        return {"": 0, **{name: at for at, name in enumerate(self._signatures)}}.get(key, -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        ends = self._named(signature_key)
        return {name: self._details(ends, index) for name, index in ends.inputs.items()}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        ends = self._named(signature_key)
        return {name: self._details(ends, index) for name, index in ends.outputs.items()}

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return _requirements(_at(self.create_input_buffers(signature_index), input_index, "input"))

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        buffers = self.create_output_buffers(signature_index)
        return _requirements(_at(buffers, output_index, "output"))

    def is_fully_accelerated(self) -> bool:
        """Returns whether every layer of every signature runs in a kernel."""
        arenas = map(self._allocated, self._signatures.values())
        rows = (row for arena in arenas for row in arena.placement)
        return all(row.backend != "CpuRef" for row in rows)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        ends = self._named(self._key(signature_index))
        return [self._buffer(ends, index) for index in ends.inputs.values()]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        ends = self._named(self._key(signature_index))
        return [self._buffer(ends, index) for index in ends.outputs.values()]

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        ends = self._named(signature_key)
        return self._buffer(ends, _under(ends.inputs, input_name, "input"))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        ends = self._named(signature_key)
        return self._buffer(ends, _under(ends.outputs, output_name, "output"))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        ends = self._named(self._key(signature_index))
        index = _at(list(ends.inputs.values()), input_index, "input")
        self._session.arena(ends.graph.number).resize(index, list(dims), strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        ends = self._signatures.get(signature_key)
        if ends is None or input_name not in ends.inputs:
            raise BadValue(f"no signature {signature_key!r} has an input {input_name!r}")
        self._session.arena(ends.graph.number).resize(ends.inputs[input_name], list(dims), strict)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        ends = self._named(key := self._key(signature_index))
        if (len(input_buffers), len(output_buffers)) != (len(ends.inputs), len(ends.outputs)):
            raise BadCall(f"signature {key!r} has {self.get_signature_list()[key]}")
        inputs = dict(zip(ends.inputs, input_buffers, strict=True))
        self.run_by_name(key, inputs, dict(zip(ends.outputs, output_buffers, strict=True)))

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        arena = self._allocated(ends := self._named(signature_key))
        for name, index in ends.inputs.items():
            held, buffer = arena.read(index), _under(input_map, name, "input buffer")
            arena.write(index, buffer.read(held.size, held.dtype).reshape(held.shape))
        arena.invoke()
        for name, buffer in output_map.items():
            buffer.write(arena.read(_under(ends.outputs, name, "output")))

    def _key(self, index: int) -> str:
        return _at(list(self._signatures), index, "signature")

    def _named(self, key: str) -> Signature:
        return _under(self._signatures, key or self._key(0), "signature")

    def _allocated(self, ends: Signature) -> Arena:
        arena = self._session.arena(ends.graph.number)
        arena.allocate()
        return arena

    def _buffer(self, ends: Signature, index: int) -> TensorBuffer:
        return TensorBuffer(np.zeros_like(self._allocated(ends).read(index), order="C"))

    def _details(self, ends: Signature, index: int) -> dict[str, Any]:
        name, array = ends.graph.name(index), self._allocated(ends).read(index)
        return {"name": name, "index": index, "dtype": array.dtype.name, "shape": [*array.shape]}


@contextmanager
def _as_bad_call() -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise BadCall(str(error)) from None


def _requirements(buffer: TensorBuffer) -> dict[str, Any]:
    return {"buffer_size": buffer.nbytes, "supported_types": [_HOST_MEMORY]}


def _at(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise BadCall(f"there is no {what} {index}, among {len(items)}")
    return items[index]


def _under(items: Mapping[str, _Item], name: str, what: str) -> _Item:
    if name not in items:
        raise BadCall(f"no {what} is named {name!r}; there are {list(items)}")
    return items[name]
