"""Ties an output layer's weights to the embedding table of which the file holds them as a copy.

PyTorch's exporter folds the transpose between the two, and so writes one parameter twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from gpuacc.graph import Array, Tensor

_SMALLEST_BYTES = 2**16
_ROWS_AT_ONCE = 64


def tied_weights(constants: Mapping[str, Tensor], gathered: Iterable[str]) -> dict[str, Tensor]:
    """Returns each initializer that repeats a gathered matrix, as a view of that matrix."""
    matrices = {
        name: tensor.data
        for name, tensor in constants.items()
        if tensor.data is not None and tensor.info.rank == 2
        if tensor.info.nbytes >= _SMALLEST_BYTES
    }
    tables = [name for name in dict.fromkeys(gathered) if name in matrices]
    return {
        name: Tensor.of(view)
        for table in tables
        for name, matrix in matrices.items()
        for view in (matrices[table], matrices[table].T)
        if name not in tables and _has_same_bits(matrix, view)
    }


def _has_same_bits(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.itemsize > 8:
        return False
    a, b = (x.view(f"u{x.itemsize}") for x in (a, b))
    pieces = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(a), _ROWS_AT_ONCE))
    return all(np.array_equal(a[piece], b[piece]) for piece in pieces)
