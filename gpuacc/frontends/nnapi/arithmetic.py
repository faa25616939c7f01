"""Operations on elements."""

from __future__ import annotations

from functools import partial

from gpuacc import layers
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation
from gpuacc.graph import Tensor


def arithmetic(operation: str, op: NnapiOperation) -> Tensor:
    layer = layers.ElementwiseBinary(operation, clamp=op.clamp(2), output=op.output.quantization)
    return op.add(layer, op[0], op[1])


CONVERTERS: dict[str, Converter] = {
    "ADD": partial(arithmetic, "add"),
    "MUL": partial(arithmetic, "mul"),
    "SUB": partial(arithmetic, "sub"),
}
