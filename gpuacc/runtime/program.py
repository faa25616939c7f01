"""A network of known shapes, placed and compiled."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.cpuref import CpuRef
from gpuacc.graph import Array, Network, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.runtime.partition import HOST, partition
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
        numbers: dict[Tensor, int] = {}

        def numbered(tensors: Sequence[Tensor]) -> list[int]:
            return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

        by_name = {backend.name: backend for backend in backends} | {HOST: CpuRef()}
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
        results = list(network.outputs.values())
        self._results = numbered(results)
        self._constants = {numbers[t]: static_value(t) for t in results if t.is_static}

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """A constant result is copied, since the caller is to own it."""
        values = {number: array.copy() for number, array in self._constants.items()}
        values.update(zip(self._inputs, arrays, strict=True))
        for executable, inputs, outputs in self._steps:
            results = executable.run([values[number] for number in inputs])
            values.update(zip(outputs, results, strict=True))
        return [values[number] for number in self._results]
