"""The forecast's walk through TFLite subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TypeAlias

import numpy as np

from gpuacc.errors import GpuAccError
from gpuacc.frontends.forecast import Forecast, Known, calculated, converted, fitted
from gpuacc.frontends.source import reading
from gpuacc.frontends.tflite import recurrent
from gpuacc.frontends.tflite.file import StoredOperator, Subgraph, TfliteFile
from gpuacc.frontends.tflite.options import Options
from gpuacc.graph import Network, Tensor, limits

DEEPEST_CALL = 32
NO_LAYERS = frozenset(
    {"ASSIGN_VARIABLE", "CALL_ONCE", "RANK", "READ_VARIABLE", "SHAPE", "VAR_HANDLE"}
)
"""Every other operator counts as a step at least."""

_ARITHMETIC = {
    kind: kind.lower().removeprefix("logical_")
    for kind in (
        *("ADD", "SUB", "MUL", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"),
        *("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    )
}

_Rule: TypeAlias = Callable[[list[Known]], Sequence[Known]]


@dataclass(frozen=True)
class _Outline:
    """A subgraph as plain data, since the flatbuffer is slow to read."""

    steps: int
    constants: dict[int, Known]
    operators: list[tuple[list[int], list[int], _Rule | None]]
    """What each reads, what it writes, and what is known of that."""


class TfliteForecast(Forecast):
    def __init__(self, network: Network, file: TfliteFile) -> None:
        super().__init__(network, DEEPEST_CALL)
        self._file = file
        self._outlines: dict[Subgraph, _Outline] = {}

    def check_call(self, graph: Subgraph, arguments: Sequence[Tensor]) -> None:
        with self.looking_ahead():
            self._call(graph, [*map(self.known, arguments)])

    def check_loop(self, condition: Subgraph, body: Subgraph, carried: Sequence[Tensor]) -> None:
        with self.looking_ahead():
            self._while(condition, body, [*map(self.known, carried)])

    def check_root(self, graph: Subgraph) -> None:
        if any(operator.kind in _CALLING for operator in graph.operators):
            with self.looking_ahead():
                self._call(graph, [], is_root=True)

    def _call(self, graph: Subgraph, arguments: list[Known], is_root: bool = False) -> list[Known]:
        outline = self._outlines.get(graph) or self._outline(graph)
        self.enter(outline.steps + (not is_root), len(outline.operators))
        known = outline.constants | dict(zip(graph.inputs, arguments, strict=False))
        for reads, writes, rule in outline.operators:
            results = rule([known.get(index) for index in reads]) if rule else ()
            for position, index in enumerate(writes):
                known[index] = results[position] if position < len(results) else None
        self.leave()
        return [known.get(index) for index in graph.outputs]

    def _if(self, then: Subgraph, other: Subgraph, operands: list[Known]) -> list[Known]:
        condition, *arguments = operands or [None]
        return self.branch(condition, *(partial(self._call, g, arguments) for g in (then, other)))

    def _while(self, condition: Subgraph, body: Subgraph, carried: list[Known]) -> list[Known]:
        for turn in count():
            (goes_on,) = fitted(self._call(condition, carried), 1)
            if not isinstance(goes_on, np.generic):
                return []
            if not goes_on:
                break
            limits.require_iteration(turn)
            carried = self._call(body, carried)
        return carried

    def _outline(self, graph: Subgraph) -> _Outline:
        operators = []
        for op in graph.operators:
            states = op.inputs if op.kind in recurrent.CONVERTERS else []
            reads = [index for index in op.inputs if index != -1]
            operators.append((reads, op.outputs + states, self._rule(graph, op)))
        read = {index for reads, _, rule in operators if rule for index in reads}
        made = {*graph.inputs, *graph.variables.values()}
        made.update(index for _, writes, _ in operators for index in writes)
        constants = {i: self._constant(graph, i) for i in read.union(graph.outputs) - made}
        steps = sum(op.kind not in NO_LAYERS and op.kind not in _CALLING for op in graph.operators)
        self._outlines[graph] = outline = _Outline(steps, constants, operators)
        return outline

    def _rule(self, graph: Subgraph, op: StoredOperator) -> _Rule | None:
        try:
            with reading(op.kind):
                if op.kind in _CALLING:
                    return partial(_CALLING[op.kind], self, *self._file.callees(op))
                if op.kind != "CAST" and op.kind not in _ARITHMETIC:
                    return None
                infos = [graph.tensor(index).info for index in (*op.inputs, *op.outputs)]
                is_fused = op.kind in ("ADD", "SUB", "MUL") and Options(op.table).get(
                    "FusedActivationFunction"
                )
        except GpuAccError:  # Translating names the fault.
            return None
        if is_fused or not infos or any(info.quantization for info in infos):
            return None
        if op.kind == "CAST":
            return lambda operands: [converted(x, infos[-1].dtype.type) for x in operands]
        function = _ARITHMETIC[op.kind]
        return lambda operands: (calculated(function, operands),)

    def _constant(self, graph: Subgraph, index: int) -> Known:
        try:
            with reading("a constant"):
                stored = graph.tensor(index)
        except GpuAccError:
            return None
        return None if stored.data is None else self.known(Tensor(stored.info, stored.data))


_CALLING: dict[str, Callable[..., list[Known]]] = {
    "IF": TfliteForecast._if,
    "STABLEHLO_COMPOSITE": TfliteForecast._call,
    "WHILE": TfliteForecast._while,
}


def require_few_operators(graph: Subgraph) -> None:
    """Counts them before they are read, which takes far longer."""
    tally = limits.Tally()
    tally.add(0, graph.operator_count)
    if graph.operator_count > limits.MOST_STEPS:
        for kind, _ in graph.operator_tables():
            tally.add(kind not in NO_LAYERS)
