"""Upgrades a node from an opset before 7 to opset 7.

`onnx.version_converter` is no help: it refuses an Add or a Gemm with a dynamic batch, a bias that
is broadcast along an axis, and the first Pad and Split, and it leaves PRelu's slopes as they were.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx

from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import OnnxOperation, from_front
from gpuacc.graph import Tensor

_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
_WITHOUT_EFFECT = ("broadcast", "consumed_inputs", "is_test", "output_sequence")


def upgraded(op: OnnxOperation) -> OnnxOperation:
    node, operands = op.node, list(op.operands)
    attributes = {k: v for k, v in node.attributes.items() if k not in _WITHOUT_EFFECT}
    match node.kind:
        case kind if kind in _BROADCASTING:
            axis = attributes.pop("axis", None)
            if axis is not None and op.get("broadcast", 0):
                operands[1] = _aligned(op, from_front(axis, op[0].info.rank))
        case "PRelu" if op[1].info.rank == 1 and op[0].info.rank > 1:
            operands[1] = _aligned(op, 1)
        case "BatchNormalization":
            attributes.pop("spatial", None)  # The statistics were per channel either way.
            node = replace(node, outputs=node.outputs[:1]) if op.get("is_test", 0) else node
        case "Dropout" if not op.get("is_test", 1):
            raise UnsupportedError("training mode is unsupported")
        case "Cast" if op.opset < 6:
            attributes["to"] = onnx.TensorProto.DataType.Value(op.get("to").upper())
        case "Concat" if op.opset < 4:
            attributes.setdefault("axis", 1)
        case "Pad" if "paddings" in attributes:
            attributes["pads"] = attributes.pop("paddings")
        case "Reshape" if "shape" in attributes:
            operands.append(Tensor.of(np.array(attributes.pop("shape"), np.int64)))
        case "Tile" if op.optional(2):
            repeats = np.ones(op[0].info.rank, np.int64)
            repeats[int(op.scalar(2))] = op.scalar(1)
            operands[1:] = [Tensor.of(repeats)]
        case "Upsample":
            if "scales" not in attributes:
                sides = [attributes.pop(f"{side}_scale") for side in ("height", "width")]
                attributes["scales"] = (1.0, 1.0, *sides)
            if attributes.get("mode") == "bilinear":
                attributes["mode"] = "linear"
    return OnnxOperation(op.scope, replace(node, attributes=attributes), operands)


def _aligned(op: OnnxOperation, axis: int) -> Tensor:
    """Reshapes the second input so that its first axis lines up with `axis` of the first input."""
    return op.reshaped(op[1], op[1].shape + (1,) * (op[0].info.rank - axis - op[1].info.rank))
