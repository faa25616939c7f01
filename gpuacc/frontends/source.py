"""What every front end offers: a model's declared ends, and a network for given input shapes."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.graph import Array, Layer, Network, Shape, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value


class Source(ABC):
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        """The shapes of those inputs for which the file has one."""
        return {name: info.shape for name, info in self.inputs.items() if not info.is_dynamic}

    @abstractmethod
    def build(self, shapes: Mapping[str, Shape]) -> Network: ...


class NetworkSource(Source):
    def __init__(self, network: Network) -> None:
        if not network.outputs:
            raise ModelError("the network has no output")
        self._network = network
        self.inputs = {name: tensor.info for name, tensor in network.inputs.items()}
        self.outputs = {name: tensor.info for name, tensor in network.outputs.items()}

    def build(self, shapes: Mapping[str, Shape]) -> Network:
        if shapes != self.usual_shapes:
            raise InputError("the input shapes of a Network are fixed when it is built")
        return self._network


class Operation:
    """One operator of a file while it is translated. Converters add layers through it."""

    def __init__(self, network: Network, name: str, inputs: list[Tensor | None]) -> None:
        self.network, self.name, self.operands = network, name, inputs

    def add(self, layer: Layer, *inputs: Tensor) -> Tensor:
        return self.network.add(layer, *inputs, name=self.name)

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise ModelError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def present(self, start: int = 0) -> list[Tensor]:
        """The inputs from `start` on that are not omitted."""
        return [tensor for tensor in self.operands[start:] if tensor is not None]

    def value(self, position: int) -> Array:
        """An input that decides a shape or an option, and so must be known before the run."""
        if not self[position].is_static:
            raise UnsupportedError(f"input {position} must be a constant")
        return static_value(self[position])

    def integers(self, position: int) -> Shape:
        return tuple(map(int, self.value(position).ravel()))


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Names the part of a file that an error is about.

    A file is untrusted, so an offset, a count or a value that makes no sense is its fault.
    """
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{what}: {error}") from error
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error) as error:
        raise ModelError(f"{what} is damaged or cut short ({error})") from error


def refuse_operators(format_name: str, unknown: Iterable[str]) -> None:
    """Names all the unsupported operators at once."""
    if counts := Counter(unknown):
        listed = ", ".join(f"{name} ({count}x)" for name, count in sorted(counts.items()))
        raise UnsupportedError(f"unsupported {format_name} operators: {listed}")
