"""Walks graphs, subgraphs and function bodies, and hands each node to its converter."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from gpuacc.builder import Builder
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.inlining import CallGraph
from gpuacc.frontends.onnx import old_opsets, sequences
from gpuacc.frontends.onnx.file import Function, Graph, Node, Reference
from gpuacc.frontends.onnx.functions import body_of, has_body
from gpuacc.frontends.onnx.operation import OnnxOperation, Reopen, TensorSequence, Value
from gpuacc.frontends.onnx.operators import CONVERTERS
from gpuacc.frontends.source import translating
from gpuacc.graph import Network, Tensor

DEEPEST_NESTING = 64
NO_LAYERS = frozenset({"Constant", "Identity", "Shape", "Size"})
"""The operators that do not count toward the limit on layers. Any other counts at least once."""
_GOLDEN_RATIO = 0x9E3779B1

_SEQUENCE_LEAVES = (
    "a sequence can be used only within one graph: it cannot be carried through a Loop or Scan, "
    "or be the result of an If or of the model"
)


@dataclass(frozen=True)
class Scope:
    network: Network
    opset: int
    functions: Mapping[str, Function]
    """The functions that the model defines."""
    call_graph: CallGraph[str]
    run_count: Tensor | None = None
    """How often the model has run, if it draws random numbers."""
    tensors: ChainMap[str, Tensor | None] = field(default_factory=ChainMap)
    """The tensors by name. `None` is an optional input that a function was not given."""
    sequences: ChainMap[str, TensorSequence] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the call of the enclosing function."""
    path: tuple[str, ...] = ()
    """The names of the nodes that enclose this scope."""

    def at_opset(self, opset: int) -> Scope:
        return replace(self, opset=opset)

    def trace(self, graph: Graph, inputs: Sequence[Tensor | None], name: str = "") -> list[Tensor]:
        """Adds the layers of a graph, which also sees the tensors of this scope."""
        inner = self._entered(graph, inputs, name)
        results = [inner._required(output) for output in graph.outputs]
        if len(tensors := [x for x in results if isinstance(x, Tensor)]) < len(results):
            raise UnsupportedError(_SEQUENCE_LEAVES)
        return tensors

    def closure(self, graph: Graph) -> tuple[list[Tensor], Reopen]:
        """Returns the tensors that a subgraph captures, and a function to reopen this scope."""
        values = {name: self._read(name) for name in _free_names(graph)}
        groups = [v.items if isinstance(v, TensorSequence) else [v] for v in values.values() if v]
        read = (*(tensor for group in groups for tensor in group), self.run_count)
        captured = list(dict.fromkeys(tensor for tensor in read if tensor))

        def reopen(network: Network, tensors: Sequence[Tensor], iteration: Tensor | None) -> Scope:
            own = dict(zip(captured, tensors, strict=True))
            count = self.run_count and own[self.run_count]
            if count and iteration:  # So that each iteration draws other random numbers.
                op = Builder(network, "/".join((*self.path, "run count")))
                count = op.math(
                    "add", op.math("mul", count, _GOLDEN_RATIO), op.cast(iteration, np.uint32)
                )
            scope = replace(
                self, network=network, run_count=count, tensors=ChainMap(), sequences=ChainMap()
            )
            for name, value in values.items():
                if isinstance(value, TensorSequence):
                    scope._write(name, TensorSequence(tuple(own[item] for item in value.items)))
                else:
                    scope._write(name, value and own[value])
            return scope

        return captured, reopen

    def _entered(self, graph: Graph, inputs: Sequence[Value | None], name: str) -> Scope:
        if len(self.path) > DEEPEST_NESTING:
            raise ModelError(f"functions and subgraphs nest over {DEEPEST_NESTING} deep")
        tally = self.network.tally
        tally.add(1, len(graph.nodes))
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"a graph of {len(graph.inputs)} inputs is given {len(inputs)}")
        path = (*self.path, name) if name else self.path
        tensors = self.tensors.new_child({**graph.constants})
        inner = replace(self, tensors=tensors, sequences=self.sequences.new_child(), path=path)
        for given, value in zip(graph.inputs, inputs, strict=True):
            inner._write(given, value)
        for node in graph.nodes:
            with translating(f"node {node.name!r} ({node.kind})"):
                steps = tally.steps
                inner._convert(inner._resolved(node))
                tally.add(tally.steps == steps and node.kind not in NO_LAYERS)
        return inner

    def _convert(self, node: Node) -> None:
        operands = [self._read(name) if name else None for name in node.inputs]
        results: Sequence[Value | None]
        if node.kind in self.functions:
            self.network.tally.require_room(self.call_graph.calls(node.kind))
            results = self._call(self.functions[node.kind], node, operands)
        elif node.kind == "Identity" and isinstance(operands[0], TensorSequence):
            results = operands
        elif node.kind not in sequences.CONVERTERS and TensorSequence in map(type, operands):
            raise UnsupportedError(_SEQUENCE_LEAVES)
        else:
            op = OnnxOperation(self, node, operands)
            if self.opset < 7:
                op = old_opsets.upgraded(op)
            converted = CONVERTERS[node.kind](op) if node.kind in CONVERTERS else None
            if converted is not None:
                op.refuse_unread()
                results = [converted] if isinstance(converted, Value) else converted
            elif has_body(node.kind, self.opset):
                body = body_of(op.node, op.operands, self.opset)
                results = self._call(body, op.node, [*op.operands])
            else:
                raise UnsupportedError(f"unsupported operator {node.kind}")
        for name, result in zip_longest(node.outputs, results):
            if name and result is None:
                raise UnsupportedError(f"unsupported optional output {name!r}")
            if name:
                self._write(name, result)

    def _call(
        self, function: Function, node: Node, operands: list[Value | None]
    ) -> list[Value | None]:
        if unknown := sorted(set(node.attributes).difference(function.defaults)):
            raise UnsupportedError(f"unsupported attribute {', '.join(unknown)}")
        attributes = {**function.defaults, **node.attributes}
        closed = replace(
            self,
            opset=function.opset,
            tensors=ChainMap(),
            sequences=ChainMap(),
            attributes=attributes,
        )
        omitted = [None] * (len(function.body.inputs) - len(operands))
        inner = closed._entered(function.body, [*operands, *omitted], node.name)
        pairs = zip(function.body.outputs, node.outputs, strict=False)
        return [inner._required(output) if wanted else None for output, wanted in pairs]

    def _resolved(self, node: Node) -> Node:
        if not any(isinstance(value, Reference) for value in node.attributes.values()):
            return node
        values = {
            name: self.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
        }
        return replace(node, attributes={n: v for n, v in values.items() if v is not None})

    def _write(self, name: str, value: Value | None) -> None:
        if isinstance(value, TensorSequence):
            self.sequences[name] = value
        else:
            self.tensors[name] = value

    def _read(self, name: str) -> Value | None:
        # The innermost graph with this name decides whether it is a tensor or a sequence.
        for tensors, lists in zip(self.tensors.maps, self.sequences.maps, strict=True):
            if name in lists or name in tensors:
                return lists.get(name) or tensors[name]
        raise ModelError(f"tensor {name!r} is read, but nothing writes it")

    def _required(self, name: str) -> Value:
        if (tensor := self._read(name)) is None:
            raise ModelError(f"output {name!r} is an input that was omitted")
        return tensor


def _free_names(graph: Graph) -> list[str]:
    """Returns the names that a graph or its subgraphs read, and that it does not define."""
    defined, read = {"", *graph.inputs, *graph.constants}, []
    for node in graph.nodes:
        inner = (value for value in node.attributes.values() if isinstance(value, Graph))
        names = (*node.inputs, *(name for subgraph in inner for name in _free_names(subgraph)))
        read += [name for name in names if name not in defined]
        defined.update(node.outputs)
    return list(dict.fromkeys([*read, *(name for name in graph.outputs if name not in defined)]))
