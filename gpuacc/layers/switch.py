"""Arm NN's conditional execution: Switch cuts a branch off, and Merge joins the branches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.layers.identity import Identity


@dataclass(frozen=True)
class Switch(Layer):
    """Sends x to the second output if a predicate is true, and otherwise to the first.

    Inputs: x and the predicate. Layers that depend on the other output do not run, up to a `Merge`.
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
