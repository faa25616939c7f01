"""Builds a network from a TFLite file."""

from __future__ import annotations

from collections.abc import Mapping

from gpuacc.builder import Builder
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.source import Source, reading, refuse_operators
from gpuacc.frontends.tflite import random
from gpuacc.frontends.tflite.file import Signature, TfliteFile
from gpuacc.frontends.tflite.operators import CONVERTERS
from gpuacc.frontends.tflite.state import first_state
from gpuacc.frontends.tflite.walk import CONTROL, Walk, changing, require_few_operators
from gpuacc.graph import Network, Shape, Tensor


class TfliteSource(Source):
    """One signature of a TFLite file. `peers` are other signatures that share its variables."""

    def __init__(self, file: TfliteFile, ends: Signature, *peers: Signature) -> None:
        self.file, self._ends = file, ends
        with reading("the TFLite file"):
            require_few_operators(ends.graph)
            kinds = [op.kind for graph in file.reachable([ends.graph]) for op in graph.operators]
        refuse_operators("TFLite", (k for k in kinds if k not in CONVERTERS and k not in CONTROL))
        self.inputs = {name: ends.graph.tensor(i).declared for name, i in ends.inputs.items()}
        self.outputs = {name: ends.graph.tensor(i).declared for name, i in ends.outputs.items()}
        with reading("the model's variables"):
            roots = [signature.graph for signature in (ends, *peers)]
            self._first_state = state = first_state(file, roots)
            self.variables = {name: state[name] for name in changing(file, roots, state)}
        self.is_cacheable = random.CONVERTERS.keys().isdisjoint(kinds)

    @staticmethod
    def of(content: bytes, signature: str | None = None) -> TfliteSource:
        with reading("the TFLite file"):
            file = TfliteFile(content)
            ends = file.signature(signature)
        return TfliteSource(file, ends)

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        """The stored shapes of the inputs, except those with a placeholder size.

        Converters store 1 for an open dimension, which is a realistic size only for a batch.
        """
        stored = {name: self._ends.graph.tensor(i) for name, i in self._ends.inputs.items()}
        return {
            name: t.info.shape
            for name, t in stored.items()
            if t.info.shape[1:].count(1) == t.declared.shape[1:].count(1)
        }

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        ends = self._ends
        state = {
            name: inputs[name] if name in self.variables else Tensor.of(value)
            for name, value in self._first_state.items()
        }
        walk = Walk(self.file, network, state)
        given = [(index, inputs[name]) for name, index in ends.inputs.items()]
        results = walk.through(ends.graph, given, ends.outputs.values())
        kept = {
            name: Builder(network, name).relabelled(walk.state[name], None)
            for name in self.variables
        }
        for name, tensor in kept.items():
            if tensor.info != inputs[name].info:
                raise UnsupportedError(f"{name} changes from {inputs[name].info} to {tensor.info}")
        return kept | dict(zip(ends.outputs, results, strict=True))
