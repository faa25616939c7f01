"""Gathers, table lookups, hashing and random sampling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation
from gpuacc.graph import Tensor
from gpuacc.layers.hashing import Projection

_PROJECTIONS: dict[int, Projection] = {1: "packed", 2: "dense", 3: "sparse"}


def hashtable_lookup(op: NnapiOperation) -> Sequence[Tensor]:
    """Looks up rows by a binary search of the sorted keys. A miss gives a row of zero bytes."""
    wanted, keys, values = op.present()
    if wanted.info.rank != 1 or keys.shape != values.shape[:1] or not keys.info.size:
        raise ModelError(f"{wanted.info} cannot be sought in keys {keys.info} of {values.info}")
    found, left = Tensor.of(np.zeros(wanted.shape, np.int32)), keys.info.size
    while left > 1:
        middle = op.add(layers.ElementwiseBinary("add"), found, Tensor.of(np.int32(left // 2)))
        is_past = op.add(
            layers.Comparison("greater"), op.add(layers.Gather(), keys, middle), wanted
        )
        found, left = op.add(layers.Select(), is_past, found, middle), left - left // 2
    hits = op.add(layers.Comparison("equal"), op.add(layers.Gather(), keys, found), wanted)
    per_row = op.add(layers.Reshape(wanted.shape + (1,) * (values.info.rank - 1)), hits)
    zero = Tensor.of(np.zeros((), values.info.dtype), values.info.quantization)
    rows = op.add(layers.Select(), per_row, op.add(layers.Gather(), values, found), zero)
    return rows, op.add(layers.Cast(np.uint8, op.outputs[1].quantization), hits)


def lsh_projection(op: NnapiOperation) -> Tensor:
    layer = layers.LshProjection(op.choice(3, "projection type", _PROJECTIONS))
    return op.add(layer, *op.present()[:-1])


CONVERTERS: dict[str, Converter] = {
    "EMBEDDING_LOOKUP": lambda op: op.add(layers.Gather(), op[1], op[0]),
    "GATHER": lambda op: op.add(layers.Gather(op.integer(1)), op[0], op[2]),
    "HASHTABLE_LOOKUP": hashtable_lookup,
    "LSH_PROJECTION": lsh_projection,
    "RANDOM_MULTINOMIAL": lambda op: op.add(layers.Multinomial(op.integer(1)), op[0], op[2]),
}
