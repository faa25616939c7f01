"""Which of the model's own tensors a rewritten tensor holds, and in what layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.graph import Array, Network, Node, Shape, Tensor
from gpuacc.layers import Reshape, Transpose


@dataclass(frozen=True)
class Provenance:
    """An output of one of the model's layers."""

    layer: str
    position: int
    views: tuple[tuple[Shape, Shape], ...] = ()
    """From the model's layout to the holder's: each is a shape to take, then an order of axes."""
    is_partial: bool = False
    """Whether the holder has it beside others. Only its storage type then follows from this."""

    def as_held(self, values: Array) -> Array:
        """The elements in the holder's order."""
        for shape, order in self.views:
            values = values.reshape(shape).transpose(order)
        return values.ravel()

    def as_in_model(self, values: Array, shape: Shape) -> Array:
        for before, order in reversed(self.views):
            values = values.reshape([before[axis] for axis in order]).transpose(np.argsort(order))
        return values.reshape(shape)


class Rewritten(Network):
    def __init__(self) -> None:
        super().__init__()
        self.provenance: defaultdict[Tensor, list[Provenance]] = defaultdict(list)
        """Empty for what a layer makes on the way to its outputs."""
        self.repacked: dict[object, tuple[Tensor, Tensor]] = {}
        """By `weights_key`: constant weights, and the same values as a kernel has them packed."""

    def note_repacked(self, weights: Tensor, packed: Tensor) -> None:
        if weights.data is not None and packed.data is not None:
            self.repacked[weights_key(weights)] = weights, packed

    def inherit(self, tensor: Tensor, network: Network, node: Node, position: int) -> None:
        """Notes that `tensor` equals an output of a node of the network before."""
        held = [Provenance(node.name, position)]
        if isinstance(network, Rewritten):
            held = network.provenance[node.outputs[position]]
        # A view may never be computed, so what it views holds the same values.
        while source := tensor.producer:
            known = {(h.layer, h.position) for h in self.provenance[tensor]}
            held = [h for h in held if (h.layer, h.position) not in known]
            self.provenance[tensor] += held
            if isinstance(source.layer, Transpose):
                back = tensor.shape, tuple(np.argsort(source.layer.order).tolist())
                held = [replace(h, views=(*h.views, back)) for h in held]
            elif not isinstance(source.layer, Reshape):
                break
            tensor = source.inputs[0]

    def join(self, tensor: Tensor, network: Rewritten, parts: Sequence[Tensor]) -> None:
        """Notes that `tensor` holds these tensors of the network before, side by side."""
        held = (h for part in parts for h in network.provenance[part])
        self.provenance[tensor] = [replace(h, is_partial=True) for h in held]


def weights_key(constant: Tensor) -> object:
    """Is equal for tied weights, which a front end gives as views of one array."""
    matrix = np.asarray(constant.data)
    return matrix.ctypes.data, matrix.shape, matrix.strides, matrix.dtype


def provenance_of(network: Network, tensor: Tensor) -> list[Provenance]:
    """What it holds whole."""
    return [h for h in contents_of(network, tensor) if not h.is_partial]


def contents_of(network: Network, tensor: Tensor) -> list[Provenance]:
    """Its own, or else those of what it is a view of."""
    if not isinstance(network, Rewritten):
        return []
    source = tensor.producer
    if network.provenance[tensor] or not (source and isinstance(source.layer, Reshape | Transpose)):
        return network.provenance[tensor]
    held = contents_of(network, source.inputs[0])
    if isinstance(source.layer, Reshape):
        return held
    return [
        replace(h, views=(*h.views, (source.inputs[0].shape, source.layer.order))) for h in held
    ]
