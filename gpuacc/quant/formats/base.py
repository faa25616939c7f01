"""What every format of packed weights says about itself, for NumPy and for kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpuacc.graph import Array

CODE_BITS = (2, 4, 8)


@dataclass(frozen=True)
class Unpacking:
    """What a kernel knows of the weights that it unpacks, as expressions in OpenCL C."""

    entries: Mapping[str, str]
    """By table, the entries that cover those weights. Those that are not uint32 are floats."""
    position: str
    """The place of the weights in their rows, as one `int`."""
    lanes: str
    """The suffix of vector types, such as the "8" of `float8`. It is empty for scalars."""
    run: int = 1
    """The length of the runs into which the kernel divides a row."""
    place_in_run: str = "0"

    def place_in(self, period: int) -> str:
        """Returns the position modulo `period`. That is a constant where the kernel unrolls."""
        return f"((uint){self.position if self.run % period else self.place_in_run} % {period})"


@dataclass(frozen=True)
class WeightFormat(ABC):
    """A weight is (level - zero point) * scale - minimum.

    A matrix is *codes* and *tables*. Codes are uint8 [rows, blocks, bytes], and fill each byte from
    its low bits on. A table is [rows, entries], and each entry covers an equal share of its row.
    The scale, the zero point and the minimum must be the same throughout a block. A per-channel
    format has one block in each row, and a per-tensor one the same entries in every row.
    """

    bits: int
    """The bits of one code."""

    tables: ClassVar[tuple[str, ...]]
    """The names of the tables, in the order of a layer's inputs."""
    optional_tables: ClassVar[int] = 0
    """So many of the last tables may be left out."""

    @abstractmethod
    def weights(self, codes: Array, entries: Mapping[str, Array]) -> Array:
        """Returns the weights of unpacked codes. Each table's entries broadcast against those."""

    @abstractmethod
    def scale_source(self, at: Unpacking) -> str: ...

    def zero_source(self, at: Unpacking) -> str | int:
        """Returns the zero point. A kernel subtracts a plain number at no cost."""
        return 0

    def minimum_source(self, at: Unpacking) -> str | None:
        return None

    def level_source(self, codes: str, at: Unpacking) -> str:
        """Returns the levels of codes, both as ints. By default a code is its own level."""
        return codes

    def quad_source(self, codes: str, at: Unpacking) -> str:
        """Returns the levels of four codes, both as the bytes of a uint.

        These codes lie in the same bits of the four bytes of a word, and `at` is the first.
        """
        return codes

    @property
    def subtracts_minimum(self) -> bool:
        return self.minimum_source(Unpacking(defaultdict(str), "0", "")) is not None

    @property
    def has_quads(self) -> bool:
        """Whether `quad_source` gives the levels, so that dot instructions can multiply them."""
        return type(self).level_source is WeightFormat.level_source

    @property
    def lookup(self) -> tuple[int, ...]:
        """The signed byte that is the level of each of 16 codes, if the levels are such a list."""
        return ()

    @property
    def level_bits(self) -> int:
        """The bits that a level may have. The fewer, the more products fit a 16-bit sum."""
        return self.bits if type(self).level_source is WeightFormat.level_source else 8

    def block_size(self, code_bytes: int) -> int:
        return code_bytes * 8 // self.bits

    def dequantized(self, packed: Array, tables: Sequence[Array]) -> Array:
        """Returns the matrix as [..., all the blocks' weights], in at least float32."""
        fields = [packed >> shift & 2**self.bits - 1 for shift in range(0, 8, self.bits)]
        codes = np.stack(fields, -1).reshape(*packed.shape[:-1], -1)
        *rows, blocks, size = codes.shape
        wide, entries = np.promote_types(tables[0].dtype, np.float32), {}
        for name, table in zip(self.tables, tables, strict=False):
            count = blocks if table.shape[-1] <= blocks else blocks * size
            table = table if table.dtype == np.uint32 else table.astype(wide)
            spread = np.repeat(table, count // table.shape[-1], -1)
            entries[name] = spread.reshape(*rows, blocks, -1)
        return self.weights(codes.astype(wide), entries).reshape(*rows, blocks * size)
