"""The interface of front ends: a model's inputs and outputs, and a network for given shapes."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any

from gpuacc.builder import Builder
from gpuacc.builder.values import sizes_of, value_of
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo
from gpuacc.graph.evaluate import Sample

_UNEXPECTED = (ArithmeticError, LookupError, TypeError, ValueError)
caches_are_whole = ContextVar("caches_are_whole", default=False)


class Source(ABC):
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    variables: Mapping[str, Array] = MappingProxyType({})
    """The initial values of tensors that carry over between runs, under names of their own."""
    dimension_names: Mapping[str, list[str | None]] = MappingProxyType({})
    """The file's names for the dimensions of each input and output, with `None` if unnamed."""
    external_files: Sequence[Path] = ()
    """The resolved paths of the files, other than the model's, that its weights come from."""
    external_locations: Sequence[str] = ()
    """The names by which the model refers to those files."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    """An ONNX model's producer, name and so on. Other formats have none."""
    overridable: Mapping[str, TensorInfo] = MappingProxyType({})
    """An ONNX model's initializers that it also lists as inputs."""
    short_rope_length: int | None = None
    """The text length beyond which a decoder uses the long rotary tables for all its tokens."""
    is_cacheable = True
    """Whether every reading of the same file gives the same model."""
    always_varies = False
    """Whether every run brings new shapes, so that only sizes of one name may share a symbol."""
    adapted: Source | None = None
    """The model that this source wraps. The wrapping may depend only on the source's class."""

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        """The shapes of those inputs for which the file has one."""
        return {name: info.shape for name, info in self.inputs.items() if not info.is_dynamic}

    @abstractmethod
    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Adds the model's layers, and returns its outputs by name.

        Variables are among both the inputs and the results, without their quantization.
        """

    def trace_into(self, network: Network, shapes: Mapping[str, Shape]) -> None:
        infos = {name: info.with_shape(shapes[name]) for name, info in self.inputs.items()}
        infos |= {name: TensorInfo(v.shape, v.dtype) for name, v in self.variables.items()}
        results = self.trace(network, {name: network.input(name, i) for name, i in infos.items()})
        for name in (*self.outputs, *self.variables):
            network.output(name, results[name])

    def build(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Array] | None = None
    ) -> Network:
        """Returns the network for fixed shapes, and for `values` if it depends on the data."""
        given = None if values is None else {**self.variables, **values}
        network = Network(sample=None if given is None else Sample(given.__getitem__))
        self.trace_into(network, shapes)
        return network


class Operation(Builder):
    """One operator of a file while it is translated. Converters add layers through it."""

    def __init__(self, network: Network, name: str, inputs: list[Tensor | None]) -> None:
        super().__init__(network, name)
        self.operands = inputs
        self.reads_data = False
        """Whether a value that the converter has read depends on the model's inputs."""

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise ModelError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def present(self, start: int = 0) -> list[Tensor]:
        """Returns the inputs from `start` on that are not omitted."""
        return [tensor for tensor in self.operands[start:] if tensor is not None]

    def value(self, position: int) -> Array:
        """Returns the value of an input that decides an option. A new value makes a new variant."""
        self.reads_data |= not self[position].is_static
        return value_of(self.network, self[position])

    def integers(self, position: int) -> Shape:
        return tuple(map(int, self.value(position).ravel()))

    def extents(self, position: int) -> Shape:
        """Returns the sizes or positions that an input holds, which may be symbolic."""
        self.reads_data |= not self[position].is_static
        return sizes_of(self.network, self[position])


class TranslationFailed(ModelError):
    """A converter met something that it does not expect: an invalid operator, or its own bug."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Wraps the parsing of a part of a file, and names that part in errors.

    A file is untrusted, so an offset, a count or a value that makes no sense is its fault.
    """
    try:
        with _named(what):
            yield
    except _UNEXPECTED as error:
        raise ModelError(f"{what} is damaged or cut short ({error})") from error


@contextmanager
def translating(what: str) -> Iterator[None]:
    """Wraps the conversion of an operator that was parsed, and names the operator in errors.

    An unexpected error here may be gpuacc's own, so the message does not blame the file.
    """
    try:
        with _named(what):
            yield
    except _UNEXPECTED as error:
        raise TranslationFailed(
            f"{what} cannot be translated ({type(error).__name__}: {error}); "
            "if its inputs and options are valid, this is a bug in gpuacc"
        ) from error


@contextmanager
def _named(what: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{what}: {error}") from error
    except RecursionError:
        raise ModelError(f"{what} nests too deep") from None
    except MemoryError:
        raise ModelError(f"{what} needs more memory than there is") from None
    except struct.error as error:  # TFLite's options are parsed while their operator is converted.
        raise ModelError(f"{what} is damaged or cut short ({error})") from error


@contextmanager
def whole_caches() -> Iterator[None]:
    """Traces every layer with a cache of all earlier tokens, whatever `sliding_window_cache` says.

    Attention gives the same result. Such a cache grows in place, and can be cut back to any token.
    """
    token = caches_are_whole.set(True)
    try:
        yield
    finally:
        caches_are_whole.reset(token)


def refuse_operators(format_name: str, unknown: Iterable[str]) -> None:
    """Raises one `UnsupportedError` that names all the unknown operators, if there are any."""
    if counts := Counter(unknown):
        listed = ", ".join(f"{name} ({count}x)" for name, count in sorted(counts.items()))
        raise UnsupportedError(f"unsupported {format_name} operators: {listed}")
