"""The protocol that every layer follows."""

from __future__ import annotations

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.graph.symbols import describing
from gpuacc.graph.types import Array, Shape, TensorInfo


class Trait(enum.Flag):
    """What a layer does to the size of numbers, which decides where float16 can hold them."""

    NONE = 0
    ACCUMULATES = enum.auto()
    """Its result grows with the number of its terms."""
    WIDENS = enum.auto()
    """Its result may be far larger than its operands."""
    SCALES = enum.auto()
    """It multiplies or divides."""
    DIVIDES = enum.auto()
    """By its last operand."""
    READS_SCORES = enum.auto()
    """Its result depends on small differences between large inputs."""


@dataclasses.dataclass(frozen=True)
class Layer(ABC):
    """An operation and its options. Weights are inputs, so a layer is small and hashable."""

    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The fewest and the most inputs."""
    folds: ClassVar[bool] = True
    """Whether `compute` may stand in for every run, once, if the inputs are constant."""
    is_control: ClassVar[bool] = False
    """Whether the runtime carries it out, in its turn, and may bind symbols by it."""
    observes: ClassVar[bool] = False
    """Whether it passes its input on, and `compute` has an effect that only a run may cause."""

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
        """Every reason why these inputs, which are right in number, do not fit."""

    @abstractmethod
    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo | tuple[TensorInfo, ...]:
        """The output, or outputs, for inputs that passed `check`."""

    @abstractmethod
    def compute(
        self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]
    ) -> Array | tuple[Array, ...]:
        """The layer's meaning in NumPy. Results may be wider than the output's type."""

    def transposed(self, order: Shape) -> Layer | None:
        """The layer that does the same work when inputs and output are transposed by `order`."""
        return None

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        """The work of a layer that is bound by arithmetic; 0 for one that is bound by memory."""
        return 0

    def problems(self, inputs: Sequence[TensorInfo]) -> list[str]:
        """Every reason why the layer cannot take these inputs on any backend."""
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
        return inferred if isinstance(inferred, tuple) else (inferred,)


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _hashable(value.tolist())
    if type(value) in (list, tuple):
        return tuple(_hashable(item) for item in value)
    return value
