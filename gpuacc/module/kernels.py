"""The part of a compiled module that runs on a device: kernels, and the memory that they use.

The OpenCL compiler writes this, and both executors read it: Python's, and the C one of an export.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuacc.module.constants import Constant
from gpuacc.module.expressions import Expression


class Role(enum.Enum):
    """Says where a buffer's memory comes from, and how long its contents last."""

    INPUT = enum.auto()
    """Holds one of the step's inputs. No kernel writes it."""
    OUTPUT = enum.auto()
    """Receives one of the step's outputs."""
    CONSTANT = enum.auto()
    """Holds weights or a table, and is uploaded once."""
    STATE = enum.auto()
    """Holds an input, which the kernels extend into an output. A key-value cache is one."""
    SCRATCH = enum.auto()
    """Is working memory, which all steps share. These buffers come first, largest first."""
    FAULTS = enum.auto()
    """Is one int, in which kernels leave the lowest number of a data check that failed."""


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()


@dataclass(frozen=True)
class Buffer:
    role: Role
    nbytes: Expression
    alignment: int = 0
    """The bytes to which the kernels need an input's or an output's address to be aligned."""
    home: int | None = None
    """The scratch buffer that holds an input or an output if a run has no other memory for it."""
    contents: Constant | None = None
    is_image: bool = False
    """Whether the constant is a matrix that kernels read as a 2D image, four columns to a texel."""
    growing_axis: int = 0
    """The axis along which a state grows. In memory it comes first, so new rows go at the end."""


@dataclass(frozen=True)
class ImageView:
    """An image that shares the start of a buffer's memory. A texel has four channels."""

    channel: str
    """NumPy's name for the type of a channel."""
    width: int
    height: int
    """0 for a 1D image."""

    @property
    def row_bytes(self) -> int:
        """The pitch that OpenCL is given, which is 0 for a 1D image."""
        return 4 * np.dtype(self.channel).itemsize * self.width if self.height else 0


@dataclass(frozen=True)
class BufferArgument:
    buffer: int
    """Its position among the step's buffers."""
    access: Access = Access.READ
    offset: Expression | None = None
    """The element at which the kernel's tensor starts, or `None` if it starts with the buffer."""
    view: ImageView | None = None
    """The image through which the kernel reads the buffer, if it does."""


@dataclass(frozen=True)
class SizeArgument:
    """An `int` that each run evaluates from the symbols."""

    value: Expression


@dataclass(frozen=True)
class NumberArgument:
    """A number that is the same in every run."""

    c_type: str
    data: bytes


Argument: TypeAlias = BufferArgument | SizeArgument | NumberArgument


@dataclass(frozen=True)
class KernelCode:
    """The OpenCL C of one kernel. Its name is a hash of its source."""

    name: str
    source: str
    library: tuple[str, ...]
    """The macros and functions that the source needs, each after those that it uses."""
    work_group: tuple[int, ...]
    fast_paths: frozenset[str]
    """What it requires of a device beyond OpenCL 1.2."""
    item_function: str | None = None
    """The name of a function that does one work-item's work, if the source has one.

    It takes the kernel's parameters, and then the work-item's place in the grid as an `int3`.
    """


@dataclass(frozen=True)
class Dispatch:
    """One launch of a kernel."""

    code: KernelCode
    arguments: tuple[Argument, ...]
    grid: tuple[Expression, ...]

    @property
    def parameters(self) -> Iterator[Argument]:
        """The values of the kernel's parameters. OpenCL cannot offset a buffer, so an int does."""
        for argument in self.arguments:
            if isinstance(argument, BufferArgument) and argument.offset is not None:
                yield BufferArgument(argument.buffer, argument.access)
                yield SizeArgument(argument.offset)
            else:
                yield argument


@dataclass(frozen=True)
class Port:
    """An input or an output of a step of kernels."""

    dtype: np.dtype[Any]
    shape: tuple[Expression, ...]
    buffer: int
    is_copy: bool = False
    """Whether this output is copied from the buffer of an input, a constant or another output."""


@dataclass(frozen=True)
class Kernels:
    """A step of kernels that run one after another on a device."""

    backend: str
    buffers: tuple[Buffer, ...]
    dispatches: tuple[Dispatch, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    faults: tuple[str, ...] = ()
    """The error message of each data check, by the number that its kernel reports."""

    @property
    def constants(self) -> list[Constant]:
        return [buffer.contents for buffer in self.buffers if buffer.contents]

    @property
    def views(self) -> list[tuple[int, ImageView]]:
        """Each image that a kernel reads a buffer through, after that buffer's position."""
        arguments = (argument for dispatch in self.dispatches for argument in dispatch.arguments)
        found = ((a.buffer, a.view) for a in arguments if isinstance(a, BufferArgument) and a.view)
        return [*dict.fromkeys(found)]

    @property
    def scratch(self) -> list[Expression]:
        """The bytes of each scratch buffer."""
        return [buffer.nbytes for buffer in self.buffers if buffer.role is Role.SCRATCH]


def program_source(kernels: Iterable[KernelCode]) -> str:
    """Returns one program that holds these kernels, and once each all that they need."""
    parts = (part for code in kernels for part in (*code.library, code.source))
    return "\n\n".join(dict.fromkeys(parts))
