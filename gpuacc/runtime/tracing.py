"""Traces a model for one call, with symbols for the sizes that may change."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping

from gpuacc.errors import GpuAccWarning, ModelError
from gpuacc.frontends.source import Source, TranslationFailed
from gpuacc.graph import Network, Shape, TensorInfo
from gpuacc.graph.buckets import FEW, ONE, bucket_of
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.symbols import Symbols, settled
from gpuacc.graph.types import Unranked
from gpuacc.module.format import Generality
from gpuacc.runtime.executor import Call


def trace(
    source: Source,
    accepted: Mapping[str, TensorInfo],
    call: Call,
    has_data: bool,
    generality: Generality,
) -> Network:
    """Traces a model for a call, whose arguments are the inputs and then the state.

    `accepted` tells which sizes are open, and `generality` which of those become symbols. With
    `has_data`, front ends may read the arguments' values.
    """
    try:
        return _traced(source, accepted, call, has_data, generality)
    except TranslationFailed as error:
        if generality is Generality.EXACT:
            raise
        # An invalid model fails with constant sizes too, and a valid one must still run.
        network = _traced(source, accepted, call, has_data, Generality.EXACT)
        message = f"each new shape is compiled on its own, since with symbolic sizes {error}"
        warnings.warn(message, GpuAccWarning, stacklevel=2)
        return network
    except ModelError:
        if generality is Generality.EXACT or all(all(value.shape) for value in call.arguments):
            raise
        # Some operators take an input that is known to be empty for one that is left out.
        return _traced(source, _closed_at_zeros(source, accepted, call), call, has_data, generality)


def _closed_at_zeros(
    source: Source, accepted: Mapping[str, TensorInfo], call: Call
) -> dict[str, TensorInfo]:
    shapes = dict(zip(source.inputs, (value.shape for value in call.arguments), strict=False))
    return {
        name: info.with_shape(
            None if size and _is_open(info, axis) else size
            for axis, size in enumerate(shapes[name])
        )
        for name, info in accepted.items()
    }


def _traced(
    source: Source,
    accepted: Mapping[str, TensorInfo],
    call: Call,
    has_data: bool,
    generality: Generality,
) -> Network:
    arguments = dict(zip((*source.inputs, *source.variables), call.arguments, strict=True))
    observed = dict(call.observed)

    def attempt(symbols: Symbols) -> Network:
        network = Network(symbols, Sample(arguments.__getitem__, observed) if has_data else None)
        network.shares_weights = any(info.is_dynamic for info in accepted.values())
        shapes = {name: value.shape for name, value in arguments.items()}
        source.trace_into(network, _symbolic(symbols, source, accepted, shapes, generality))
        network.sample = None
        return network

    return settled(attempt)


def _symbolic(
    symbols: Symbols,
    source: Source,
    accepted: Mapping[str, TensorInfo],
    shapes: Mapping[str, Shape],
    generality: Generality,
) -> dict[str, Shape]:
    """Binds a symbol to each size, and returns the shapes in which the open ones are symbolic."""
    numbers = {name: symbols.bind(shape) for name, shape in shapes.items()}
    # Inputs that give equal sizes one name share a symbol. The trace finds any other ties.
    first_named: dict[object, int] = {}

    def size(number: int, is_open: bool, label: object) -> int:
        value = symbols.values[number]
        bucket = bucket_of(value) if generality is Generality.BUCKET else None
        if not is_open or generality is Generality.EXACT or bucket is ONE:
            return symbols.equate(number, value)
        first = first_named.setdefault((label, value), number) if label else number
        if first != number:
            return symbols.equate(number, symbols.symbol(first))
        if bucket is FEW:
            symbols.limit(number, FEW.least, FEW.most)
        return symbols.symbol(number)

    return {
        name: tuple(
            size(number, _is_open(accepted.get(name), axis), label)
            for axis, (number, label) in enumerate(
                zip(own, _labels(source, name, own), strict=True)
            )
        )
        for name, own in numbers.items()
    }


def _labels(source: Source, name: str, numbers: range) -> list[object]:
    """Returns the names of an input's axes. One that it repeats, such as "?", is numbered."""
    names, seen = source.dimension_names.get(name, ()), Counter[object]()
    labels: list[object] = []
    for label in names if len(names) == len(numbers) else [None] * len(numbers):
        seen[label] += 1
        labels.append(label and (label, seen[label]))
    return labels


def _is_open(info: TensorInfo | None, axis: int) -> bool:
    return info is not None and (isinstance(info, Unranked) or info.shape[axis] is None)
