"""The forecast's walk through ONNX graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx

from gpuacc.frontends.forecast import FOLLOWED_TYPES, Forecast, Known, calculated, converted, fitted
from gpuacc.frontends.onnx.file import Function, Graph, Node
from gpuacc.graph import Network, Tensor, limits

DEEPEST_NESTING = 64
NO_LAYERS = frozenset({"Constant", "Identity", "Shape", "Size"})
"""Every other operator counts as a step at least."""

_CONTROL = frozenset({"If", "Loop", "Scan"})
_ARITHMETIC = {
    kind: kind.lower()
    for kind in ("Add", "And", "Equal", "Greater", "Less", "Mul", "Not", "Or", "Sub")
} | {"GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal"}
_CASTS: dict[int, type[np.generic]] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(t)): t for t in FOLLOWED_TYPES
}


class _Names(dict[str, Known]):
    """What is known in one graph. Any other name is looked up outside it."""

    def __init__(self, outside: Callable[[str], Known]) -> None:
        self._outside = outside

    def __missing__(self, name: str) -> Known:
        self[name] = known = self._outside(name) if name else None
        return known


class OnnxForecast(Forecast):
    def __init__(self, network: Network, functions: Mapping[str, Function]) -> None:
        super().__init__(network, DEEPEST_NESTING)
        self._functions = functions
        self._summaries: dict[int, tuple[int, dict[str, Known]]] = {}

    def check_graph(
        self, graph: Graph, inputs: Sequence[Tensor | None], outer: Mapping[str, Tensor | None]
    ) -> None:
        with self.looking_ahead():
            self._graph(graph, [*map(self.known, inputs)], lambda name: self.known(outer.get(name)))

    def check_node(self, node: Node, tensors: Mapping[str, Tensor | None]) -> None:
        with self.looking_ahead():
            self._node(node, _Names(lambda name: self.known(tensors.get(name))))

    def _graph(
        self, graph: Graph, inputs: Sequence[Known], outside: Callable[[str], Known]
    ) -> list[Known]:
        steps, constants = self._summaries.get(id(graph)) or self._summary(graph)
        self.enter(steps, len(graph.nodes))
        names = _Names(outside)
        names.update(constants)
        names.update(zip(graph.inputs, fitted(inputs, len(graph.inputs)), strict=True))
        for node in graph.nodes:
            results = self._node(node, names)
            for position, name in enumerate(node.outputs):
                if name:
                    names[name] = results[position] if position < len(results) else None
        self.leave()
        return [names[name] for name in graph.outputs]

    def _summary(self, graph: Graph) -> tuple[int, dict[str, Known]]:
        """The steps of a graph without what it calls, and its constants."""
        free = NO_LAYERS | _CONTROL
        steps = sum(n.kind not in free and n.kind not in self._functions for n in graph.nodes)
        constants = {name: self.known(tensor) for name, tensor in graph.constants.items()}
        self._summaries[id(graph)] = summary = 1 + steps, constants
        return summary

    def _node(self, node: Node, names: _Names) -> Sequence[Known]:
        kind, attributes = node.kind, node.attributes
        if function := self._functions.get(kind):
            return self._graph(function.body, [names[n] for n in node.inputs], lambda _: None)
        if kind in _ARITHMETIC:
            return [calculated(_ARITHMETIC[kind], [names[name] for name in node.inputs])]
        if kind == "Constant":
            return [self._constant(attributes)]
        if kind not in _CONTROL and kind not in ("Identity", "Cast"):
            return ()
        first, *others = [names[name] for name in node.inputs] or [None]
        if kind == "Identity":
            return [first]
        if kind == "Cast":
            to = attributes.get("to")
            return [converted(first, _CASTS.get(to) if isinstance(to, int) else None)]
        fields = ("then_branch", "else_branch") if kind == "If" else ("body",)
        graphs = [attributes.get(field) for field in fields]
        bodies = [
            partial(self._graph, g, outside=names.__getitem__) for g in graphs if type(g) is Graph
        ]
        if len(bodies) < len(fields):
            return ()
        if kind == "If":
            return self.branch(first, partial(bodies[0], ()), partial(bodies[1], ()))
        return (_loop if kind == "Loop" else _scan)(node, [first, *others], bodies[0])

    def _constant(self, attributes: Mapping[str, Any]) -> Known:
        value = attributes.get("value", attributes.get("value_int"))
        if isinstance(value, np.ndarray):
            return value.flat[0] if value.size == 1 and value.dtype.type in FOLLOWED_TYPES else None
        return np.int64(value) if isinstance(value, int) else None


def _loop(node: Node, operands: list[Known], body: Callable[..., list[Known]]) -> list[Known]:
    trips, going = fitted(operands, 2)
    carried = [known for name, known in zip(node.inputs, operands, strict=False) if name]
    has_trips, has_condition = (bool(name) for name in (*node.inputs, "", "")[:2])
    del carried[: has_trips + has_condition]
    going = going if has_condition else np.True_
    if has_trips and not isinstance(trips, np.generic):
        return []
    most = trips.item() if isinstance(trips, np.generic) else np.inf
    for turn in count():
        if turn < most and not isinstance(going, np.generic):
            return []
        if not (turn < most and going):
            break
        limits.require_iteration(turn)
        going, *carried = fitted(body([np.int64(turn), np.True_, *carried]), 1 + len(carried))
    return carried


def _scan(node: Node, operands: list[Known], body: Callable[..., list[Known]]) -> list[Known]:
    """In opset 8 an omitted input comes first, and the lengths are not followed."""
    scanned = node.attributes.get("num_scan_inputs")
    if not (all(node.inputs) and isinstance(scanned, int) and 0 < scanned <= len(operands)):
        return []
    axes, state = node.attributes.get("scan_input_axes", (0,) * scanned), operands[:-scanned]
    if not isinstance(axes, tuple):
        return []
    length, items = None, list[Known]()
    for shape, axis in zip(operands[-scanned:], axes, strict=False):
        items.append(None)
        if isinstance(shape, tuple) and -len(shape) <= axis < len(shape):
            rest = list(shape)
            length = rest.pop(axis)
            items[-1] = tuple(rest)
    if length is None:
        return []
    limits.require_iteration(length - 1)
    for _ in range(length):
        state = fitted(body(state + items), len(state))
    return state
