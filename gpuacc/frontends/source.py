"""What every front end offers: a model's declared ends, and a network for given input shapes."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.graph import Array, Layer, Network, Shape, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value, value_of


class Source(ABC):
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    variables: Mapping[str, Array] = MappingProxyType({})
    """First values of tensors that carry over between runs. No input or output has their names."""
    dimension_names: Mapping[str, list[str | None]] = MappingProxyType({})
    """What the file calls the dynamic dimensions of its inputs and outputs."""
    external_files: Sequence[Path] = ()
    """The resolved paths of the files, other than the model's, that its weights come from."""

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        """The shapes of those inputs for which the file has one."""
        return {name: info.shape for name, info in self.inputs.items() if not info.is_dynamic}

    @abstractmethod
    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Adds the model's layers. Variables, as plain numbers, are among inputs and results."""

    def trace_into(self, network: Network, shapes: Mapping[str, Shape]) -> None:
        infos = {name: info.with_shape(shapes[name]) for name, info in self.inputs.items()}
        infos |= {name: TensorInfo(v.shape, v.dtype) for name, v in self.variables.items()}
        results = self.trace(network, {name: network.input(name, i) for name, i in infos.items()})
        for name in (*self.outputs, *self.variables):
            network.output(name, results[name])

    def build(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Array] | None = None
    ) -> Network:
        """The model as one network. A graph that depends on its data needs the inputs' `values`."""
        network = Network()
        known: dict[Tensor, Array] = {}

        def resolve(tensor: Tensor, keep: Sequence[Tensor]) -> Array:
            given = {**self.variables, **(values or {})}
            known.update({network.inputs[name]: value for name, value in given.items()})
            return static_value(tensor, known)

        network.resolver = None if values is None else resolve
        self.trace_into(network, shapes)
        network.resolver = None
        return network


class Operation:
    """One operator of a file while it is translated. Converters add layers through it."""

    def __init__(self, network: Network, name: str, inputs: list[Tensor | None]) -> None:
        self.network, self.name, self.operands = network, name, inputs
        self.reads_data = False
        """Whether a value that it asked for depends on the model's inputs."""

    def add(self, layer: Layer, *inputs: Tensor) -> Tensor:
        return self.network.add(layer, *inputs, name=self.name)

    def add_all(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Applies a layer that has any number of outputs."""
        return self.network.add_node(layer, inputs, self.name).outputs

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
        """An input that decides a shape or an option. Each new value of it makes a new plan."""
        self.reads_data |= not self[position].is_static
        return value_of(self.network, self[position])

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
    except MemoryError:
        raise ModelError(f"{what} needs more memory than there is") from None
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error) as error:
        raise ModelError(f"{what} is damaged or cut short ({error})") from error


def refuse_operators(format_name: str, unknown: Iterable[str]) -> None:
    """Names all the unsupported operators at once."""
    if counts := Counter(unknown):
        listed = ", ".join(f"{name} ({count}x)" for name, count in sorted(counts.items()))
        raise UnsupportedError(f"unsupported {format_name} operators: {listed}")
