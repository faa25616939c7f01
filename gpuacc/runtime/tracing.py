"""Traces a model for one call, with symbols for the sizes that may change."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from gpuacc.errors import GpuAccWarning
from gpuacc.frontends.source import Source, TranslationFailed
from gpuacc.graph import Network, TensorInfo
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.symbols import LEAST_SYMBOL, Symbols
from gpuacc.graph.types import Unranked
from gpuacc.runtime.executor import Call


def trace(
    source: Source, accepted: Mapping[str, TensorInfo], call: Call, has_data: bool, is_general: bool
) -> Network:
    """Traces a model for a call, whose arguments are the inputs and then the state.

    `accepted` tells which sizes are open. With `is_general`, those become symbols. With `has_data`,
    front ends may read the arguments' values.
    """
    if not (is_general or source.always_varies):
        return _traced(source, {}, call, has_data, any(i.is_dynamic for i in accepted.values()))
    try:
        return _traced(source, accepted, call, has_data, True)
    except TranslationFailed as error:
        # An invalid model fails with constant sizes too, and a valid one must still run.
        network = _traced(source, {}, call, has_data, True)
        message = f"each new shape is compiled on its own, since with symbolic sizes {error}"
        warnings.warn(message, GpuAccWarning, stacklevel=2)
        return network


def _traced(
    source: Source,
    accepted: Mapping[str, TensorInfo],
    call: Call,
    has_data: bool,
    shares_weights: bool,
) -> Network:
    arguments = dict(zip((*source.inputs, *source.variables), call.arguments, strict=True))
    symbols = Symbols()
    network = Network(symbols, Sample(arguments.__getitem__, call.observed) if has_data else None)
    # Exporters often give one size several names, or none. Sizes that are equal now share a symbol,
    # which costs one more variant if they ever differ.
    known: dict[object, int] = {}

    def size(name: str, axis: int, number: int) -> int:
        value = symbols.values[number]
        if not _is_open(accepted.get(name), axis) or value < LEAST_SYMBOL:
            return symbols.equate(number, value)
        key = value, source.always_varies and source.dimension_names[name][axis]
        if key in known:
            return symbols.equate(number, known[key])
        return known.setdefault(key, symbols.symbol(number))

    shapes = {}
    for name, value in arguments.items():
        shapes[name] = tuple(size(name, *pair) for pair in enumerate(symbols.bind(value.shape)))
    network.shares_weights = shares_weights
    source.trace_into(network, shapes)
    network.sample = None
    return network


def _is_open(info: TensorInfo | None, axis: int) -> bool:
    return info is not None and (isinstance(info, Unranked) or info.shape[axis] is None)
