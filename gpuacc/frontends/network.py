"""The front end of networks that are built by hand."""

from __future__ import annotations

from collections.abc import Mapping

from gpuacc.errors import InputError, ModelError
from gpuacc.frontends.source import Source
from gpuacc.graph import Network, Tensor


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
        for node in self._network.live_nodes():
            copy = network.add_node(node.layer, [copies.get(t, t) for t in node.inputs], node.name)
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        return {name: copies.get(t, t) for name, t in self._network.outputs.items()}
