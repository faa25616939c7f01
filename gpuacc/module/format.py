"""The parts of a compiled module.

A `Function` is the model, a branch or a loop's body. Each of its variants is a list of steps, and
is right wherever its guards hold. Steps hand each other numbered values, of which the first are the
function's arguments. Its symbols are its caller's, then the sizes of its arguments, and then those
that steps bind.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from gpuacc.module.constants import Constant
from gpuacc.module.expressions import Expression
from gpuacc.module.kernels import Kernels


@dataclass(frozen=True)
class Spec:
    """A tensor's type and shape."""

    dtype: np.dtype[Any]
    shape: tuple[Expression, ...]


@dataclass(frozen=True)
class Deferred:
    """A size among a layer's options or shapes, which each run evaluates."""

    expression: Expression


@dataclass(frozen=True)
class HostLayer:
    name: str
    layer: Any
    inputs: tuple[int, ...]
    infos: tuple[Any, ...]
    """The `TensorInfo` of each input."""


@dataclass(frozen=True)
class HostLayers:
    """Layers for CpuRef. Tensors are numbered: inputs, then constants, then results in order."""

    constants: tuple[Constant, ...]
    layers: tuple[HostLayer, ...]
    outputs: tuple[int, ...]
    backend = "CpuRef"


@dataclass(frozen=True)
class Read:
    """Binds a symbol to each element of its input."""


@dataclass(frozen=True)
class Branch:
    """Inputs: a condition, the arguments of `then`, and those of `otherwise`."""

    then: Function
    otherwise: Function
    then_arguments: int


@dataclass(frozen=True)
class Repeat:
    """Inputs: the most iterations, a first condition, the carried values, and the captured ones.

    The body has one more symbol from its caller, the iteration. It gives the next condition, the
    next carried values, and values that are stacked. The outputs are the last carried values, and
    the stacks.
    """

    body: Function
    carried: int
    items: tuple[Spec, ...]
    """Of each stack, for when the body never runs."""


Command: TypeAlias = Kernels | HostLayers | Read | Branch | Repeat


@dataclass(eq=False)
class Step:
    name: str
    command: Command
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    ranks: tuple[int, ...] = ()
    """What a branch's or a loop's outputs must have."""
    binds: tuple[int, ...] = ()
    """The symbols that it sets: to the elements that it reads, or to its outputs' sizes."""
    guards: tuple[Expression, ...] = ()
    """Checked after it."""


@dataclass(frozen=True)
class Placed:
    """Where one layer runs, and why not on the backends that were preferred."""

    name: str
    kind: str
    backend: str | None
    """`None` if every backend refused. Such a model does not load."""
    refusals: dict[str, list[str]]


class Generality(enum.IntEnum):
    """Which of the sizes that a model leaves open are symbols in a variant. Fewer are faster."""

    EXACT = 0
    """None is."""
    BUCKET = 1
    """Those other than 1 are, and a size of 2 to 7 must stay so."""
    GENERAL = 2
    """All are, and may be anything that the model allows."""


@dataclass(eq=False)
class Variant:
    ranks: tuple[int, ...]
    """Of the arguments."""
    symbols: int
    guards: tuple[Expression, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    specs: tuple[Spec, ...]
    """Of the results."""
    placement: tuple[Placed, ...]
    slow_layers: tuple[str, ...] = ()
    """Those with much arithmetic that fell to a later backend."""
    generality: Generality = Generality.GENERAL
    typical: tuple[int, ...] = ()
    """The arguments' sizes that its schedules were chosen for."""
    open_sizes: tuple[int, ...] = ()
    """The positions among those of the sizes that are symbols."""
    compile_seconds: float = 0


@dataclass(eq=False)
class Function:
    outer: int = 0
    """How many of its caller's symbols it takes."""
    variants: list[Variant] = field(default_factory=list)
    """A call takes the first whose guards hold, so the less general come first."""

    def add(self, variant: Variant) -> None:
        """Replaces the list, so that other threads may go on reading the old one."""
        variants = [variant, *self.variants]
        self.variants = sorted(variants, key=lambda v: (v.generality, math.prod(v.typical)))

    def remove(self, unwanted: Collection[Variant]) -> None:
        self.variants = [variant for variant in self.variants if variant not in unwanted]


def functions_of(variant: Variant) -> Iterator[Function]:
    """Its branches and its loops' bodies."""
    for step in variant.steps:
        if isinstance(step.command, Branch):
            yield from (step.command.then, step.command.otherwise)
        elif isinstance(step.command, Repeat):
            yield step.command.body


def variants_within(function: Function) -> Iterator[Variant]:
    """Its own, and those of its branches and bodies at any depth."""
    for variant in function.variants:
        yield variant
        for inner in functions_of(variant):
            yield from variants_within(inner)


def constants_of(function: Function) -> Iterator[Constant]:
    for variant in variants_within(function):
        for command in (step.command for step in variant.steps):
            if isinstance(command, HostLayers | Kernels):
                yield from command.constants
