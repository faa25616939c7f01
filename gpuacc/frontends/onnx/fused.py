"""Convolutions and GEMMs with their activations, as ONNX Runtime's optimizers fuse them."""

from __future__ import annotations

from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor

_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
"""The attributes of each activation, in the order of `activation_params`."""


def convolution(op: OnnxOperation) -> Tensor:
    """Converts FusedConv, whose optional fourth input is added before the activation."""
    kind, values = _activation(op), op.get("activation_params", ())
    y = op.applied("Conv", op.operands[:3], **op.remaining())
    y = op.math("add", y, op[3]) if op.optional(3) else y
    if not kind:
        return y
    return op.applied(kind, [y], **dict(zip(_PARAMETERS[kind], values, strict=False)))


def gemm(op: OnnxOperation) -> Tensor:
    kind = _activation(op)
    given = {name: op.get(f"activation_{name}", None) for name in _PARAMETERS.get(kind, ())}
    y = op.applied("Gemm", op.operands, **op.remaining())
    return op.applied(kind, [y], **{k: v for k, v in given.items() if v is not None}) if kind else y


def gemm_gelu(op: OnnxOperation) -> Tensor:
    return op.applied("com.microsoft.FastGelu", [op.matmul(op[0], op[1]), op.optional(2)])


def _activation(op: OnnxOperation) -> str:
    kind: str = op.get("activation", "")
    if kind and kind not in _PARAMETERS:
        raise UnsupportedError(f"unsupported activation {kind!r}")
    return kind


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.FusedConv": convolution,
    "com.microsoft.FusedGemm": gemm,
    "com.microsoft.GemmFastGelu": gemm_gelu,
}
