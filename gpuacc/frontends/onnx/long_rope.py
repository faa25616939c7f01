"""Finds the text length at which a decoder changes its rotary tables, as Phi-3.5 does.

Exporters write this as a comparison of the text's length with a constant. Its result is the
condition of an If or a Where, or is cast and added to the positions.
"""

from __future__ import annotations

import numpy as np

from gpuacc.frontends.onnx.file import Graph, Node

_COMPARISONS = {"Greater": 0, "LessOrEqual": 0, "GreaterOrEqual": -1, "Less": -1}
"""For each comparison, the offset from its constant to the last value before its result changes."""
_RELABELLINGS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOST_NODES = 16
"""The most nodes to follow. A length is only a few nodes from an input."""


def short_rope_length(graph: Graph) -> int | None:
    """Returns the most tokens that get the short tables, or `None` if there is only one set."""
    comparisons = [n for n in graph.nodes if n.kind in _COMPARISONS and len(n.inputs) == 2]
    if not comparisons:
        return None
    lengths = _Lengths(graph)
    for node in comparisons:
        limit, offset = lengths.constant(node.inputs[1]), lengths.offset(node.inputs[0])
        if limit is None or offset is None:
            continue
        # Masks compare the length with 1, to tell a prompt from a later token.
        if (length := limit - offset + _COMPARISONS[node.kind]) > 1:
            return length
    return None


class _Lengths:
    """Follows a graph's scalars back to the attention mask and the positions."""

    def __init__(self, graph: Graph) -> None:
        self._constants = graph.constants
        self._producers = {name: node for node in graph.nodes for name in node.outputs}

    def constant(self, name: str) -> int | None:
        """Returns the tensor's value, if it is one constant integer."""
        node = self._producers.get(name)
        if node and node.kind == "Constant":
            value = next(iter(node.attributes.values()), None)
        else:
            tensor = self._constants.get(name)
            value = tensor.data if tensor and tensor.info.size == 1 else None
        if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iu":
            return int(value.item())
        return value if isinstance(value, int) else None

    def offset(self, name: str) -> int | None:
        """Returns the tensor's value less the text's length, if that is a constant."""
        total = 0
        for _ in range(_MOST_NODES):
            node = self._producers.get(name)
            if not (node and node.inputs):
                return None
            if (offset := self._measured(node)) is not None:
                return total + offset
            if node.kind in ("Add", "Sub") and (term := self.constant(node.inputs[-1])) is not None:
                total += term if node.kind == "Add" else -term
            elif node.kind not in (*_RELABELLINGS, "ReduceMax"):
                return None
            name = node.inputs[0]
        return None

    def _measured(self, node: Node) -> int | None:
        """Returns the offset of a node that takes the length directly from an input."""
        source = self._origin(node.inputs[0])
        if (node.kind, source) == ("ReduceMax", "position_ids"):
            return -1
        if (node.kind, source) == ("ReduceSum", "attention_mask"):
            return 0
        shape = self._producers.get(source)
        is_size = node.kind == "Gather" and shape is not None and shape.kind == "Shape"
        if is_size and shape and shape.inputs == ("attention_mask",):
            return 0 if self.constant(node.inputs[-1]) in (1, -1) else None
        return None

    def _origin(self, name: str) -> str:
        for _ in range(_MOST_NODES):
            node = self._producers.get(name)
            if not (node and node.inputs and node.kind in _RELABELLINGS):
                break
            name = node.inputs[0]
        return name
