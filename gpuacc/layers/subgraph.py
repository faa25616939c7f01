"""The body of a loop or a branch, which is traced apart from the graph around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo, limits
from gpuacc.graph.evaluate import Sample, static_value
from gpuacc.graph.sizes import current, map_sizes, rebound, varies
from gpuacc.graph.symbols import Symbols, settled
from gpuacc.layers.size_tensors import FromSizes, Sizes

Resizer: TypeAlias = Callable[[Any], int]
"""A function that maps a size in the enclosing graph to the same size in the subgraph."""
Tracer: TypeAlias = Callable[[Network, Sequence[Tensor], Resizer], Sequence[Tensor]]
"""A function that adds a subgraph's layers to a network, and returns its results.

Its tensors are a loop's iteration and carried values, if any, and then the captured tensors.
"""

_ITERATION = "iteration"


@dataclass(eq=False)
class Subgraph:
    tracer: Tracer
    captured: Sequence[Tensor]
    """The tensors that the subgraph reads from the enclosing graph."""
    carried: Sequence[TensorInfo] | None
    """The infos of a loop's carried values on entry, or `None` for a branch."""
    outer: Sequence[int]
    """The values of the enclosing graph's symbols."""
    first: Network | None = field(default=None, repr=False)
    """The network that was traced for the first call. It is dropped once it is compiled."""
    _concrete: dict[tuple[Shape, ...], Network] = field(default_factory=dict, repr=False)

    @property
    def passed(self) -> list[Tensor]:
        """The captured tensors that a call passes. The subgraph rebuilds the others itself."""
        return [tensor for tensor in self.captured if _is_passed(tensor)]

    @property
    def infos(self) -> list[TensorInfo]:
        """The infos of the first call's arguments."""
        return [*(self.carried or ()), *(tensor.info for tensor in self.passed)]

    def trace(
        self,
        shapes: Sequence[Shape],
        outer: Sequence[int] | None,
        sample: Sample | None,
        tally: limits.Tally | None = None,
    ) -> Network:
        """Traces the subgraph for arguments of these shapes, with symbols unless `outer` is `None`.

        `outer` has the values of the enclosing graph's symbols, and then for a loop the iteration.
        """
        before = replace(tally or limits.Tally())

        def attempt(symbols: Symbols | None) -> Network:
            network = Network(symbols, sample and sample.afresh() if symbols else sample)
            network.tally = tally or network.tally
            vars(network.tally).update(vars(before))
            return self._traced_into(network, shapes)

        return attempt(None) if outer is None else settled(attempt, outer)

    def _traced_into(self, network: Network, shapes: Sequence[Shape]) -> Network:
        symbols = network.symbols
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
        """Runs the subgraph in NumPy, with the enclosing graph's sizes at their current values."""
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
        count = network.symbols.symbol(len(self.outer))
        return network.add(Sizes(np.dtype(np.int64), (count,), ()), name=_ITERATION)


class Unknown(int):
    """A size in this run that other runs need not share, and that no expression gives."""


def fitted(symbols: Symbols | None, shape: Shape, usual: Shape) -> Shape:
    """Binds a symbol to each size of `shape`, and returns the symbolic shape.

    A size whose value equals that in `usual` is guarded to stay so, unless that one is `Unknown`.
    """
    if symbols is None:
        return shape
    sizes = usual if len(usual) == len(shape) else (-1,) * len(shape)
    return tuple(
        symbols.symbol(number)
        if isinstance(size, Unknown) or current(size) != value
        else symbols.equate(number, size)
        for number, value, size in zip(symbols.bind(shape), shape, sizes, strict=True)
    )


def _is_passed(tensor: Tensor) -> bool:
    if tensor.is_static:
        return varies(*tensor.shape)  # An empty constant may have the enclosing graph's sizes.
    return not (tensor.producer and isinstance(tensor.producer.layer, FromSizes))


def _resizer(symbols: Symbols | None) -> Resizer:
    if symbols is None:
        return current
    return lambda size: rebound(size, symbols.symbol)
