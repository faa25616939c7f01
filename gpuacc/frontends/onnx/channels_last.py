"""The operators of `com.microsoft` that take images with their channels last."""

from __future__ import annotations

from functools import partial

from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def transposed(kind: str, images: tuple[int, ...], op: OnnxOperation) -> Tensor:
    """Applies operator `kind` between transposes of the result and of the inputs in `images`."""
    inputs = [op.moved(x, -1, 1) if x and i in images else x for i, x in enumerate(op.operands)]
    return op.moved(op.applied(kind, inputs, **op.remaining()), 1, -1)


def quantized_convolution(op: OnnxOperation) -> Tensor:
    if op.get("channels_last", 0):
        return transposed("QLinearConv", (0,), op)
    return op.applied("QLinearConv", op.operands, **op.remaining())


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.NhwcConv": partial(transposed, "Conv", (0, 1)),
    "com.microsoft.NhwcFusedConv": partial(transposed, "com.microsoft.FusedConv", (0, 3)),
    "com.microsoft.NhwcMaxPool": partial(transposed, "MaxPool", (0,)),
    "com.microsoft.QLinearConv": quantized_convolution,
}
