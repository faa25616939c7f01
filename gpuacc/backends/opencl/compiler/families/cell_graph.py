"""One step of a recurrent layer as a small graph, for a kernel that loops over the steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Index, c
from gpuacc.backends.opencl.compiler.codegen.arguments import Arguments
from gpuacc.backends.opencl.compiler.codegen.block import Block
from gpuacc.graph import Layer, Network, Node, Shape, Tensor, TensorInfo
from gpuacc.layers import ElementwiseBinary, FullyConnected
from gpuacc.layers.recurrent import Recurrent
from gpuacc.passes import optimize
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite


@dataclass(frozen=True, eq=False)
class CellGraph:
    """The layers that `passes/recurrent.py` makes of one step, for one row of the batch."""

    inputs: Mapping[str, Tensor]
    states: Sequence[Tensor]
    next_states: Sequence[Tensor]
    feed: Node
    """The GEMM of the input, which is computed for all time steps at once."""
    invariant: Sequence[Node]
    """The nodes that read only weights."""
    gemvs: Sequence[Node]
    """The GEMVs of the states, in order. They have no bias."""
    others: Sequence[Node]

    @property
    def vectors(self) -> list[Tensor]:
        """The biases and peepholes that `others` read."""
        made = {node.output for node in (self.feed, *self.gemvs, *self.others)}
        read = dict.fromkeys(tensor for node in self.others for tensor in node.inputs)
        return [t for t in read if t not in made and t not in self.states and not t.is_constant]

    @property
    def held(self) -> list[Tensor]:
        """The tensors that a kernel keeps in arrays during one time step."""
        ends = (tensor for node in self.gemvs for tensor in (node.inputs[0], node.output))
        return list(dict.fromkeys([*self.states, *ends, *self.next_states]))

    @property
    def multiply_adds(self) -> int:
        return sum(node.inputs[1].info.size for node in self.gemvs)


@lru_cache(16)
def cell_graph(layer: Recurrent, widths: Shape) -> CellGraph:
    """Builds the graph of one time step, for states of these `widths`."""
    layer = replace(layer, masked=False)
    shapes: dict[str, Shape] = {"input": (1, 1)}
    shapes |= {name: (1, width) for name, width in zip(layer.states, widths, strict=True)}
    shapes |= layer.shapes(1, widths[0], widths[-1])
    network = Network()
    inputs = [network.input(name, TensorInfo(shape)) for name, shape in shapes.items()]
    for name, state in zip(layer.states, network.add_node(layer, inputs).outputs[1:], strict=True):
        network.output(name, state)
    network = rewrite(optimize(network), _bias_apart)

    states = [network.inputs[name] for name in layer.states]
    nodes = network.live_nodes()
    feed = next(node for node in nodes if node.inputs[0] is network.inputs["input"])
    changing, invariant = {feed.output, *states}, []
    for node in nodes:
        if not changing.isdisjoint(node.inputs):
            changing.add(node.output)
        elif node is not feed:
            invariant.append(node)
    stepped = [node for node in nodes if node is not feed and node.output in changing]
    gemvs = [node for node in stepped if isinstance(node.layer, FullyConnected)]
    others = [node for node in stepped if node not in gemvs]
    next_states = list(network.outputs.values())
    return CellGraph(network.inputs, states, next_states, feed, invariant, gemvs, others)


def _bias_apart(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    has_bias = isinstance(layer, FullyConnected) and len(inputs) == 3
    if not has_bias or inputs[0] is graph.network.inputs["input"]:
        return None
    return graph.add(ElementwiseBinary("add"), graph.add(layer, *inputs[:2]), inputs[2])


class CellBlock(Block):
    """Computes a cell's tensors from a kernel's arrays and buffers."""

    def __init__(
        self,
        arguments: Arguments,
        cell: CellGraph,
        arrays: Mapping[Tensor, str],
        buffers: Mapping[Tensor, tuple[Tensor, Index]],
    ) -> None:
        """`buffers` gives the kernel's input that holds a tensor of the cell, and from where."""
        super().__init__(arguments, cell.others)
        self._arrays, self._buffers = arrays, buffers

    def load(self, tensor: Tensor, index: Index, width: int) -> str:
        if tensor in self._buffers:
            tensor, start = self._buffers[tensor]
            index = start + index
        elif tensor in self._arrays and (width == 1 or index.lane_stride == 1):
            return c.load(np.float32, self._arrays[tensor], self.text(index.at_lane(0)), width)
        return super().load(tensor, index, width)
