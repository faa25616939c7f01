"""Layers whose work gpuacc cannot look into."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gpuacc.errors import UnsupportedError
from gpuacc.graph import Array, Layer, TensorInfo, rules


class Compiled(Protocol):
    @property
    def executables(self) -> Sequence[Any]: ...

    def run_on_host(self, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class Opaque(Layer):
    """A layer that declares its own outputs, and which backends may run it."""

    arity = (0, None)
    folds = False

    results: tuple[TensorInfo, ...]

    @abstractmethod
    def refusals(self, backend: str, device: object) -> list[str]: ...

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return [f"output {y} has a dimension of unknown size" for y in self.results if y.is_dynamic]

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        return self.results


@dataclass(frozen=True)
class StandIn(Opaque):
    """Holds the place of an operator that is unknown, so that the rest can still be reported."""

    operator: str

    def refusals(self, backend: str, device: object) -> list[str]:
        return [f"it stands in for the unsupported operator {self.operator!r}"]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        raise UnsupportedError(f"unsupported operator {self.operator!r}")


@dataclass(frozen=True)
class PreCompiled(Opaque):
    """A network that is compiled for one backend and device. `gpuacc.precompile` makes one."""

    operands: tuple[TensorInfo, ...]
    backend: str
    device: object = field(repr=False)
    compiled: Compiled = field(repr=False)

    def refusals(self, backend: str, device: object) -> list[str]:
        if backend != self.backend:
            return [f"it was compiled for {self.backend}"]
        return rules.holds(device == self.device, "it was compiled for another device")

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        if len(inputs) != len(self.operands):
            return [f"takes {len(self.operands)} inputs, not {len(inputs)}"]
        return [
            f"input {i} is {given} ({given.quantization}), not {wanted} ({wanted.quantization})"
            for i, (given, wanted) in enumerate(zip(inputs, self.operands, strict=True))
            if given != wanted
        ]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        pairs = zip(arrays, self.operands, strict=True)
        return tuple(
            self.compiled.run_on_host([np.asarray(a, x.dtype, order="C") for a, x in pairs])
        )
