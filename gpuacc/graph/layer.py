"""The protocol that every layer follows."""

from __future__ import annotations

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.graph.sizes import at_most, divides, known_factor, varies
from gpuacc.graph.symbols import describing
from gpuacc.graph.types import Array, Shape, TensorInfo


class Trait(enum.Flag):
    """How a layer changes the magnitude of values, which decides where float16 is safe."""

    NONE = 0
    ACCUMULATES = enum.auto()
    """The result grows with the number of terms."""
    WIDENS = enum.auto()
    """The result may be far larger than the operands."""
    SCALES = enum.auto()
    """The layer multiplies or divides."""
    DIVIDES = enum.auto()
    """The layer divides by its last operand."""
    READS_SCORES = enum.auto()
    """The result depends on small differences between large inputs."""


@dataclasses.dataclass(frozen=True)
class Layer(ABC):
    """An operation and its options. Weights are inputs, so a layer is small and hashable."""

    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The fewest and the most inputs."""
    folds: ClassVar[bool] = True
    """Whether the layer may be computed once, at load, if its inputs are constant."""
    is_control: ClassVar[bool] = False
    """Whether the runtime itself executes the layer, in order. Such a layer may bind symbols."""
    observes: ClassVar[bool] = False
    """Whether the layer passes its input on, with a side effect that only a real run may cause."""
    only_moves: ClassVar[bool] = False
    """Whether each element of the output is a copy of an input's, or a given number."""
    takes_empty: ClassVar[bool] = False
    """Whether the layer needs no other code for an empty input. One that only moves needs none."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _hashable(getattr(self, field.name)))

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def traits(self) -> Trait:
        return Trait.NONE

    @abstractmethod
    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        """Returns every reason why the inputs are invalid. Their number is already checked."""

    @abstractmethod
    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo | tuple[TensorInfo, ...]:
        """Returns the info of each output, for inputs that passed `check`."""

    @abstractmethod
    def compute(
        self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]
    ) -> Array | tuple[Array, ...]:
        """Computes the layer in NumPy. A result may have a wider type than its output."""

    def transposed(self, order: Shape) -> Layer | None:
        """Returns the equivalent layer for inputs and output transposed by `order`, if any."""
        return None

    def gives_view(self, is_contiguous: bool) -> bool:
        """Whether `compute` shares the memory of an input that is, or is not, contiguous."""
        return False

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        """Counts the multiply-adds. A memory-bound layer reports 0."""
        return 0

    def problems(self, inputs: Sequence[TensorInfo]) -> list[str]:
        """Returns every reason why no backend could run the layer on these inputs."""
        fewest, most = self.arity
        if not fewest <= len(inputs) <= (len(inputs) if most is None else most):
            wanted = f"{fewest}" if fewest == most else f"{fewest} to {most or 'any number of'}"
            return [f"takes {wanted} inputs, not {len(inputs)}"]
        if dynamic := [info for info in inputs if info.is_dynamic]:
            return [f"input {info} has a dimension of unknown size" for info in dynamic]
        try:
            with describing():
                reasons = self.check(inputs)
            if not reasons:
                self.infer(inputs)
        except ModelError as error:
            return [str(error)]
        return reasons

    def outputs(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        inferred = self.infer(inputs)
        outputs = inferred if isinstance(inferred, tuple) else (inferred,)
        if not (self.takes_empty or self.only_moves):
            _guard_emptiness(inputs, outputs)
        return outputs


def _guard_emptiness(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Adds a guard on each symbolic input size that could be 0 while an output has elements.

    A kernel whose result is empty is not launched, so other sizes may be 0 with no guard. An input
    that is empty now gets a fixed shape, which makes it a constant.
    """
    for info in inputs:
        if not varies(*info.shape) or all(y.is_empty for y in outputs):
            continue
        if not all(at_most(1, n) or _empties(n, outputs) or n for n in info.shape):
            for size in (*info.shape, info.size):
                int(size)


def _empties(size: int, outputs: Sequence[TensorInfo]) -> bool:
    """Whether the outputs are empty whenever `size` is 0."""
    return varies(size) and all(divides(size, y.size * known_factor(size)) for y in outputs)


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _hashable(value.tolist())
    if type(value) in (list, tuple):
        return tuple(_hashable(item) for item in value)
    return value
