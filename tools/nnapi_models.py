"""Writes a classifier that was read from a .tflite file as an NNAPI model, to time that driver."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc import layers, nnapi
from gpuacc.graph import Network, Node, Tensor
from gpuacc.layers.convolution import Convolution
from gpuacc.quant.affine import UNBOUNDED, Clamp

_TYPES = {
    "float32": "TENSOR_FLOAT32",
    "int32": "TENSOR_INT32",
    "QAsymmU8": "TENSOR_QUANT8_ASYMM",
    "QAsymmS8": "TENSOR_QUANT8_ASYMM_SIGNED",
    "QSymmS8": "TENSOR_QUANT8_SYMM_PER_CHANNEL",
}
_ACTIVATIONS: dict[Clamp, int] = {UNBOUNDED: 0, (0, np.inf): 1, (-1, 1): 2, (0, 6): 3}


def translated(network: Network) -> nnapi.Model | None:
    """Returns the network as an NNAPI model, or `None` if it is not a plain classifier."""
    model, operands = nnapi.Model(), dict[Tensor, int]()

    def operand(x: Tensor | float | list[int]) -> int:
        if not isinstance(x, Tensor):
            kinds = {int: "INT32", float: "FLOAT32", list: "TENSOR_INT32"}
            return model.add_constant(kinds[type(x)], x)
        if x not in operands:
            kind, qparams = _TYPES[x.info.type_name], x.info.quantization
            if not qparams or (x.info.is_per_axis and x.info.dtype == np.int32):
                operands[x] = model.add_operand(kind, x.shape)
            elif x.info.is_per_axis:
                scales, axis = qparams.scales, qparams.axis or 0
                operands[x] = model.add_operand(
                    kind, x.shape, channel_scales=scales, channel_dim=axis
                )
            else:
                operands[x] = model.add_operand(kind, x.shape, qparams.scale, qparams.zero_point)
            if x.data is not None:
                model.set_operand_value(operands[x], x.data)
        return operands[x]

    for node in network.live_nodes():
        if not (found := _operation(node)) or any(
            x.info.type_name not in _TYPES for x in node.inputs
        ):
            return None
        inputs = [*map(operand, node.inputs), *map(operand, found[1])]
        model.add_operation(found[0], inputs, [operand(node.output)])
    ends = ([*map(operand, side.values())] for side in (network.inputs, network.outputs))
    model.identify_inputs_and_outputs(*ends)
    return model


def _operation(node: Node) -> tuple[str, Sequence[float | list[int]]] | None:
    """Returns a node's NNAPI operation name, and the option operands that follow its tensors."""

    def window(layer: Convolution | layers.Pooling2d) -> list[int]:
        return [*layer.padding[1], *layer.padding[0], *layer.stride[::-1]]

    match layer := node.layer:
        case layers.DepthwiseConvolution2d(dilation=(1, 1)):
            multiplier = node.output.shape[3] // node.inputs[0].shape[3]
            return "DEPTHWISE_CONV_2D", [*window(layer), multiplier, _ACTIVATIONS[layer.clamp]]
        case layers.Convolution2d(dilation=(1, 1), groups=1) if type(layer) is layers.Convolution2d:
            return "CONV_2D", [*window(layer), _ACTIVATIONS[layer.clamp]]
        case layers.Pooling2d(method="average"):
            return "AVERAGE_POOL_2D", [*window(layer), *layer.size[::-1], _ACTIVATIONS[layer.clamp]]
        case layers.FullyConnected() if len(node.inputs) == 3:
            return "FULLY_CONNECTED", [_ACTIVATIONS[layer.clamp]]
        case layers.ElementwiseBinary(operation="add"):
            return "ADD", [_ACTIVATIONS[layer.clamp]]
        case layers.Reshape():
            return "RESHAPE", [list(node.output.shape)]
        case layers.Softmax():
            return "SOFTMAX", [float(layer.beta)]
    return None
