"""Tensors, the layer protocol and the network that joins them."""

from gpuacc.graph.layer import Layer, Trait
from gpuacc.graph.network import Network
from gpuacc.graph.nodes import Node, Tensor
from gpuacc.graph.types import Array, Quantization, Shape, TensorInfo

__all__ = [
    "Array",
    "Layer",
    "Network",
    "Node",
    "Quantization",
    "Shape",
    "Tensor",
    "TensorInfo",
    "Trait",
]
