"""Arm NN's layers that arrange a network's work, and compute little or nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.quant.affine import quantize


@dataclass(frozen=True)
class Identity(Layer):
    """Passes its input on."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0]


class Input(Identity):
    """Asks the checker about a tensor from `Network.input`."""


class Output(Identity):
    """Asks the checker about a tensor for `Network.output`."""


class Constant(Identity):
    """Asks the checker about a tensor from `Network.constant`."""


class MemCopy(Identity):
    """A copy of its input, in the memory of the backend that takes the layer."""


class MemImport(Identity):
    """Its input, wherever the backend that takes the layer already has it."""


@dataclass(frozen=True)
class Debug(Identity):
    """Hands `callback` a copy of the tensor in each run."""

    folds = False

    callback: Callable[[Array], object]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        self.callback(arrays[0].copy())
        return arrays[0]


@dataclass(frozen=True)
class Switch(Layer):
    """Inputs: x and a predicate. x goes to the second output if that holds, else to the first.

    What reads the other output does not run, up to a `Merge`.
    """

    arity = (2, 2)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        predicate = inputs[1]
        return rules.type_is("bool", predicate=predicate) + rules.holds(
            predicate.size == 1, f"predicate has {predicate.size} elements, not 1"
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
        return inputs[0], inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, Array]:
        return arrays[0], arrays[0]


@dataclass(frozen=True)
class Merge(Identity):
    """Passes on the first of its inputs that no `Switch` has cut off."""

    arity = (1, None)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        named = {f"input {i}": info for i, info in enumerate(inputs)}
        types = rules.types_equal(**named) + rules.quantizations_equal(**named)
        return types + rules.shape_is(inputs[0].shape, **named)


@dataclass(frozen=True)
class Fill(Layer):
    """A tensor of `shape`, full of the one value of its input."""

    shape: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.holds(inputs[0].size == 1, f"input has {inputs[0].size} elements, not 1")

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(self.shape)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.broadcast_to(arrays[0].reshape(()), self.shape)


@dataclass(frozen=True)
class ShapeOf(Layer):
    """The input's shape, as int32. It is known when the model is compiled."""

    def value(self, x: TensorInfo) -> Array:
        return np.array(x.shape, np.int32)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.holds(max(x.shape, default=0) < 2**31, f"the shape of {x} does not fit int32")

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.value(inputs[0]).shape, np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return self.value(inputs[0])


class RankOf(ShapeOf):
    """The input's rank, as an int32 scalar."""

    def value(self, x: TensorInfo) -> Array:
        return np.array(x.rank, np.int32)


@dataclass(frozen=True)
class FakeQuantization(Layer):
    """The uint8 code of each value, as a float, where the codes span `low` to `high`."""

    low: float = -6.0
    high: float = 6.0

    @property
    def steps(self) -> TensorInfo:
        """The type of values that are rounded to the scale, but not yet offset or clamped."""
        return TensorInfo((), np.int16, Quantization((np.float32(self.high) - self.low) / 255))

    @property
    def offset(self) -> int:
        return int(np.float32(-self.low) * 255 / (np.float32(self.high) - self.low))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        is_range = -math.inf < np.float32(self.low) < np.float32(self.high) < math.inf
        return rules.type_any_of(("float32", "float16"), input=inputs[0]) + rules.holds(
            is_range and abs(self.offset) < 2**15 - 255,
            f"{self.low} to {self.high} is empty, or too narrow for its distance from 0",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        codes = quantize(arrays[0], self.steps).astype(np.int32) + self.offset
        return np.asarray(np.clip(codes, 0, 255))
