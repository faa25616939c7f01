"""Translates subgraphs operator by operator. A call is inlined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.builder import Builder
from gpuacc.builder.blocks import real_matrix
from gpuacc.builder.control import add_if, add_loop
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.inlining import CallGraph
from gpuacc.frontends.source import reading, translating
from gpuacc.frontends.tflite import random
from gpuacc.frontends.tflite.file import StoredOperator, Subgraph, TfliteFile
from gpuacc.frontends.tflite.operation import TfliteOperation
from gpuacc.frontends.tflite.operators import CONVERTERS
from gpuacc.frontends.tflite.options import Options, items, text
from gpuacc.frontends.tflite.tensors import Blocks
from gpuacc.graph import Array, Network, Tensor, limits
from gpuacc.layers.subgraph import Resizer, Tracer

DEEPEST_CALL = 32
NO_LAYERS = frozenset(
    {"ASSIGN_VARIABLE", "CALL_ONCE", "RANK", "READ_VARIABLE", "SHAPE", "VAR_HANDLE"}
)
"""The operators that do not count toward the limit on layers. Any other counts at least once."""


class Walk:
    """One pass through a file. `state` holds the current value of each variable, by name."""

    def __init__(self, file: TfliteFile, network: Network, state: Mapping[str, Tensor]) -> None:
        self.state = dict(state)
        self._file, self._network = file, network
        self._call_graph = CallGraph(self._composites, DEEPEST_CALL)
        self._handles: list[str] = []
        self._depth = 0

    def through(
        self, graph: Subgraph, given: Iterable[tuple[int, Tensor]], wanted: Iterable[int]
    ) -> list[Tensor]:
        """Converts a subgraph, and returns its `wanted` tensors.

        Conversion continues after an unsupported operator, so that one error names them all.
        """
        tally = self._network.tally
        tally.add(0, len(graph.operators))
        held = ((index, self.state[name]) for name, index in graph.variables.items())
        op = Builder(self._network, "Cast")
        tensors = {
            index: op.relabelled(tensor, graph.tensor(index).info.quantization)
            for index, tensor in (*given, *held)
        }
        refusals: list[str] = []
        try:
            for position, operator in enumerate(graph.operators):
                try:
                    with translating(f"operator {position} ({operator.kind})"):
                        steps = tally.steps
                        self._convert(graph, operator, tensors)
                        tally.add(tally.steps == steps and operator.kind not in NO_LAYERS)
                except limits.TooLong:
                    raise
                except UnsupportedError as error:
                    refusals.append(str(error))
                    with suppress(UnsupportedError):  # Its readers will name the type again.
                        tensors |= {index: _stand_in(graph, index) for index in operator.outputs}
        except Exception:  # A failure after a refusal may be caused by a stand-in.
            if not refusals:
                raise
        if refusals:
            raise UnsupportedError("\n".join(refusals))
        self.state |= {name: tensors[index] for name, index in graph.variables.items()}
        return [_tensor(self._network, graph, index, tensors) for index in wanted]

    def _convert(
        self, graph: Subgraph, operator: StoredOperator, tensors: dict[int, Tensor]
    ) -> None:
        inputs = [
            None if i == -1 else _tensor(self._network, graph, i, tensors) for i in operator.inputs
        ]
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
        operands, written, names = op.present(1), self._written(then, otherwise), list(self.state)
        if op[0].is_static:
            return self._call(then if op.value(0).item() else otherwise, operands)

        def side(graph: Subgraph) -> tuple[Tracer, list[Tensor]]:
            def tracer(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
                walk = self._within(network, zip(names, tensors[len(operands) :], strict=True))
                results = walk._call(graph, tensors[: len(operands)])
                return results + [walk.state[name] for name in written]

            return tracer, [*operands, *self.state.values()]

        results = add_if(self._network, op.name, op[0], side(then), side(otherwise))
        return self._without_state(results, written)

    def _while(self, op: TfliteOperation, condition: Subgraph, body: Subgraph) -> list[Tensor]:
        """Converts WHILE. Operands that the body leaves unchanged are captured, not carried."""
        operands, written = op.present(), self._written(condition, body)
        (going,) = self._call(condition, operands)
        places = zip(body.inputs, body.outputs, strict=True)
        moving = [at for at, (before, after) in enumerate(places) if before != after]
        given: dict[int | str, Tensor] = dict([*enumerate(operands), *self.state.items()])
        carried: list[int | str] = [*moving, *written]
        keys = [*carried, *(key for key in given if key not in carried)]

        def tracer(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
            own = dict(zip(keys, tensors[1:], strict=True))
            walk = self._within(network, ((k, x) for k, x in own.items() if isinstance(k, str)))
            results = walk._call(body, [own[at] for at in range(len(operands))])
            again = walk._call(condition, results)
            return [*again, *(results[at] for at in moving), *(walk.state[n] for n in written)]

        tensors = [given[key] for key in keys]
        split = tensors[: len(carried)], tensors[len(carried) :]
        results = add_loop(self._network, op.name, tracer, *split, going=going)
        last = dict(zip(moving, self._without_state(results, written), strict=True))
        return [last.get(at, operand) for at, operand in enumerate(operands)]

    def _within(self, network: Network, state: Iterable[tuple[str, Tensor]]) -> Walk:
        """Returns a copy of this walk that continues in a branch's or a loop body's network."""
        walk = copy(self)
        walk._network, walk.state = network, dict(state)
        return walk

    def _written(self, *graphs: Subgraph) -> list[str]:
        return changing(self._file, graphs, self.state)

    def _without_state(self, results: Sequence[Tensor], names: Sequence[str]) -> list[Tensor]:
        """Stores the last results as the named variables' values, and returns the others."""
        own = len(results) - len(names)
        self.state.update(zip(names, results[own:], strict=True))
        return list(results[:own])

    def _composites(self, graph: Subgraph) -> list[Subgraph]:
        calls = (op for op in graph.operators if op.kind == "STABLEHLO_COMPOSITE")
        return [callee for op in calls for callee in self._file.callees(op)]

    def _composite(self, op: TfliteOperation, decomposition: Subgraph) -> list[Tensor]:
        op.options.ignore("Name", "CompositeAttributes", "CompositeAttributesFormat", "Version")
        self._network.tally.require_room(self._call_graph.calls(decomposition))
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
    """Returns the name of a random operator's counter variable, or `None` for other operators."""
    draws = operator.kind in random.CONVERTERS
    return f"random counter {graph.number}:{operator.outputs[0]}" if draws else None


def changing(file: TfliteFile, roots: Iterable[Subgraph], names: Iterable[str]) -> list[str]:
    """Returns the variables that a run may write. The others are constants."""
    written: set[str | None] = set()
    for graph in file.reachable(roots, but="CALL_ONCE"):
        handles = {
            op.outputs[0]: resource_name(Options(op.table))
            for op in graph.operators
            if op.kind == "VAR_HANDLE"
        }
        assigned = (op.inputs[0] for op in graph.operators if op.kind == "ASSIGN_VARIABLE")
        written.update(graph.variables, dict(counters([graph])), map(handles.get, assigned))
    # A handle that arrives as an argument may be that of any variable.
    return [name for name in names if name in written or None in written]


def counters(graphs: Iterable[Subgraph]) -> list[tuple[str, StoredOperator]]:
    return [(name, op) for g in graphs for op in g.operators if (name := counter_name(g, op))]


def require_few_operators(graph: Subgraph) -> None:
    """Checks a subgraph's operator count against the limits, before the slow work of parsing."""
    tally = limits.Tally()
    tally.add(0, graph.operator_count)
    if graph.operator_count > limits.MOST_STEPS:
        for kind, _ in graph.operator_tables():
            tally.add(kind not in NO_LAYERS)


def _tensor(network: Network, graph: Subgraph, index: int, tensors: dict[int, Tensor]) -> Tensor:
    if index not in tensors:
        stored = graph.tensor(index)
        if stored.data is None:
            raise ModelError(f"tensor {stored.name!r} is read before anything writes it")
        tensors[index] = Tensor(stored.info, stored.data)
        if blocks := stored.blocks:
            with reading(f"tensor {stored.name!r}"):
                tensors[index] = _real(Builder(network, stored.name), graph, stored.data, blocks)
    return tensors[index]


def _real(op: Builder, graph: Subgraph, values: Array, blocks: Blocks) -> Tensor:
    def table(index: int, dtype: DTypeLike) -> Array:
        if (data := graph.tensor(index).data) is None:
            raise ModelError("its scales or zero points are not constant")
        return data.astype(dtype).reshape(len(values), math.ceil(values.shape[1] / blocks.size))

    scales = table(blocks.scales, np.float32)
    zeros = table(blocks.zero_points, np.int8) if blocks.zero_points >= 0 else None
    return real_matrix(op, values, scales, zeros, blocks.size)


def _stand_in(graph: Subgraph, index: int) -> Tensor:
    info = graph.tensor(index).info
    return Tensor(info, np.broadcast_to(np.ones((), info.dtype), info.shape))
