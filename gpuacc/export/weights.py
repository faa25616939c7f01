"""The file of an export's weights."""

from __future__ import annotations

import numpy as np

from gpuacc.module.constants import ALIGNMENT, Constant


class Weights:
    """Holds each distinct constant once, at an aligned offset."""

    def __init__(self) -> None:
        self.parts: list[memoryview] = []
        self.nbytes = 0
        self._offsets: dict[str, int] = {}

    def offset(self, constant: Constant) -> int:
        if constant.digest not in self._offsets:
            self._offsets[constant.digest] = self.nbytes
            padding = ALIGNMENT - constant.nbytes % ALIGNMENT
            self.parts += [constant.raw, memoryview(bytes(padding))]
            self.nbytes += constant.nbytes + padding
        return self._offsets[constant.digest]

    def checksum(self) -> int:
        """Returns Fletcher's two sums over 32-bit words, as the C library computes them."""
        low = high = 0
        for values, padding in zip(self.parts[::2], self.parts[1::2], strict=True):
            words = np.frombuffer(b"".join((values, padding)), "<u4")
            totals = words.cumsum(dtype=np.uint64)
            high = (high + low * words.size + int(totals.sum())) % 2**64
            low = (low + int(totals[-1])) % 2**64
        return high ^ (low << 32 | low >> 32) % 2**64
