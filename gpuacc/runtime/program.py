"""A network of known shapes, placed and compiled."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.backends.base import Backend, Progress
from gpuacc.graph import Array, Network, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.runtime.partition import partition
from gpuacc.runtime.placement import place, require_placed

_HEAVY_MULTIPLY_ADDS = 100_000


class Program:
    """Refers to tensors by number, so that the network and its weights can be freed."""

    def __init__(
        self, network: Network, backends: Sequence[Backend], progress: Progress | None = None
    ) -> None:
        placed = place(network, backends)
        self.placement = list(placed.values())
        require_placed(self.placement)
        self.heavy_fallbacks = [
            row
            for node, row in placed.items()
            if row.refusals and node.layer.multiply_adds(node.infos) >= _HEAVY_MULTIPLY_ADDS
        ]
        self.outputs = {name: tensor.info for name, tensor in network.outputs.items()}

        numbers: dict[Tensor, int] = {}

        def numbered(tensors: Sequence[Tensor]) -> list[int]:
            return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

        by_name = {backend.name: backend for backend in backends}
        self._inputs = numbered(list(network.inputs.values()))
        self._steps = [
            (
                by_name[p.backend].prepare(p.network, progress),
                numbered(p.inputs),
                numbered(p.outputs),
            )
            for p in partition(network, placed)
        ]
        self.executables = [executable for executable, _, _ in self._steps]
        computed = set(numbers.values()).difference(self._inputs)
        results = list(network.outputs.values())
        self._results = numbered(results)
        self._constants = {numbers[t]: static_value(t) for t in results if t.is_static}
        # An output that is an input, a constant or a repeat is copied: the caller is to own it.
        self._needs_copy = [
            number not in computed
            or number in self._constants
            or number in self._results[:position]
            for position, number in enumerate(self._results)
        ]

    def run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        values = self._constants | dict(zip(self._inputs, arrays, strict=True))
        for executable, inputs, outputs in self._steps:
            results = executable.run([values[number] for number in inputs])
            values.update(zip(outputs, results, strict=True))
        return {
            name: values[number].copy() if copy else values[number]
            for name, number, copy in zip(
                self.outputs, self._results, self._needs_copy, strict=True
            )
        }
