"""Normalizations."""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor


def batch_normalization(op: OnnxOperation) -> Tensor | list[Tensor]:
    """Converts BatchNormalization. Before opset 14, having several outputs means training mode."""
    momentum = op.get("momentum", 0.9)
    x, statistics = op[0], [op[3], op[4], op[1], op[2]]
    if not op.choice("spatial", 1, 0):  # Each element of a sample has statistics of its own.
        x = op.reshaped(x, (x.shape[0], math.prod(x.shape[1:])))
        statistics = [op.reshaped(tensor, (-1,)) for tensor in statistics]
    x = op.expanded(x, 1) if x.info.rank == 1 else x
    layer = layers.BatchNormalization(epsilon=op.get("epsilon", 1e-5), axis=1)
    if not op.get("training_mode", op.opset < 14 and len(op.node.outputs) > 1):
        return op.reshaped(op.add(layer, x, *statistics), op[0].shape)
    x, others = _widened(op, x), [0, *range(2, x.info.rank)]
    mean = op.reduce("mean", x, others)
    centred = op.math("sub", x, op.along(mean, 1, x))
    seen = [mean, op.reduce("mean", op.math("square", centred), others)]
    y = op.add(layer, x, *seen, *(op.cast(tensor, x.info.dtype) for tensor in statistics[2:]))
    results = [op.cast(op.reshaped(y, op[0].shape), op[0].info.dtype)]
    for old, new in zip((op[3], op[4]), seen, strict=True):
        step = op.math("mul", op.cast(op.reshaped(new, old.shape), old.info.dtype), 1 - momentum)
        results.append(op.math("add", op.math("mul", old, momentum), step))
    return results


def _widened(op: OnnxOperation, x: Tensor) -> Tensor:
    return op.cast(x, np.float32) if x.info.dtype.itemsize == 2 else x


def layer_normalization(op: OnnxOperation) -> Tensor | None:
    if op.wants(1) or op.wants(2) or op.get("stash_type", 1) != 1:
        # ONNX's body flattens the scale and the bias, so it cannot broadcast them itself.
        row = op[0].shape[op.axis(-1) :]
        op.operands[1:] = [
            op.broadcast(x, row) if x and x.info.rank <= len(row) else x for x in op.operands[1:]
        ]
        return None
    layer = layers.LayerNormalization(axis=op.axis(-1), epsilon=op.get("epsilon", 1e-5))
    return op.add(layer, op[0], op[1], *op.present(2))


def standard_rms_normalization(op: OnnxOperation) -> Tensor | None:
    if op.get("stash_type", 1) != 1 or op[0].info.dtype != op[1].info.dtype:
        return None
    layer = layers.RmsNormalization(axis=op.axis(-1), epsilon=op.get("epsilon", 1e-5))
    return op.add(layer, op[0], op[1])


def rms_normalization(op: OnnxOperation) -> list[Tensor]:
    """Converts SimplifiedLayerNormalization, whose second output is 1 / root mean square."""
    op.choice("stash_type", 1)
    if not op.wants(1) and (y := standard_rms_normalization(op)):
        return [y]
    x, axes = _widened(op, op[0]), range(op.axis(-1), op[0].info.rank)
    power = op.reduce("mean", op.math("square", x), axes, keep=True)
    factor = op.math("rsqrt", op.math("add", power, op.get("epsilon", 1e-5)))
    y = op.math("mul", op.math("mul", x, factor), op.cast(op[1], x.info.dtype))
    return [op.cast(y, op[1].info.dtype), op.cast(factor, np.float32)]


def mean_variance_normalization(op: OnnxOperation) -> Tensor:
    """Converts MeanVarianceNormalization, for which ONNX's function body takes only float32.

    Before opset 9, flags take the place of `axes`.
    """
    x = op[0]
    if op.opset >= 9:
        axes = op.get("axes", (0, 2, 3)) or range(x.info.rank)
    else:
        axes = (0, 1, 2, 3) if op.get("across_channels", 0) else (0, 2, 3)
    centred = op.math("sub", x, op.reduce("mean", x, axes, keep=True))
    if not op.get("normalize_variance", 1):
        return centred
    deviation = op.math("sqrt", op.reduce("mean", op.math("square", centred), axes, keep=True))
    return op.math("div", centred, op.math("add", deviation, op.get("epsilon", 1e-9)))


def instance_normalization(op: OnnxOperation) -> Tensor:
    x, epsilon = op[0], op.get("epsilon", 1e-5)
    if x.info.rank == 4:
        return op.add(layers.InstanceNormalization(epsilon=epsilon, layout="NCHW"), x, op[1], op[2])
    layer = layers.LayerNormalization(axis=2, epsilon=epsilon)
    return op.add(layer, x, op.along(op[1], 1, x), op.along(op[2], 1, x))


def group_normalization(op: OnnxOperation) -> Tensor:
    """Converts GroupNormalization.

    Scales and biases are per group before opset 21, then per channel.
    """
    op.choice("stash_type", 1)
    (batch, channels, *image), groups = op[0].shape, op.get("num_groups")
    x = op.reshaped(op[0], (batch, groups, channels // groups, math.prod(image)))
    layer = layers.LayerNormalization(axis=2, epsilon=op.get("epsilon", 1e-5))
    affine = (op.reshaped(tensor, (groups, -1, 1)) for tensor in (op[1], op[2]))
    return op.reshaped(op.add(layer, x, *affine), op[0].shape)


def local_response_normalization(op: OnnxOperation) -> Tensor:
    size = op.get("size")
    layer = layers.Normalization(
        size=size,
        axes=(1,),
        alpha=op.get("alpha", 1e-4) / size,
        beta=op.get("beta", 0.75),
        bias=op.get("bias", 1.0),
    )
    return op.add(layer, op[0])


def lp_normalization(op: OnnxOperation) -> Tensor:
    """Converts LpNormalization, dividing by the largest magnitude first to avoid overflow."""
    axes, p = [op.axis(-1)], op.choice("p", 2, 1)

    def divided(x: Tensor, by: Tensor) -> Tensor:
        return op.math("div", x, op.where(op.math("greater", by, 0), by, 1))

    x = divided(op[0], op.reduce("max", op.math("abs", op[0]), axes, keep=True))
    total = op.reduce("sum", op.math("square" if p == 2 else "abs", x), axes, keep=True)
    return divided(x, op.math("sqrt", total) if p == 2 else total)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "LpNormalization": in_float32(lp_normalization),
    "LRN": local_response_normalization,
    "MeanVarianceNormalization": in_float32(mean_variance_normalization),
    "RMSNormalization": standard_rms_normalization,
    "SimplifiedLayerNormalization": rms_normalization,
}
