"""The operators on optional values, for tensors that are simply there or omitted."""

from __future__ import annotations

from gpuacc.frontends.onnx.operation import Converter
from gpuacc.graph import Tensor

CONVERTERS: dict[str, Converter] = {
    "OptionalGetElement": lambda op: op[0],
    "OptionalHasElement": lambda op: Tensor.of(op.optional(0) is not None),
}
