"""Layers that hash or sample. They run on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.layers.fingerprint import fingerprints

Projection: TypeAlias = Literal["dense", "packed", "sparse"]


@dataclass(frozen=True)
class LshProjection(Layer):
    """Computes a bit for each seed: whether the weighted sum of the rows' hashes is positive.

    Inputs: seeds [functions, bits], rows of any type, and optionally a weight for each row.
    "dense" gives every bit. "packed" gives a number for each function, whose first bit is the
    highest, and "sparse" also adds function * 2^bits.
    """

    arity = (2, 3)

    projection: Projection

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        seeds, rows, *weights = inputs
        reasons = (
            rules.option_in(Projection, projection=self.projection)
            + rules.type_any_of(rules.FLOATS, seeds=seeds)
            + (
                rules.rank_is(2, seeds=seeds)
                or rules.holds(seeds.shape[1] <= 32, f"seeds {seeds} give more than 32 bits")
            )
            + rules.rank_at_least(1, rows=rows)
            + rules.holds(rows.size, "the rows are empty")
        )
        for given in weights:
            reasons += rules.type_any_of(rules.FLOATS, weights=given)
            reasons += rules.shape_is(rows.shape[:1], weights=given)
        return reasons

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        seeds = inputs[0]
        return TensorInfo((seeds.size if self.projection == "dense" else seeds.shape[0],), np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        seeds, rows, *given = arrays
        weights = given[0].astype(np.float64) if given else np.ones(len(rows))
        row_bytes = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
        bits = np.empty(seeds.shape, np.int64)
        for place, seed in np.ndenumerate(seeds.astype(np.float32)):
            prefix = np.tile(np.frombuffer(seed.tobytes(), np.uint8), (len(rows), 1))
            bits[place] = fingerprints(np.hstack([prefix, row_bytes])).view(np.int64) @ weights > 0
        if self.projection == "dense":
            return bits.ravel()
        functions, count = seeds.shape
        offsets = np.arange(functions) << count if self.projection == "sparse" else 0
        return np.asarray(bits @ (1 << np.arange(count)[::-1]) + offsets)


@dataclass(frozen=True)
class Multinomial(Layer):
    """Draws `samples` classes for each row of logits, by its softmax.

    Inputs: logits [rows, classes], and two int32 seeds. The same seeds give the same samples.
    A class whose logit is not finite is never drawn.
    """

    arity = (2, 2)

    samples: int

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        logits, seeds = inputs
        return (
            rules.type_any_of(rules.FLOATS, logits=logits)
            + (rules.rank_is(2, logits=logits) or rules.holds(logits.shape[1], "there is no class"))
            + rules.type_is("int32", seeds=seeds)
            + rules.shape_is((2,), seeds=seeds)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((inputs[0].shape[0], self.samples), np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        logits = np.where(np.isfinite(arrays[0]), arrays[0].astype(np.float64), -np.inf)
        totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
        generator = np.random.default_rng(arrays[1].astype(np.uint32))
        draws = generator.random((len(totals), self.samples)) * totals[:, -1:]
        return np.stack(
            [np.searchsorted(t[:-1], d, "right") for t, d in zip(totals, draws, strict=True)]
        )
