"""The file of an export's weights."""

from __future__ import annotations

import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from gpuacc.errors import InputError
from gpuacc.module.constants import ALIGNMENT, Constant

_CHUNK_BYTES = 2**20


class Weights:
    """Holds each distinct constant once, on disk, so that a large model's never fill memory.

    Iterating gives the file's bytes: the constants that were given an offset, each padded.
    """

    def __init__(self, spool: IO[bytes], folder: Path) -> None:
        self.nbytes = 0
        self._spool, self._folder = spool, folder
        self._spans: dict[str, range] = {}
        """Where each constant lies in the spool, with its padding, by its digest."""
        self._offsets: dict[str, int] = {}

    @staticmethod
    @contextmanager
    def bound_for(folder: Path) -> Iterator[Weights]:
        """Spools on the disk of the export's folder, since the temporary folder may be memory."""
        with _writing(folder):
            nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
            spool = tempfile.TemporaryFile(dir=nearest)  # noqa: SIM115
        try:
            yield Weights(spool, folder)
        finally:
            with _writing(folder):
                spool.close()

    def keep(self, constants: Sequence[Constant]) -> bool:
        """Makes constants views of the spool, from which a device can still be given them."""
        starts = [self._span(constant).start for constant in constants]
        with _writing(self._folder):
            mapped = mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_COPY)
        for constant, start in zip(constants, starts, strict=True):
            constant.values = np.ndarray(constant.shape, constant.dtype, mapped, start)
        return True

    def store(self, constant: Constant) -> range:
        """Drops a constant's values, and returns where they lie in the spool."""
        span = self._span(constant)
        constant.release()
        return span

    def offset(self, constant: Constant) -> int:
        """Returns a constant's place in the file, and gives it one if it has none."""
        if constant.digest not in self._offsets:
            self._offsets[constant.digest] = self.nbytes
            self.nbytes += len(self.store(constant))
        return self._offsets[constant.digest]

    def __iter__(self) -> Iterator[memoryview]:
        for span in (self._spans[digest] for digest in self._offsets):
            for start in span[::_CHUNK_BYTES]:
                self._spool.seek(start)
                yield memoryview(self._spool.read(min(_CHUNK_BYTES, span.stop - start)))

    def checksum(self) -> int:
        """Returns Fletcher's two sums over 32-bit words, as the C library computes them."""
        low = high = 0
        for chunk in self:
            totals = np.frombuffer(chunk, "<u4").cumsum(dtype=np.uint64)
            high = (high + low * totals.size + int(totals.sum())) % 2**64
            low = (low + int(totals[-1])) % 2**64
        return high ^ (low << 32 | low >> 32) % 2**64

    def _span(self, constant: Constant) -> range:
        if constant.digest not in self._spans:
            with _writing(self._folder):
                start = self._spool.seek(0, os.SEEK_END)
                self._spool.write(constant.raw)
                self._spool.write(bytes(ALIGNMENT - constant.nbytes % ALIGNMENT))
                self._spool.flush()
            self._spans[constant.digest] = range(start, self._spool.tell())
        return self._spans[constant.digest]


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the weights for {folder}: {error.strerror}") from None
