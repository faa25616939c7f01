"""CpuRef, the reference backend. It runs the unoptimized network in NumPy, layer by layer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.backends.base import Backend, Executable, Progress, Value
from gpuacc.graph import Array, Layer, Network, Tensor, TensorInfo
from gpuacc.graph.evaluate import computed, static_value
from gpuacc.graph.sizes import contains, map_sizes
from gpuacc.layers import PreCompiled
from gpuacc.module.constants import Constant, Keep
from gpuacc.module.expressions import evaluator
from gpuacc.module.format import Deferred, HostLayer, HostLayers

_Call = tuple[Layer, tuple[TensorInfo, ...], tuple[TensorInfo, ...]]


class CpuRef(Backend):
    name = "CpuRef"

    def prepare(
        self, network: Network, progress: Progress | None = None, keep: Keep | None = None
    ) -> Executable:
        return Interpreter(_command(network), network.symbols.values if network.symbols else ())

    def load(
        self, command: HostLayers, sizes: Sequence[int], progress: Progress | None
    ) -> Executable:
        return Interpreter(command, sizes)


def _command(network: Network) -> HostLayers:
    nodes = [node for node in network.live_nodes() if not node.is_static]
    read = (*(tensor for node in nodes for tensor in node.inputs), *network.outputs.values())
    constants = list(dict.fromkeys(tensor for tensor in read if tensor.is_static))
    tensors = [*network.inputs.values(), *constants, *(t for node in nodes for t in node.outputs)]
    # An empty tensor can be both a constant and a node's output. It is then read as the constant.
    numbers = {tensor: number for number, tensor in reversed([*enumerate(tensors)])}
    known: dict[Tensor, Array] = {}
    layers = (
        HostLayer(node.name, node.layer, tuple(numbers[t] for t in node.inputs), node.infos)
        for node in nodes
    )
    return HostLayers(
        tuple(Constant(static_value(tensor, known)) for tensor in constants),
        tuple(map_sizes(layer, lambda size: Deferred(size.expression)) for layer in layers),
        tuple(numbers[tensor] for tensor in network.outputs.values()),
    )


class Interpreter(Executable):
    command: HostLayers

    def __init__(self, command: HostLayers, sizes: Sequence[int]) -> None:
        self.command = command
        self._constants = [np.asarray(constant.values) for constant in command.constants]
        last_reader = {n: at for at, layer in enumerate(command.layers) for n in layer.inputs}
        self._freed = [
            [n for n in layer.inputs if last_reader[n] == at and n not in command.outputs]
            for at, layer in enumerate(command.layers)
        ]
        deferred: dict[Deferred, None] = {}
        map_sizes(command.layers, deferred.setdefault, Deferred)
        self._deferred = list(deferred)
        self._evaluate = evaluator([size.expression for size in deferred])
        self._varying = [contains(layer, Deferred) for layer in command.layers]
        self._first_sizes = list(sizes)
        self._last: tuple[tuple[int, ...] | None, list[_Call]] = None, []
        calls = (row.layer.compiled for row in command.layers if isinstance(row.layer, PreCompiled))
        self._inner = [executable for compiled in calls for executable in compiled.executables]
        self.launches = sum(executable.launches for executable in self._inner)

    def memory(self) -> dict[object, int]:
        return {key: size for inner in self._inner for key, size in inner.memory().items()}

    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Value]:
        values = dict(enumerate([*map(np.asarray, inputs), *self._constants]))
        count, calls = len(values), self._calls(self._first_sizes if sizes is None else sizes)
        for row, call, freed in zip(self.command.layers, calls, self._freed, strict=True):
            results = computed(*call, [values[number] for number in row.inputs])
            values.update(enumerate(results, count))
            count += len(results)
            for number in freed:
                values.pop(number, None)
        # A result may be a view of an input or a constant, so the caller gets a copy.
        return [values[number].copy() for number in self.command.outputs]

    def _calls(self, sizes: Sequence[int]) -> list[_Call]:
        """Returns each layer with its input and output infos, with symbolic sizes evaluated."""
        numbers, (known, calls) = self._evaluate(sizes), self._last
        if numbers != known:
            value_of = dict(zip(self._deferred, numbers, strict=True)).__getitem__
            rows = (
                map_sizes(row, value_of, Deferred) if varies else row
                for row, varies in zip(self.command.layers, self._varying, strict=True)
            )
            calls = [(row.layer, row.infos, row.layer.outputs(row.infos)) for row in rows]
            self._last = numbers, calls
        return calls
