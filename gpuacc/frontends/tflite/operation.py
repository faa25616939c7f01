"""A TFLite operator while it is translated."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tflite
from numpy.typing import DTypeLike

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import Operation
from gpuacc.frontends.tflite.options import Options, enum_names
from gpuacc.graph import Array, Network, Tensor, TensorInfo
from gpuacc.layers.spatial import Pair
from gpuacc.quant.affine import UNBOUNDED, Clamp

CLAMPS: dict[str, Clamp] = {
    "NONE": UNBOUNDED,
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
_LONGEST_COUNT = 2**27
_ACTIVATION_NAMES = enum_names(tflite.ActivationFunctionType)


class TfliteOperation(Operation):
    def __init__(
        self,
        network: Network,
        name: str,
        inputs: list[Tensor | None],
        outputs: list[TensorInfo],
        options: Options,
        intermediates: list[TensorInfo],
    ) -> None:
        super().__init__(network, name, inputs)
        self.outputs, self.options = outputs, options
        self.intermediates = intermediates
        """The intermediate tensors, which hold only the quantization of an integer LSTM's gates."""
        self.written: dict[int, Tensor] = {}

    def write(self, position: int, tensor: Tensor) -> None:
        """Gives a variable operand its value for later operators, and for the next run."""
        held = self[position].info
        if (tensor.info.dtype, tensor.info.size) != (held.dtype, held.size):
            raise ModelError(f"input {position} is {held}, and cannot hold {tensor.info}")
        tensor = self.reshaped(tensor, held.shape)
        self.written[position] = self.relabelled(tensor, held.quantization)

    @property
    def output(self) -> TensorInfo:
        """The first output as declared. Its shape is stale once an input is resized."""
        return self.outputs[0]

    @property
    def clamp(self) -> Clamp:
        code = self.options.get("FusedActivationFunction")
        name = _ACTIVATION_NAMES.get(code, code)
        if name not in CLAMPS:
            raise UnsupportedError(f"unsupported fused activation {name}")
        return CLAMPS[name]

    @property
    def stride(self) -> Pair:
        return self.options.get("StrideH"), self.options.get("StrideW")

    @property
    def pads_to_same(self) -> bool:
        mode = self.options.get("Padding")
        if mode not in (tflite.Padding.SAME, tflite.Padding.VALID):
            raise UnsupportedError(f"unsupported padding {mode}")
        return bool(mode == tflite.Padding.SAME)

    def integer(self, position: int) -> int:
        return int(self.value(position).item())

    def copied(self, position: int) -> Tensor:
        """Returns an input whose stored values are relabelled with the output's quantization."""
        return self.relabelled(self[position], self.output.quantization)


def counting(count: int, dtype: DTypeLike = np.int64) -> Array:
    """Returns `numpy.arange(count)`, but refuses an implausible count from a damaged file."""
    if not 0 <= count <= _LONGEST_COUNT:
        raise ModelError(f"cannot count to {count:,}")
    return np.arange(count, dtype=dtype)


Converter: TypeAlias = Callable[[TfliteOperation], Tensor | Sequence[Tensor]]
