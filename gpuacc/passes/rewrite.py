"""Rebuilds a network node by node, letting rules replace each layer as it is added."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gpuacc.builder import Builder
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.graph import Layer, Network, Node, Tensor
from gpuacc.graph.sizes import as_key, current
from gpuacc.passes.provenance import Rewritten

Replacement: TypeAlias = Tensor | Sequence[Tensor] | None
Rule: TypeAlias = Callable[["Rewriter", Layer, Sequence[Tensor]], Replacement]
"""A function that returns a layer's replacement, or `None` to leave the layer to other rules."""
Entry: TypeAlias = Callable[["Rewriter", str, Tensor], Tensor]
"""A function that declares a named input, and returns the tensor that replaces the old one."""


class Rewriter(Builder):
    """The network under construction. Rules also see the layers that rules add."""

    network: Rewritten

    def __init__(self, rules: Sequence[Rule], original: Network) -> None:
        super().__init__(Rewritten().continue_from(original), "")
        self.uses: Counter[Tensor] = Counter()
        self.folded: dict[tuple[Layer, tuple[Tensor, ...]], Sequence[Tensor]] = {}
        """The results of constant folding, so that layers with the same weights share one copy."""
        self._rules = rules
        self._added: dict[tuple[Layer, tuple[object, ...]], Node] = {}

    def add_all(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        for rule in self._rules if inputs else ():
            if (results := rule(self, layer, inputs)) is not None:
                return (results,) if isinstance(results, Tensor) else tuple(results)
        key = (as_key(layer), tuple(map(identity_of, inputs)))
        if key not in self._added:
            name = f"{self.origins[-1]}/{len(self._added)}"
            self._added[key] = self.network.add_node(layer, inputs, name, self.origins)
        return self._added[key].outputs

    def sole_producer(self, tensor: Tensor) -> Node | None:
        """Returns the node that makes `tensor`, if nothing but the current layer reads it."""
        return tensor.producer if self.uses[tensor] == 1 else None

    def absorb(self, node: Node) -> None:
        """Notes that the layers added from here on also do the work of `node`."""
        self.origins = tuple(dict.fromkeys(node.origins + self.origins))


def identity_of(tensor: Tensor) -> object:
    """Returns a tensor's key for merging equal nodes. Equal one-element constants share a key."""
    return tensor if tensor.number is None else (tensor.info, tensor.number.tobytes())


def _rewritten(graph: Rewriter, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    try:
        return graph.add_all(node.layer, *inputs)
    except (ModelError, UnsupportedError):
        # A rule may need the elements that this run lacks. Asking guards the results to be empty,
        # and then folding takes them.
        if not node.varies or any(current(y.info.size) or y.info.size for y in node.outputs):
            raise
        return graph.add_all(node.layer, *inputs)


def rewrite(network: Network, *rules: Rule, entry: Entry | None = None) -> Rewritten:
    graph, uses = Rewriter(rules, network), network.use_counts()
    new = {
        old: entry(graph, name, old) if entry else graph.network.input(name, old.info)
        for name, old in network.inputs.items()
    }
    for node in network.live_nodes():
        graph.origins = node.origins
        results = _rewritten(graph, node, [new.get(tensor, tensor) for tensor in node.inputs])
        for position, (old, result) in enumerate(zip(node.outputs, results, strict=True)):
            assert (old.shape, old.info.dtype) == (result.shape, result.info.dtype), node
            new[old] = result
            graph.network.inherit(result, network, node, position)
            graph.uses[result] += uses[old]
    for name, old in network.outputs.items():
        graph.network.output(name, new.get(old, old))
    return graph.network
