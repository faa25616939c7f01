"""The front end of networks that are built by hand."""

from __future__ import annotations

from collections.abc import Mapping

from gpuacc.builder.values import value_of
from gpuacc.errors import InputError, ModelError
from gpuacc.frontends.source import Operation, Source
from gpuacc.frontends.validation import require_coordinates, require_indices
from gpuacc.graph import Layer, Network, Tensor
from gpuacc.layers import Gather, GatherElements, GatherNd, Merge, ScatterNd, Switch


class NetworkSource(Source):
    def __init__(self, network: Network) -> None:
        if not network.outputs:
            raise ModelError("the network has no output")
        self._network = network
        self.inputs = {name: tensor.info for name, tensor in network.inputs.items()}
        self.outputs = {name: tensor.info for name, tensor in network.outputs.items()}

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if any(inputs[name].info != info for name, info in self.inputs.items()):
            raise InputError("the input shapes of a Network are fixed when it is built")
        copies = {self._network.inputs[name]: inputs[name] for name in self.inputs}
        cut_off: set[Tensor] = set()
        for node in self._network.live_nodes():
            operands = [copies.get(t, t) for t in node.inputs if t not in cut_off]
            if len(operands) < (1 if isinstance(node.layer, Merge) else len(node.inputs)):
                cut_off.update(node.outputs)
                continue
            if isinstance(node.layer, Merge):
                del operands[1:]
            elif isinstance(node.layer, Switch):
                cut_off.add(node.outputs[0 if value_of(network, operands[1]).item() else 1])
            operands = _with_checked_indices(node.layer, Operation(network, node.name, [*operands]))
            copy = network.add_node(node.layer, operands, node.name)
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        for name, tensor in self._network.outputs.items():
            if tensor in cut_off:
                raise ModelError(f"output {name!r} lies on a branch that a Switch did not take")
        return {name: copies.get(t, t) for name, t in self._network.outputs.items()}


def _with_checked_indices(layer: Layer, op: Operation) -> list[Tensor]:
    """Returns the layer's operands. Indices that are out of range stop a run, as in a file."""
    if isinstance(layer, Gather | GatherElements):
        require_indices(op, 1, op[0].shape[layer.axis], from_end=True)
    elif isinstance(layer, GatherNd | ScatterNd):
        require_coordinates(op, 1, op[0].shape[layer.batch_dims :], from_end=True)
    return op.present()
