"""Layers that pass their input on unchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuacc.graph import Array, Layer, TensorInfo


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
    observes = True

    callback: Callable[[Array], object]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        self.callback(arrays[0].copy())
        return arrays[0]
