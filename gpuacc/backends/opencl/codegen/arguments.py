"""A kernel's parameters, which accumulate while its body is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.graph import Array, Tensor
from gpuacc.graph.sizes import Varying


@dataclass(frozen=True)
class Image:
    """A constant matrix as a 2D image, with four columns in each texel."""

    tensor: Tensor


@dataclass(frozen=True)
class FaultBuffer:
    """The one int in which a plan's kernels report invalid data."""


@dataclass(frozen=True)
class FaultNumber:
    """The position of this message among the plan's, as an int."""

    message: str


Argument: TypeAlias = Tensor | Image | FaultBuffer | FaultNumber | np.generic
Storage: TypeAlias = Callable[[Tensor], np.dtype[Any]]
"""The type in which a tensor lies in device memory."""

_MOST_VARYING_SIZES = 24
"""Devices limit arguments. Further sizes are literals, which only costs compilations."""


class Arguments:
    """Names come from fixed labels, so nothing from a model file reaches the source."""

    def __init__(self, output: Tensor, storage: Storage) -> None:
        self.storage = storage
        self.values: list[Argument] = [output]
        self.declarations = [f"__global {c.stored(storage(output))} *restrict output"]
        self._names: dict[Hashable, str] = {}
        self._labels: Counter[str] = Counter()
        self._tables: dict[Hashable, Tensor] = {}

    def buffer(self, tensor: Tensor, label: str = "operand") -> str:
        declaration = f"__global const {c.stored(self.storage(tensor))} *restrict"
        return self._declare(tensor, label, declaration, tensor)

    def image(self, tensor: Tensor, label: str) -> str:
        return self._declare(Image(tensor), label, "__read_only image2d_t", Image(tensor))

    def scalar(self, key: Hashable, value: Array, label: str) -> str:
        """Passing numbers as arguments lets layers that differ only in them share a kernel."""
        number = value.astype(c.register_dtype(value.dtype)).ravel()[0]
        return self._declare(key, label, f"const {c.stored(number.dtype)}", number)

    def fault(self, message: str) -> str:
        """A statement that makes the run raise `InputError(message)`. The earliest check wins."""
        buffer, number = FaultBuffer(), FaultNumber(message)
        pointer = self._declare(buffer, "first_fault", "volatile __global int *restrict", buffer)
        return f"atomic_min({pointer}, {self._declare(number, 'fault', 'const int', number)});"

    def table(self, key: Hashable, values: Array, label: str) -> Tensor:
        """A constant that the writer makes. It is declared only if it has several elements."""
        table = self._tables.setdefault(key, Tensor.of(values))
        if values.size > 1:
            self.buffer(table, label)
        else:
            self.scalar(table, values, label)
        return table

    def size(self, value: int) -> str:
        """Every size and stride reaches the source through here: as an argument if it varies."""
        if isinstance(value, Varying):
            key = ("size", value.formula, int(value))
            if key in self._names or self._labels["varying"] < _MOST_VARYING_SIZES:
                return self._declare(key, "varying", "const int", np.int32(value))
        return str(value)

    def _declare(self, key: Hashable, label: str, declaration: str, value: Argument) -> str:
        if key not in self._names:
            self._labels[label] += 1
            count = self._labels[label]
            self._names[key] = name = label if count == 1 else f"{label}_{count}"
            self.declarations.append(f"{declaration} {name}")
            self.values.append(value)
        return self._names[key]
