"""Runs a model with every dimension symbolic, or with every dimension constant."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.backends.base import Backend
from gpuacc.errors import GpuAccWarning
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, TensorInfo
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.symbols import Symbols
from gpuacc.module.format import Generality
from gpuacc.runtime.executor import Call
from gpuacc.runtime.program import Program
from gpuacc.runtime.tracing import trace

Feeds: TypeAlias = Mapping[str, Array]
Sizes: TypeAlias = Literal["constant", "open", "computed"]
"""What the inputs' dimensions are traced as.

"constant" is what a shape that the caller names gets. "open" is a model's general variant, with
every dimension open. "computed" stands for sizes that earlier layers work out: each keeps its own
symbol even where guards tie it to another, and schedules are chosen for a size far from the real.
"""


class TracedModel:
    """A model whose very first variant has the chosen sizes, which saves a compilation."""

    def __init__(self, source: Source, backends: Sequence[Backend], sizes: Sizes) -> None:
        self._source = source
        self.program = Program(partial(_TRACERS[sizes], source), backends)

    def forget(self) -> None:
        self.program.main.variants = []

    def run(self, feeds: Feeds) -> list[Array]:
        """Returns the outputs, and then the variables, which start afresh in each run."""
        source = self._source
        given = [np.asarray(feeds[name], order="C") for name in source.inputs]
        kept = (False,) * (len(source.outputs) + len(source.variables))
        # A warning says that gpuacc worked round a fault, such as by using constant sizes.
        with warnings.catch_warnings(action="error", category=GpuAccWarning):
            results = self.program.run([*given, *source.variables.values()], kept)
        return [np.asarray(result) for result in results]


def _with_constant_sizes(source: Source, call: Call, has_data: bool, _: Generality) -> Network:
    return trace(source, {}, call, has_data, Generality.EXACT)


def _with_open_sizes(source: Source, call: Call, has_data: bool, _: Generality) -> Network:
    given = zip(source.inputs, call.arguments, strict=False)
    accepted = {name: TensorInfo([None] * len(x.shape)) for name, x in given}
    return trace(source, accepted, call, has_data, Generality.GENERAL)


class _ComputedSymbols(Symbols):
    """Symbols with arbitrary typical values, to check that those affect only schedules."""

    def typical_symbol(self, symbol: int) -> int:
        return (1, 1, 2, 4, 16, 256)[(symbol + self.values[0]) % 6]


def _with_computed_sizes(source: Source, call: Call, has_data: bool, _: Generality) -> Network:
    arguments = dict(zip((*source.inputs, *source.variables), call.arguments, strict=True))
    symbols = _ComputedSymbols()
    network = Network(symbols, Sample(arguments.__getitem__, dict(call.observed)))
    shapes = {
        name: tuple(symbols.symbol(number) for number in symbols.bind(value.shape))
        for name, value in arguments.items()
    }
    source.trace_into(network, shapes)
    network.sample = None
    return network


_TRACERS = {
    "constant": _with_constant_sizes,
    "open": _with_open_sizes,
    "computed": _with_computed_sizes,
}
