"""Traces a model for one call, with symbols for the sizes that may change."""

from __future__ import annotations

from collections.abc import Mapping

from gpuacc.frontends.source import Source
from gpuacc.graph import Network, TensorInfo
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.symbols import LEAST_SYMBOL, Symbols
from gpuacc.graph.types import Unranked
from gpuacc.runtime.executor import Call


def trace(
    source: Source, accepted: Mapping[str, TensorInfo], call: Call, has_data: bool, is_general: bool
) -> Network:
    """The call's arguments are the inputs and the state. `accepted` tells which sizes are open."""
    arguments = dict(zip((*source.inputs, *source.variables), call.arguments, strict=True))
    symbols = Symbols()
    network = Network(symbols, Sample(arguments.__getitem__, call.observed) if has_data else None)
    # Exporters often give one size several names, or none. Sizes that are equal now share a symbol,
    # which costs one more variant if they ever differ.
    known: dict[object, int] = {}
    is_general |= source.always_varies

    def size(name: str, axis: int, number: int) -> int:
        value = symbols.values[number]
        if not (is_general and _is_open(accepted.get(name), axis)) or value < LEAST_SYMBOL:
            return symbols.equate(number, value)
        key = value, source.always_varies and source.dimension_names[name][axis]
        if key in known:
            return symbols.equate(number, known[key])
        return known.setdefault(key, symbols.symbol(number))

    shapes = {}
    for name, value in arguments.items():
        shapes[name] = tuple(size(name, *pair) for pair in enumerate(symbols.bind(value.shape)))
    network.shares_weights = is_general or any(info.is_dynamic for info in accepted.values())
    source.trace_into(network, shapes)
    network.sample = None
    return network


def _is_open(info: TensorInfo | None, axis: int) -> bool:
    return info is not None and (isinstance(info, Unranked) or info.shape[axis] is None)
