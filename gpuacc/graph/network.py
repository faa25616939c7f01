"""The graph, and its builder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import ModelError
from gpuacc.graph import limits
from gpuacc.graph.layer import Layer
from gpuacc.graph.types import Array, Quantization, Shape, TensorInfo


@dataclass(eq=False)
class Tensor:
    """A value in a network: an input, a constant (with `data`) or a result (with `producer`)."""

    info: TensorInfo
    data: Array | None = field(default=None, repr=False)
    producer: Node | None = field(default=None, repr=False)

    @staticmethod
    def of(values: ArrayLike, quantization: Quantization | None = None) -> Tensor:
        """A constant that shares the memory of `values`."""
        data = np.asarray(values)
        info = TensorInfo(data.shape, data.dtype, quantization)
        return Tensor(info, data.astype(info.dtype, copy=False))

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def is_static(self) -> bool:
        """Whether the value is the same in every run."""
        if self.data is not None or self.info.size == 0:
            return True
        return self.producer is not None and self.producer.is_static


@dataclass(eq=False)
class Node:
    """A layer applied to tensors."""

    layer: Layer
    inputs: tuple[Tensor, ...] = field(repr=False)
    name: str
    origins: tuple[str, ...]
    """The names of the model's own layers whose work this node does."""
    outputs: tuple[Tensor, ...] = field(init=False, repr=False)
    is_static: bool = field(init=False)

    def __post_init__(self) -> None:
        self.outputs = tuple(Tensor(info, producer=self) for info in self.layer.outputs(self.infos))
        self.is_static = self.layer.folds and all(tensor.is_static for tensor in self.inputs)

    @property
    def infos(self) -> tuple[TensorInfo, ...]:
        return tuple(tensor.info for tensor in self.inputs)

    @property
    def output(self) -> Tensor:
        """The result of a layer that has just one."""
        (output,) = self.outputs
        return output


Resolver: TypeAlias = Callable[[Tensor, Sequence[Tensor]], Array]


class Network:
    """A model as a graph of layers with known shapes.

    >>> net = Network()
    >>> x = net.input("x", TensorInfo((1, 8)))
    >>> net.output("y", net.add(FullyConnected(), x, net.constant(weights)))
    """

    def __init__(self, resolver: Resolver | None = None) -> None:
        self.resolver = resolver
        """For front ends: gives the value, in the current run, of a tensor that is not static."""
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        """Every node comes after the nodes that it reads from."""
        self.tally = limits.Tally()
        """Front ends add the calls and iterations of loops, which may add no layer."""
        self.asked: list[Tensor] = []
        """The tensors whose values a front end has looked at."""
        self._names: set[str] = set()
        self._members: set[Tensor] = set()

    def input(self, name: str, info: TensorInfo) -> Tensor:
        if name in self.inputs:
            raise ModelError(f"two inputs are named {name!r}")
        if info.is_dynamic:
            raise ModelError(f"input {name!r} is {info}, but a Network needs every dimension")
        limits.require_within_limits(info, f"input {name!r}")
        self.inputs[name] = tensor = Tensor(info)
        self._members.add(tensor)
        return tensor

    def constant(self, values: ArrayLike, quantization: Quantization | None = None) -> Tensor:
        """A copy of `values`, so that later changes to them do not reach the model."""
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
        name = self._unused(name or layer.kind)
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
        """The nodes that some output depends on, in order."""
        needed = set(self.outputs.values())
        live = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                live.append(node)
        return live[::-1]

    def use_counts(self) -> Counter[Tensor]:
        """How often each tensor is read, by a live node or as an output."""
        reads = Counter(tensor for node in self.live_nodes() for tensor in node.inputs)
        return reads + Counter(self.outputs.values())

    def _unused(self, name: str) -> str:
        candidate, suffix = name, len(self.nodes)
        while candidate in self._names:
            candidate, suffix = f"{name}#{suffix}", suffix + 1
        return candidate

    def _require_members(self, tensors: Iterable[Tensor], user: str) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise ModelError(f"{user} was given a {type(tensor).__name__}, not a tensor")
            if tensor.data is None and tensor not in self._members:
                raise ModelError(f"{user} was given a tensor of another network")
