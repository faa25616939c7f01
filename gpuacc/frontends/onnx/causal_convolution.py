"""`com.microsoft.CausalConvWithState`: the short depthwise convolution of hybrid decoders."""

from __future__ import annotations

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def causal_convolution(op: OnnxOperation) -> list[Tensor]:
    """Convolves [batch, channel, time] over time. The state holds the preceding time steps."""
    op.choice("ndim", 1)
    op.choice("channels_last", 0)
    op.choice("state_window", 0)
    x, dilation = op[0], op.get("dilation", 1)
    (batch, channels, length), (_, _, taps) = x.shape, op[1].shape
    if dilation < 1 or op[1].shape[:2] != (channels, 1):
        raise ModelError("the dilation is below 1, or the weights are not [channels, 1, taps]")
    state_shape = (batch, channels, (taps - 1) * dilation)
    state = op.optional(3) or op.full(state_shape, 0, x.info.dtype)
    if state.shape != state_shape:
        raise ModelError(f"the state has shape {list(state.shape)}, not {list(state_shape)}")
    columns = op.add(layers.Concat(2), state, x)

    # There are few taps, so their sum fuses into one elementwise kernel.
    wide = op.cast(columns, np.float32)
    weights = op.cast(op.reshaped(op[1], (1, channels, taps)), np.float32)
    y = op.along(op.cast(op[2], np.float32), 1, x) if op.optional(2) else None
    for tap in range(taps):
        shifted = op.sliced(wide, 2, slice(tap * dilation, tap * dilation + length))
        term = op.math("mul", shifted, op.sliced(weights, 2, slice(tap, tap + 1)))
        y = op.math("add", y, term) if y else term
    assert y is not None  # Without taps, the state's shape is refused above.
    if op.choice("activation", "none", "silu", "swish") != "none":
        y = op.math("mul", y, op.math("sigmoid", y))
    return [op.cast(y, x.info.dtype), op.sliced(columns, 2, slice(length, None))]


CONVERTERS: dict[str, Converter] = {"com.microsoft.CausalConvWithState": causal_convolution}
