"""The graph, and its builder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import ModelError
from gpuacc.graph import limits
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.layer import Layer
from gpuacc.graph.nodes import Node, Tensor
from gpuacc.graph.symbols import Symbols
from gpuacc.graph.types import Quantization, TensorInfo


class Network:
    """A model as a graph of layers.

    >>> net = Network()
    >>> x = net.input("x", TensorInfo((1, 8)))
    >>> net.output("y", net.add(FullyConnected(), x, net.constant(weights)))
    """

    def __init__(self, symbols: Symbols | None = None, sample: Sample | None = None) -> None:
        self.symbols = symbols
        """The symbols of the network's sizes. If `None`, it serves one set of shapes and data."""
        self.sample = sample
        """The run that the network is traced for, from which front ends read data-dependent values.
        """
        self.shares_weights = False
        """Whether networks of the same model for other shapes may be compiled beside it."""
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        """Every node comes after the nodes that it reads from."""
        self.tally = limits.Tally()
        """Counts layers against the limits. Front ends also count calls, which may add no layer."""
        self._names: set[str] = set()
        self._members: set[Tensor] = set()

    def continue_from(self, other: Network) -> Self:
        """Takes the symbols and settings of `other`, to hold a part or a rewritten form of it."""
        self.symbols, self.shares_weights = other.symbols, other.shares_weights
        return self

    def input(self, name: str, info: TensorInfo) -> Tensor:
        if name in self.inputs:
            raise ModelError(f"two inputs are named {name!r}")
        if info.is_dynamic:
            raise ModelError(f"input {name!r} is {info}, but a Network needs every dimension")
        limits.require_within_limits(info, f"input {name!r}")
        self.inputs[name] = tensor = Tensor(info)
        self._members.add(tensor)
        return tensor

    def placeholder(self, info: TensorInfo) -> Tensor:
        """Returns a tensor for a loop's argument, to record its body. No live node may read it."""
        self._members.add(tensor := Tensor(info))
        return tensor

    def constant(self, values: ArrayLike, quantization: Quantization | None = None) -> Tensor:
        """Returns a constant with a copy of `values`, so later changes do not reach the model."""
        return Tensor.of(np.array(values), quantization)

    def add(self, layer: Layer, *inputs: Tensor, name: str | None = None) -> Tensor:
        """Applies a layer that has one output."""
        return self.add_node(layer, inputs, name).output

    def add_node(
        self,
        layer: Layer,
        inputs: Sequence[Tensor],
        name: str | None = None,
        origins: tuple[str, ...] = (),
    ) -> Node:
        """Applies a layer that has any number of outputs."""
        name = self.unused_name(name or layer.kind)
        self._require_members(inputs, f"layer {name!r}")
        if reasons := layer.problems([tensor.info for tensor in inputs]):
            raise ModelError(f"{layer.kind} layer {name!r} is invalid: {'; '.join(reasons)}")
        node = Node(layer, tuple(inputs), name, origins or (name,))
        for tensor in node.outputs:
            limits.require_within_limits(tensor.info, f"the output of layer {name!r}")
        self.tally.add(1)
        self.nodes.append(node)
        self._names.add(name)
        self._members.update(node.outputs)
        return node

    def output(self, name: str, tensor: Tensor) -> None:
        if name in self.outputs:
            raise ModelError(f"two outputs are named {name!r}")
        self._require_members([tensor], f"output {name!r}")
        self.outputs[name] = tensor

    def live_nodes(self) -> list[Node]:
        """The nodes that an output or a control layer depends on, in order."""
        needed = set(self.outputs.values())
        live = []
        for node in reversed(self.nodes):
            if node.layer.is_control or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                live.append(node)
        return live[::-1]

    def use_counts(self) -> Counter[Tensor]:
        """How often each tensor is read, by a live node or as an output."""
        reads = Counter(tensor for node in self.live_nodes() for tensor in node.inputs)
        return reads + Counter(self.outputs.values())

    def unused_name(self, name: str) -> str:
        candidate, suffix = name, len(self.nodes)
        while candidate in self._names:
            candidate, suffix = f"{name}#{suffix}", suffix + 1
        return candidate

    def _require_members(self, tensors: Iterable[Tensor], user: str) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise ModelError(f"{user} was given a {type(tensor).__name__}, not a tensor")
            if not tensor.is_constant and tensor not in self._members:
                raise ModelError(f"{user} was given a tensor of another network")
