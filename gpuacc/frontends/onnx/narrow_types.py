"""The 8-bit floats and 4-bit integers that quantizers write. They are held in wider types."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx

from gpuacc.builder import Builder
from gpuacc.graph import Tensor

WIDER: dict[int, type[np.generic]] = {
    onnx.TensorProto.FLOAT8E4M3FN: np.float16,
    onnx.TensorProto.FLOAT8E5M2: np.float16,
    onnx.TensorProto.INT4: np.int8,
    onnx.TensorProto.UINT4: np.uint8,
}


def rounded(op: Builder, steps: Tensor, zero: Tensor | None, code: int) -> Tensor:
    """Rounds float32 `steps` to the ONNX type `code`, with saturation. Integers also add `zero`."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if np.issubdtype(WIDER[code], np.integer):
        whole, bounds = op.math("round", steps), ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        whole = op.math("add", whole, op.cast(zero, np.float32)) if zero else whole
        return op.cast(op.clamped(whole, bounds.min, bounds.max), WIDER[code])
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    x = op.clamped(steps, float(info.min), float(info.max))
    # The spacing doubles at each power of two. Comparisons find it exactly, as a logarithm may not.
    size, spacing = op.math("abs", x), Tensor.of(np.float32(info.smallest_subnormal))
    for exponent in range(info.minexp + 1, info.maxexp):
        is_above = op.math("greater_equal", size, 2.0**exponent)
        spacing = op.where(is_above, 2.0 ** (exponent - info.nmant), spacing)
    return op.cast(
        op.math("mul", op.math("round", op.math("div", x, spacing)), spacing), np.float16
    )
