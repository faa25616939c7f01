"""What ONNX Runtime's transformer optimizer fuses in U-Nets and autoencoders."""

from __future__ import annotations

from gpuacc import layers
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def group_normalization(op: OnnxOperation) -> list[Tensor]:
    """Converts GroupNorm, and SkipGroupNorm, which first adds a bias and a skip tensor."""
    axis, x = -1 if op.get("channels_last", 1) else 1, op[0]
    total = op.moved(x, axis, 1)
    if op.optional(4):
        total = op.math("add", total, op.along(op[4], 1, total))
    if skip := op.optional(3):
        is_flat = skip.info.rank == 2
        skip = op.reshaped(skip, (*skip.shape, 1, 1)) if is_flat else op.moved(skip, axis, 1)
        total = op.math("add", total, skip)
    affine = (op.cast(op[position], x.info.dtype) for position in (1, 2))
    options = {"num_groups": op.get("groups"), "epsilon": op.get("epsilon", 1e-5)}
    y = op.applied("GroupNormalization", [total, *affine], **options)
    if op.choice("activation", 0, 1):
        y = op.math("mul", y, op.math("sigmoid", y))
    return [op.moved(y, 1, axis), op.moved(total, 1, axis)]


def split_gelu(op: OnnxOperation) -> Tensor:
    halves = layers.Splitter(-1, (op[0].shape[-1] // 2,) * 2)
    values, gates = op.add_all(halves, op.math("add", op[0], op[1]))
    return op.math("mul", values, op.math("gelu", gates))


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.BiasAdd": lambda op: op.applied("Sum", op.operands),
    "com.microsoft.BiasSplitGelu": split_gelu,
    "com.microsoft.GroupNorm": group_normalization,
    "com.microsoft.SkipGroupNorm": group_normalization,
}
