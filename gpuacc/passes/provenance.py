"""Tracks which of the model's original tensors a rewritten tensor holds, and in what layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.graph import Array, Network, Node, Shape, Tensor
from gpuacc.graph.nodes import LazyConstant
from gpuacc.layers import Reshape, Transpose


@dataclass(frozen=True)
class Provenance:
    """An output of one of the model's layers."""

    layer: str
    position: int
    views: tuple[tuple[Shape, Shape], ...] = ()
    """The (reshape, transpose) pairs from the model's layout to the rewritten tensor's."""
    is_partial: bool = False
    """Whether the rewritten tensor holds other outputs too. `views` then does not apply."""

    def as_held(self, values: Array) -> Array:
        """Returns the model's values flattened in the rewritten tensor's order."""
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
        """The model's outputs that each tensor holds. A layer's intermediate tensors hold none."""
        self.repacked: dict[object, tuple[Tensor, Tensor]] = {}
        """By `weights_key`: constant weights, and the same values as a kernel has them packed."""

    def note_repacked(self, weights: Tensor, packed: Tensor) -> None:
        if weights.is_constant and packed.is_constant:
            self.repacked[weights_key(weights)] = weights, packed

    def inherit(self, tensor: Tensor, network: Network, node: Node, position: int) -> None:
        """Records that `tensor` equals an output of a node in the network before the rewrite."""
        held = [Provenance(node.name, position)]
        if isinstance(network, Rewritten):
            held = network.provenance[node.outputs[position]]
        # A view may never be computed, so record the tensor behind it too.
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
        """Records that `tensor` holds several tensors of the earlier network, side by side."""
        held = (h for part in parts for h in network.provenance[part])
        self.provenance[tensor] = [replace(h, is_partial=True) for h in held]


def weights_key(constant: Tensor) -> object:
    """Is equal for tied weights, which a front end gives as views of one array."""
    if isinstance(constant, LazyConstant):
        return constant
    matrix = np.asarray(constant.data)
    return matrix.ctypes.data, matrix.shape, matrix.strides, matrix.dtype


def provenance_of(network: Network, tensor: Tensor) -> list[Provenance]:
    """Returns the model's outputs that a tensor holds as a whole."""
    return [h for h in contents_of(network, tensor) if not h.is_partial]


def contents_of(network: Network, tensor: Tensor) -> list[Provenance]:
    """Returns the model's outputs that a tensor holds, looking through reshapes and transposes."""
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
