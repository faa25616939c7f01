"""Layers that the runtime carries out itself: branches, loops, and reading numbers back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.graph.sizes import current
from gpuacc.layers.subgraph import Subgraph
from gpuacc.module.control import iterate


@dataclass(frozen=True, kw_only=True)
class Control(Layer):
    arity = (1, None)
    folds = False
    is_control = True
    takes_empty = True

    results: tuple[TensorInfo, ...] = ()
    binds: tuple[int, ...] = ()
    """The symbols that the layer sets, to the elements that it reads or to its outputs' sizes."""

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Subgraph)}

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        return self.results


@dataclass(frozen=True, kw_only=True)
class ReadBack(Control):
    """Brings a tensor to the host, since its values decide shapes or options."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class If(Control):
    """Runs one of two subgraphs. Inputs: a condition, then the arguments of each subgraph."""

    then: Subgraph
    otherwise: Subgraph

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return _one_element(condition=inputs[0])

    def taken(self, arrays: Sequence[Array]) -> tuple[Subgraph, Sequence[Array]]:
        """Returns the branch that these inputs take, and its arguments."""
        middle = 1 + len(self.then.passed)
        return (
            (self.then, arrays[1:middle]) if arrays[0].item() else (self.otherwise, arrays[middle:])
        )

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        branch, arguments = self.taken(arrays)
        return tuple(branch.evaluate(arguments))


@dataclass(frozen=True, kw_only=True)
class Loop(Control):
    """Runs a subgraph repeatedly.

    Inputs: the most iterations, a first condition, the carried tensors, and the captured ones. The
    body returns the next condition, the next carried tensors, and items. The outputs are the last
    carried tensors, and each item stacked over the iterations.
    """

    arity = (2, None)

    name: str
    body: Subgraph
    items: tuple[TensorInfo, ...] = ()
    """The info of each stacked item, which gives the outputs' shapes if the body never runs."""

    @property
    def carried(self) -> int:
        return len(self.body.carried or ())

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return _one_element(count=inputs[0], condition=inputs[1])

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        operands, passed = arrays[: 2 + self.carried], arrays[2 + self.carried :]
        carried, columns = iterate(
            self.name, lambda at, values: self.body.evaluate([*values, *passed], at), operands
        )
        empty = (np.empty((0, *map(current, item.shape)), item.dtype) for item in self.items)
        return (*carried, *(map(np.stack, columns) if columns else empty))


def _one_element(**tensors: TensorInfo) -> list[str]:
    return [
        reason
        for name, info in tensors.items()
        for reason in rules.holds(info.size == 1, f"the {name} has {info.size} elements, not 1")
    ]
