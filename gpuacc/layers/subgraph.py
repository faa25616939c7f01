"""The body of a loop or a branch, which is traced apart from the graph around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo, limits
from gpuacc.graph.evaluate import Sample, static_value
from gpuacc.graph.sizes import current, map_sizes, rebound, varies
from gpuacc.graph.symbols import LEAST_SYMBOL, Symbols
from gpuacc.layers.size_tensors import FromSizes, Sizes

Resizer: TypeAlias = Callable[[Any], int]
"""From a size of the graph around a subgraph to the same size within it."""
Tracer: TypeAlias = Callable[[Network, Sequence[Tensor], Resizer], Sequence[Tensor]]
"""Adds a subgraph's layers, given the iteration if it is a loop's, the carried and the captured."""

_ITERATION = "iteration"


@dataclass(eq=False)
class Subgraph:
    tracer: Tracer
    captured: Sequence[Tensor]
    """What it reads of the graph around it."""
    carried: Sequence[TensorInfo] | None
    """Of a loop, as they enter it. `None` for a branch."""
    outer: Sequence[int]
    """The values of the symbols around it."""
    first: Network | None = field(default=None, repr=False)
    """As it was traced for its first call, until that is compiled."""
    _concrete: dict[tuple[Shape, ...], Network] = field(default_factory=dict, repr=False)

    @property
    def passed(self) -> list[Tensor]:
        """The captured tensors that a call hands over. The others are made again within."""
        return [tensor for tensor in self.captured if _is_passed(tensor)]

    @property
    def infos(self) -> list[TensorInfo]:
        """Of the arguments of its first call."""
        return [*(self.carried or ()), *(tensor.info for tensor in self.passed)]

    def trace(
        self,
        shapes: Sequence[Shape],
        outer: Sequence[int] | None,
        sample: Sample | None,
        tally: limits.Tally | None = None,
    ) -> Network:
        """For arguments of these shapes, and with symbols unless `outer` is `None`.

        `outer` has the values of the symbols around it, and then for a loop the iteration.
        """
        symbols = None if outer is None else Symbols(outer)
        network = Network(symbols, sample)
        network.tally = tally or network.tally
        resize = _resizer(symbols)
        arguments = iter(
            [
                network.input(str(position), info.with_shape(fitted(symbols, shape, usual)))
                for position, (info, shape) in enumerate(zip(self.infos, shapes, strict=True))
                for usual in [map_sizes(info.shape, resize)]
            ]
        )
        tensors = [] if self.carried is None else [self._iteration(network)]
        tensors += [next(arguments) for _ in self.carried or ()]
        for tensor in self.captured:
            if _is_passed(tensor):
                tensors.append(next(arguments))
            elif tensor.producer and not tensor.is_static:
                layer = map_sizes(tensor.producer.layer, resize)
                tensors.append(network.add(layer, name=tensor.producer.name))
            else:
                tensors.append(Tensor(tensor.info, static_value(tensor)))
        for position, result in enumerate(self.tracer(network, tensors, resize)):
            network.output(str(position), result)
        return network

    def evaluate(self, arrays: Sequence[Array], iteration: int = 0) -> list[Array]:
        """Its results in NumPy, where the sizes around it have their current values."""
        feeds = {str(position): array for position, array in enumerate(arrays)}
        feeds[_ITERATION] = np.array(iteration, np.int64)
        sample, shapes = Sample(feeds.__getitem__), tuple(array.shape for array in arrays)
        network = self._concrete.get(shapes) or self.trace(shapes, None, sample)
        network.sample = None
        self._concrete = {} if sample.reads else {shapes: network}
        return [sample.value(network.inputs, tensor) for tensor in network.outputs.values()]

    def _iteration(self, network: Network) -> Tensor:
        if network.symbols is None:
            return network.input(_ITERATION, TensorInfo((), np.int64))
        count = network.symbols.symbol(len(self.outer), least=0)
        return network.add(Sizes(np.dtype(np.int64), (count,), ()), name=_ITERATION)


def fitted(symbols: Symbols | None, shape: Shape, usual: Shape) -> Shape:
    """Binds a shape. A size is the usual one where it has that value, and else a new symbol."""
    if symbols is None:
        return shape
    sizes = usual if len(usual) == len(shape) else (-1,) * len(shape)
    return tuple(
        symbols.equate(number, size) if current(size) == value else symbols.symbol(number)
        for number, value, size in zip(symbols.bind(shape), shape, sizes, strict=True)
    )


def _is_passed(tensor: Tensor) -> bool:
    if tensor.is_static:
        return varies(*tensor.shape)  # An empty one may have sizes of the graph around.
    return not (tensor.producer and isinstance(tensor.producer.layer, FromSizes))


def _resizer(symbols: Symbols | None) -> Resizer:
    if symbols is None:
        return current

    def symbol(number: int) -> int:
        # One that is this small is an outer loop's iteration.
        return symbols.symbol(number, LEAST_SYMBOL * (symbols.values[number] >= LEAST_SYMBOL))

    return lambda size: rebound(size, symbol)
