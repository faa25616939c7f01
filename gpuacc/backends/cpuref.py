"""CpuRef: the network as it was read, layer by layer in NumPy. It judges the other backends."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.backends.base import Backend, Executable, Progress
from gpuacc.graph import Array, Network, Tensor
from gpuacc.graph.evaluate import evaluate, static_value
from gpuacc.layers import PreCompiled


class CpuRef(Backend):
    name = "CpuRef"

    def prepare(self, network: Network, progress: Progress | None = None) -> Executable:
        return Interpreter(network)


class Interpreter(Executable):
    def __init__(self, network: Network) -> None:
        self._inputs, self._outputs = list(network.inputs.values()), list(network.outputs.values())
        self._nodes = [node for node in network.live_nodes() if not node.is_static]
        self._last_reader = {tensor: node for node in self._nodes for tensor in node.inputs}
        calls = [n.layer.compiled for n in self._nodes if isinstance(n.layer, PreCompiled)]
        inner = [executable for compiled in calls for executable in compiled.executables]
        self.launches = sum(executable.launches for executable in inner)
        self.device_bytes = sum(executable.device_bytes for executable in set(inner))
        known: dict[Tensor, Array] = {}
        self._constants = {
            tensor: static_value(tensor, known)
            for tensor in (*self._last_reader, *self._outputs)
            if tensor.is_static
        }

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for node in self._nodes:
            results = evaluate(node, [values[tensor] for tensor in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
            for tensor in set(node.inputs).difference(self._outputs):
                if self._last_reader[tensor] is node:
                    del values[tensor]
        # A result may be a view of an input or of a constant, and the caller is to own it.
        return [values[tensor].copy() for tensor in self._outputs]
