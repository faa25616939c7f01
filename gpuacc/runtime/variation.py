"""Finds the sizes that change from one plan of a model to the next, by comparing the plans."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

from gpuacc.graph import Layer, Network, Node, Tensor
from gpuacc.graph.sizes import Varying


class Variation:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Any] = {}

    def marked(self, network: Network) -> Network:
        """The same network, with each size marked that has had another value before."""
        if not any(node.name in self._seen for node in network.nodes):
            for node in network.nodes:
                self._seen[node.name] = _options(node), [tensor.shape for tensor in node.inputs]
            return network
        marks = {node: self._marks(node) for node in network.nodes}
        shapes = {
            tensor: shape
            for node, (_, input_shapes) in reversed(marks.items())
            for tensor, shape in zip(node.inputs, input_shapes, strict=True)
        }
        result = Network()
        copies = {
            tensor: result.input(name, tensor.info.with_shape(shapes.get(tensor, tensor.shape)))
            for name, tensor in network.inputs.items()
        }
        for node, (options, _) in marks.items():
            for tensor in node.inputs:
                if tensor not in copies:
                    copies[tensor] = Tensor(tensor.info.with_shape(shapes[tensor]), tensor.data)
            layer: Layer = dataclasses.replace(node.layer, **options) if options else node.layer
            copy = result.add_node(layer, [copies[t] for t in node.inputs], node.name, node.origins)
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        for name, tensor in network.outputs.items():
            result.output(name, copies.get(tensor, tensor))
        return result

    def _marks(self, node: Node) -> Any:
        now = _options(node), [tensor.shape for tensor in node.inputs]
        self._seen[node.name] = marks = _compared(now, self._seen.get(node.name))
        return marks


def _options(node: Node) -> dict[str, Any]:
    """Those that may hold sizes."""
    return {name: value for name, value in vars(node.layer).items() if type(value) in (int, tuple)}


def _compared(now: Any, before: Any) -> Any:
    if type(now) is int and isinstance(before, Varying):
        return Varying(now, before.formula)
    if type(now) is not type(before):
        return now
    if type(now) is int:
        return now if now == before else Varying(now, hash((before, now)))
    if type(now) is dict:
        return {name: _compared(value, before.get(name)) for name, value in now.items()}
    if type(now) in (tuple, list) and len(now) == len(before):
        return type(now)(map(_compared, now, before))
    return now
