"""Computes a step's packed weights one at a time, and hands them on before they fill memory."""

from __future__ import annotations

import weakref

import numpy as np

from gpuacc.graph import Array, Tensor
from gpuacc.graph.evaluate import LEAST_LAZY_BYTES, static_value
from gpuacc.module.constants import Constant, Keep

_LEAST_BATCH_BYTES = 2**26
_BATCH_GROWTH = 16
"""Each batch may become a mapped file with a descriptor, so it takes this share of those before."""
_LEAST_KEPT_BYTES = 2**24
"""A smaller last batch is not worth a file of its own."""

_PACKED: weakref.WeakKeyDictionary[Tensor, weakref.ref[Constant]] = weakref.WeakKeyDictionary()
"""The constants that some step holds, so that another variant or branch need not pack them."""


class Packer:
    def __init__(self, keep: Keep | None) -> None:
        self._keep = keep
        self._batch: list[tuple[Tensor, Constant]] = []
        self._batch_bytes = self._kept_bytes = 0

    def constant(self, tensor: Tensor) -> Constant:
        """Returns a static tensor's values. Until `finish`, they may be a view of the model's."""
        if tensor.info.nbytes < LEAST_LAZY_BYTES:
            return Constant.packed(_as_kernels_read(tensor))
        known = _PACKED[tensor]() if tensor in _PACKED else None
        if known and known.values is not None:
            return known
        constant = Constant(np.ascontiguousarray(_as_kernels_read(tensor)))
        self._batch.append((tensor, constant))
        self._batch_bytes += constant.nbytes
        if self._batch_bytes >= max(_LEAST_BATCH_BYTES, self._kept_bytes // _BATCH_GROWTH):
            self.finish()
        return constant

    def finish(self) -> None:
        """Has the batch kept, or else gives each constant aligned memory of its own."""
        batch, size = self._batch, self._batch_bytes
        self._batch, self._batch_bytes, self._kept_bytes = [], 0, self._kept_bytes + size
        constants = [constant for _, constant in batch]
        is_kept = size >= _LEAST_KEPT_BYTES and self._keep and self._keep(constants)
        for tensor, constant in batch:
            if not is_kept and constant.values is not None:
                constant.values = Constant.packed(constant.values).values
            _PACKED[tensor] = weakref.ref(constant)


def _as_kernels_read(tensor: Tensor) -> Array:
    """Gives bfloat16 values as their bits, which spares a later start the import of that type."""
    values = static_value(tensor)
    return values.view(np.uint16) if tensor.info.is_bfloat16 else values
