"""A kernel's parameters, which accumulate while its body is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.codegen.sharing import marked
from gpuacc.graph import Array, Tensor
from gpuacc.graph.polynomials import variable
from gpuacc.graph.sizes import current
from gpuacc.graph.symbols import Size
from gpuacc.module.kernels import Access, ImageView


class Columns(NamedTuple):
    """A slice of a flat tensor: `length` elements from `start` on, in each row of `period`."""

    start: int
    length: int
    period: int


@dataclass(frozen=True, eq=False)
class Part:
    """The place of a kernel's result in a tensor: runs of `length` elements, `pitch` apart."""

    held: Tensor
    """The tensor whose values lie there."""
    whole: Tensor
    offset: int | None
    """The element at which the first run starts, or `None` if the result is the whole tensor."""
    length: int
    pitch: int
    origins: tuple[str, ...] = ()
    """The model's layers that put the parts together."""
    taken: Columns | None = None
    """Which columns of the kernel's output `held` is, if it is a slice."""

    @staticmethod
    def all_of(tensor: Tensor) -> Part:
        return Part(tensor, tensor, None, tensor.info.size, tensor.info.size)

    def within(self, values: Array) -> Array:
        """Returns a view of this part of the whole tensor's flat values."""
        start, length = current(0 if self.offset is None else self.offset), current(self.length)
        return values.reshape(-1, current(self.pitch))[:, start : start + length]

    def fill(self, values: Array, own: Array) -> None:
        """Writes the part's own flat values, or one for all, into the whole tensor's."""
        runs = self.within(values)
        runs[...] = own.reshape(runs.shape) if own.size > 1 else own


@dataclass(frozen=True, eq=False)
class Written:
    """A tensor that the kernel writes, from the element at `offset` if that is given."""

    tensor: Tensor
    access: Access
    offset: int | None = None


@dataclass(frozen=True)
class Image:
    """A constant matrix as a 2D image, with four columns in each texel."""

    tensor: Tensor


@dataclass(frozen=True)
class Viewed:
    """A tensor that the kernel reads through an image."""

    tensor: Tensor
    view: ImageView


@dataclass(frozen=True)
class FaultBuffer:
    """The one int in which a plan's kernels report invalid data."""


@dataclass(frozen=True)
class FaultNumber:
    """The position of this message among the plan's, as an int."""

    message: str


@dataclass(frozen=True, eq=False)
class SizeArgument:
    """A symbolic size, as an int."""

    size: int


Argument = Tensor | Written | Image | Viewed | FaultBuffer | FaultNumber | SizeArgument | np.generic
Storage: TypeAlias = Callable[[Tensor], np.dtype[Any]]
"""The type in which a tensor lies in device memory."""

_FUNCTIONS = {"//": "floor_quotient", "min": "min", "max": "max"}
_MOST_SIZE_ARGUMENTS, _KEPT_FOR_SYMBOLS = 28, 6
"""Devices limit arguments. The kernel computes further sizes, or has them as guarded literals."""


class Arguments:
    """Names come from fixed labels, so nothing from a model file reaches the source."""

    def __init__(self, storage: Storage, is_lent: Callable[[Tensor], bool]) -> None:
        self.storage = storage
        self.is_lent = is_lent
        """Whether a tensor may be the caller's own array, whose vectors need not be aligned."""
        self.aligned: set[Tensor] = set()
        """The tensors that may be read or written as aligned vectors."""
        self.values: list[Argument] = []
        self.declarations: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._labels: Counter[str] = Counter()
        self._tables: dict[Hashable, Tensor] = {}

    def buffer(self, tensor: Tensor, label: str = "operand") -> str:
        """Declares a tensor that a template reads as aligned vectors, and returns its name."""
        self.aligned.add(tensor)
        return self.name(tensor, label)

    def name(self, tensor: Tensor, label: str = "operand") -> str:
        declaration = f"__global const {c.stored(self.storage(tensor))} *restrict"
        return self._declare(tensor, label, declaration, tensor)

    def destination(self, part: Part, access: Access) -> str:
        """Declares a place for the kernel's result. Its offset is then called NAME_offset."""
        self.aligned.add(part.whole)
        declaration = f"__global {c.stored(self.storage(part.whole))} *restrict"
        name = self._declare(part, "output", declaration, Written(part.whole, access, part.offset))
        if part.offset is not None:
            self.declarations.append(f"const int {name}_offset")
        return name

    def updated(self, tensor: Tensor, label: str) -> str:
        """Declares a tensor that the kernel both writes and reads. Call it before any read."""
        declaration = f"__global {c.stored(self.storage(tensor))} *"
        written = Written(tensor, Access.READ | Access.WRITE)
        return self._declare(tensor, label, declaration, written)

    def image(self, tensor: Tensor, label: str) -> str:
        return self._declare(Image(tensor), label, "__read_only image2d_t", Image(tensor))

    def view(self, tensor: Tensor, label: str, view: ImageView) -> str:
        viewed, kind = Viewed(tensor, view), "image2d_t" if view.height else "image1d_buffer_t"
        return self._declare(viewed, label, f"__read_only {kind}", viewed)

    def scalar(self, key: Hashable, value: Array, label: str) -> str:
        """Passing numbers as arguments lets layers that differ only in them share a kernel."""
        number = value.astype(c.register_dtype(value.dtype)).ravel()[0]
        return self._declare(key, label, f"const {c.stored(number.dtype)}", number)

    def fault(self, message: str) -> str:
        """Returns C that makes the run raise `InputError(message)`. The earliest check wins."""
        buffer, number = FaultBuffer(), FaultNumber(message)
        pointer = self._declare(buffer, "first_fault", "volatile __global int *restrict", buffer)
        return f"atomic_min({pointer}, {self._declare(number, 'fault', 'const int', number)});"

    def table(self, key: Hashable, values: Array, label: str) -> Tensor:
        """Makes a constant for the kernel, which is a buffer only if it has several elements."""
        table = self._tables.setdefault(key, Tensor.of(values))
        if values.size > 1:
            self.buffer(table, label)
        else:
            self.scalar(table, values, label)
        return table

    def size(self, value: int) -> str:
        """Returns C for a size. One that varies is a polynomial of the kernel's arguments."""
        if not isinstance(value, Size):
            return marked(value) if value > 0 else str(value)
        products = []
        for monomial, factor in value.terms:
            atoms = [self._atom(value.symbols.size(variable(number))) for number in monomial]
            products.append(" * ".join([*atoms, *[str(factor)] * (factor != 1 or not atoms)]))
        text = " + ".join(products).replace("+ -", "- ")
        return text if text.isidentifier() else f"({text})"

    def _atom(self, size: int) -> str:
        assert isinstance(size, Size)
        key, room = ("size", id(size)), _MOST_SIZE_ARGUMENTS - self._labels["dimension"]
        if key not in self._names and room <= _KEPT_FOR_SYMBOLS:
            function, operands = size.symbols.definition(size.terms)
            if function in _FUNCTIONS:
                return f"{_FUNCTIONS[function]}({', '.join(map(self.size, operands))})"
            if room <= 0:
                return f"({size})"
        return self._declare(key, "dimension", "const int", SizeArgument(size))

    def _declare(self, key: Hashable, label: str, declaration: str, value: Argument) -> str:
        if key not in self._names:
            self._labels[label] += 1
            count = self._labels[label]
            self._names[key] = name = label if count == 1 else f"{label}_{count}"
            self.declarations.append(f"{declaration} {name}")
            self.values.append(value)
        return self._names[key]
