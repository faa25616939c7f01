"""Translates subgraphs operator by operator. A call is inlined, and a loop unrolled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import reading
from gpuacc.frontends.tflite import random
from gpuacc.frontends.tflite.file import StoredOperator, Subgraph, TfliteFile
from gpuacc.frontends.tflite.forecast import DEEPEST_CALL, NO_LAYERS, TfliteForecast
from gpuacc.frontends.tflite.operation import TfliteOperation, relabelled
from gpuacc.frontends.tflite.operators import CONVERTERS
from gpuacc.frontends.tflite.options import Options, items, text
from gpuacc.graph import Network, Tensor, limits
from gpuacc.graph.evaluate import static_value, value_of


class Walk:
    """One pass through a file. `state` holds the current value of each variable, by name."""

    def __init__(self, file: TfliteFile, network: Network, state: Mapping[str, Tensor]) -> None:
        self.state = dict(state)
        self._file, self._network = file, network
        self._forecast = TfliteForecast(network, file)
        self._handles: list[str] = []
        self._depth = 0

    def through(
        self, graph: Subgraph, given: Iterable[tuple[int, Tensor]], wanted: Iterable[int]
    ) -> list[Tensor]:
        """Goes on past an operator that it refuses, so that all of them are named at once."""
        if not self._depth:
            self._forecast.check_root(graph)
        tally = self._network.tally
        tally.add(0, len(graph.operators))
        held = ((index, self.state[name]) for name, index in graph.variables.items())
        tensors = {
            index: relabelled(self._network, tensor, graph.tensor(index).info.quantization)
            for index, tensor in (*given, *held)
        }
        refusals: list[str] = []
        try:
            for position, operator in enumerate(graph.operators):
                try:
                    with reading(f"operator {position} ({operator.kind})"):
                        steps = tally.steps
                        self._convert(graph, operator, tensors)
                        tally.add(tally.steps == steps and operator.kind not in NO_LAYERS)
                except limits.TooLong:
                    raise
                except UnsupportedError as error:
                    refusals.append(str(error))
                    with suppress(UnsupportedError):  # Its readers will name the type again.
                        tensors |= {index: _stand_in(graph, index) for index in operator.outputs}
        except Exception:  # Whatever fails after a refusal may only follow from a stand-in.
            if not refusals:
                raise
        if refusals:
            raise UnsupportedError("\n".join(refusals))
        self.state |= {name: tensors[index] for name, index in graph.variables.items()}
        return [_tensor(graph, index, tensors) for index in wanted]

    def _convert(
        self, graph: Subgraph, operator: StoredOperator, tensors: dict[int, Tensor]
    ) -> None:
        inputs = [None if i == -1 else _tensor(graph, i, tensors) for i in operator.inputs]
        if counter := counter_name(graph, operator):
            inputs.append(self.state[counter])
        infos = [graph.tensor(index).info for index in operator.outputs]
        inner = [graph.tensor(index).info for index in items(operator.table, "Intermediates")]
        name = graph.name(operator.outputs[0]) if infos else operator.kind
        op = TfliteOperation(self._network, name, inputs, infos, Options(operator.table), inner)
        if operator.kind in CONTROL:
            converted = CONTROL[operator.kind](self, op, *self._file.callees(operator, op.options))
        else:
            converted = CONVERTERS[operator.kind](op)
        op.options.refuse_unread()
        if counter:
            self.state[counter] = op.written.pop(-1)
        tensors |= {operator.inputs[position]: value for position, value in op.written.items()}
        results = [converted] if isinstance(converted, Tensor) else converted
        for index, info, result in zip(operator.outputs, infos, results, strict=True):
            if result.info.dtype != info.dtype:
                raise UnsupportedError(f"{result.info.dtype} to {info.dtype} is unsupported")
            tensors[index] = op.relabelled(result, info.quantization)

    def _call(self, graph: Subgraph, arguments: Sequence[Tensor]) -> list[Tensor]:
        if self._depth == DEEPEST_CALL:
            raise ModelError(f"subgraphs call each other more than {DEEPEST_CALL} deep")
        self._network.tally.add(1)
        self._depth += 1
        try:
            return self.through(graph, zip(graph.inputs, arguments, strict=True), graph.outputs)
        finally:
            self._depth -= 1

    def _if(self, op: TfliteOperation, then: Subgraph, otherwise: Subgraph) -> list[Tensor]:
        taken = then if op.value(0).item() else otherwise
        self._forecast.check_call(taken, op.present(1))
        return self._call(taken, op.present(1))

    def _while(self, op: TfliteOperation, condition: Subgraph, body: Subgraph) -> list[Tensor]:
        carried = op.present()
        self._forecast.check_loop(condition, body, carried)
        for iteration in count():
            (goes_on,) = self._call(condition, carried)
            if not value_of(self._network, goes_on, [*carried, *self.state.values()]).item():
                break
            limits.require_iteration(iteration)
            # A counter is folded, or each iteration would count again from the first.
            carried = [
                Tensor(t.info, static_value(t)) if t.producer and t.is_static else t
                for t in self._call(body, carried)
            ]
        return carried

    def _composite(self, op: TfliteOperation, decomposition: Subgraph) -> list[Tensor]:
        op.options.ignore("Name", "CompositeAttributes", "CompositeAttributesFormat", "Version")
        return self._call(decomposition, op.present())

    def _handle(self, op: TfliteOperation) -> Tensor:
        if (name := resource_name(op.options)) not in self._handles:
            self._handles.append(name)
        return Tensor.of(np.int32(self._handles.index(name)))

    def _read(self, op: TfliteOperation) -> Tensor:
        name = self._handles[op.value(0).item()]
        if name not in self.state:
            raise ModelError(f"{name} is read before anything assigns it")
        return self.state[name]

    def _assign(self, op: TfliteOperation) -> list[Tensor]:
        self.state[self._handles[op.value(0).item()]] = op[1]
        return []


CONTROL: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "ASSIGN_VARIABLE": Walk._assign,
    "CALL_ONCE": lambda walk, op, graph: [],  # It ran at load, and gave the first state.
    "IF": Walk._if,
    "READ_VARIABLE": Walk._read,
    "STABLEHLO_COMPOSITE": Walk._composite,
    "VAR_HANDLE": Walk._handle,
    "WHILE": Walk._while,
}


def resource_name(options: Options) -> str:
    container, name = (text(options.get(field, None)) for field in ("Container", "SharedName"))
    return f"resource variable {(container, name)!r}"


def counter_name(graph: Subgraph, operator: StoredOperator) -> str | None:
    """The variable in which an operator that draws random numbers keeps its place."""
    draws = operator.kind in random.CONVERTERS
    return f"random counter {graph.number}:{operator.outputs[0]}" if draws else None


def _tensor(graph: Subgraph, index: int, tensors: dict[int, Tensor]) -> Tensor:
    if index not in tensors:
        stored = graph.tensor(index)
        if stored.data is None:
            raise ModelError(f"tensor {stored.name!r} is read before anything writes it")
        tensors[index] = Tensor(stored.info, stored.data)
    return tensors[index]


def _stand_in(graph: Subgraph, index: int) -> Tensor:
    info = graph.tensor(index).info
    return Tensor(info, np.broadcast_to(np.ones((), info.dtype), info.shape))
