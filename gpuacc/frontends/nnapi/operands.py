"""The data of an NNAPI model: operands, operations, and the graph that they form."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import ModelError
from gpuacc.graph import Array, Quantization, Shape, TensorInfo

Lifetime: TypeAlias = Literal["temporary", "constant", "no_value", "input", "output"]


class OperandType(Enum):
    """NNAPI's operand types, with the codes of `NeuralNetworksTypes.h`."""

    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    MODEL = 15

    @classmethod
    def of(cls, given: OperandType | str | int) -> OperandType:
        try:
            return cls[given] if isinstance(given, str) else cls(given)
        except (KeyError, ValueError):
            raise ModelError(f"{given!r} is not an operand type") from None

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def is_quantized(self) -> bool:
        return "QUANT" in self.name

    @property
    def dtype(self) -> np.dtype[Any]:
        if self is OperandType.MODEL:
            raise ModelError("a MODEL operand serves only as a branch, a condition or a body")
        name = self.name.removeprefix("TENSOR_")
        if not self.is_quantized:
            return np.dtype(name.lower().replace("bool8", "bool"))
        return np.dtype(("u" if name.endswith("_ASYMM") else "i") + ("2" if "16" in name else "1"))


@dataclass
class Operand:
    """An NNAPI operand. A dimension of 0 is unknown, as is the rank of a tensor with none."""

    type: OperandType
    dimensions: Shape = ()
    scale: float = 0
    zero_point: int = 0
    channel_scales: tuple[float, ...] = ()
    channel_dim: int = 0
    lifetime: Lifetime = "temporary"
    data: Array | None = field(default=None, repr=False)
    model: ModelGraph | None = field(default=None, repr=False)
    """The value of a MODEL operand."""

    def __post_init__(self) -> None:
        if self.dimensions and not self.type.is_tensor:
            raise ModelError(f"a scalar has no dimensions, not {list(self.dimensions)}")
        if self.zero_point and "_ASYMM" not in self.type.name:
            raise ModelError(f"a {self.type.name} has no zero point, not {self.zero_point}")
        if self.is_per_channel:
            axis, count = self.channel_dim, len(self.channel_scales)
            if not 0 <= axis < len(self.dimensions) or self.dimensions[axis] != count:
                raise ModelError(f"{count} scales along axis {axis} do not fit {self}")
        if self.type is not OperandType.MODEL:
            _ = self.info

    @property
    def is_per_channel(self) -> bool:
        return self.type is OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL

    @property
    def has_rank(self) -> bool:
        return bool(self.dimensions) or not self.type.is_tensor

    @property
    def info(self) -> TensorInfo:
        """The operand as a `TensorInfo`. An int32 bias loses its scale, which layers ignore."""
        quantization = None
        if self.is_per_channel:
            quantization = Quantization(self.channel_scales, 0, self.channel_dim)
        elif self.type.is_quantized:
            quantization = Quantization(self.scale, self.zero_point)
        return TensorInfo((n or None for n in self.dimensions), self.type.dtype, quantization)

    def allows(self, shape: Shape) -> bool:
        if not self.has_rank:
            return True
        pairs = zip(self.dimensions, shape, strict=False)
        return len(shape) == len(self.dimensions) and all(n in (0, size) for n, size in pairs)

    def fitted(self, values: ArrayLike | bytes) -> Array:
        """Copies a constant's values, which may be flat or bytes, into its type and shape."""
        dtype, count = self.type.dtype, math.prod(self.dimensions)
        given = np.frombuffer(values, dtype) if isinstance(values, bytes) else np.asarray(values)
        if given.size != count:
            raise ModelError(f"{given.size} values were given, but a {self} holds {count}")
        with np.errstate(all="ignore"):
            data = given.astype(dtype)
        if given.dtype.kind not in "biuf" or (dtype.kind in "iu" and (data != given).any()):
            raise ModelError(f"the values do not fit a {self.type.name}")
        return data.reshape(self.dimensions)

    def __str__(self) -> str:
        return self.type.name + (str(list(self.dimensions)) if self.type.is_tensor else "")


@dataclass(frozen=True)
class Operation:
    type: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class ModelGraph:
    """The operands and operations of a `Model`. An operand may hold another graph."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.operations: list[Operation] = []
        self.inputs: tuple[int, ...] = ()
        self.outputs: tuple[int, ...] = ()
        self.relaxed = False
        self.depth = 0
        """The depth to which branches and loops nest in this graph."""
        self.order: list[int] = []
        """The operations in an order in which they can run. Empty until `finish`."""
        self.required: dict[int, int] = {}
        """For each operand that cannot be omitted, an operation that needs it."""

    def may_be_omitted(self, index: int) -> bool:
        """Whether an operand is an input that an execution need not give."""
        return self.operands[index].lifetime == "input" and index not in self.required

    def label(self, position: int) -> str:
        return f"operation {position} ({self.operations[position].type})"
