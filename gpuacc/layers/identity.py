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
    """Stands for `Network.input`, so that `is_supported` can be asked about such a tensor."""


class Output(Identity):
    """Stands for `Network.output`, so that `is_supported` can be asked about such a tensor."""


class Constant(Identity):
    """Stands for `Network.constant`, so that `is_supported` can be asked about such a tensor."""


class MemCopy(Identity):
    """Copies its input into the memory of the backend that runs the layer."""


class MemImport(Identity):
    """Passes its input on without a copy, from wherever the backend already holds it."""


@dataclass(frozen=True)
class Debug(Identity):
    """Hands `callback` a copy of the tensor in each run."""

    folds = False
    observes = True

    callback: Callable[[Array], object]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        self.callback(arrays[0].copy())
        return arrays[0]
