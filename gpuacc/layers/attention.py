"""Attention, and the rotary embedding of its queries and keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.layers.slicing import BroadcastTo

HIDING = -1e30
"""A bias at or below this value masks out the score that it is added to."""

Zeroes: TypeAlias = Literal["none", "blind", "all"]


@dataclass(frozen=True, kw_only=True)
class Attention(Layer):
    """Computes softmax(scale * queries @ keys.T + bias) @ values as [batch, queries, heads, width].

    Inputs: queries [batch, heads, queries, depth], keys [batch, groups, keys, depth], values
    [batch, groups, keys, width], and optionally a bias that broadcasts to [batch, heads, queries,
    keys]. The neighbouring heads of a group share its keys and values.
    """

    arity = (3, 4)

    scale: float = 1.0
    first_position: int | None = None
    """If set, attention is causal: query n sees the keys up to `first_position` + n."""
    window: int = 0
    """The most keys that a causal query sees, including its own. 0 means no limit."""
    softcap: float = 0.0
    """If not 0, scores are softcap * tanh(score / softcap) before the bias."""
    bias_hides: bool = False
    """Whether a bias of `HIDING` or less replaces the score, even a NaN."""
    zeroes: Zeroes = "none"
    """Which queries give zeros instead of NaN: "blind" ones see no key, "all" have NaN weights."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        q, k, v, *bias = inputs
        named = dict(zip(("queries", "keys", "values", "bias"), inputs, strict=False))
        if q.dtype == np.float32 and k.dtype == v.dtype == np.float16:
            del named["keys"], named["values"]  # They may come from a cache of float16.
        reasons = rules.type_any_of(rules.FLOATS, queries=q) + rules.types_equal(**named)
        if ranks := rules.rank_is(4, queries=q, keys=k, values=v):
            return reasons + ranks
        (batch, heads, count, depth), (_, groups, keys, _) = q.shape, k.shape
        is_causal = (first := self.first_position) is not None
        return (
            reasons
            + rules.shape_is((batch, groups, keys, depth), keys=k)
            + rules.shape_is((batch, groups, keys, v.shape[3]), values=v)
            + rules.holds(groups and not heads % groups, f"{heads} heads make no {groups} groups")
            + rules.option_in(Zeroes, zeroes=self.zeroes)
            + rules.holds(keys and depth, "there are no keys")
            + [r for b in bias for r in BroadcastTo((batch, heads, count, keys)).check([b])]
            + rules.holds(first is None or first >= 0, "the first position is negative")
            + rules.holds(self.window in (0, abs(self.window) * is_causal), "the window is invalid")
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, heads, count, _ = inputs[0].shape
        return inputs[0].with_shape((batch, count, heads, inputs[2].shape[3]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        q, k, v, *bias = (array.astype(np.float64) for array in arrays)
        k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.mT * self.scale
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        for term in bias:
            scores = np.where(self.bias_hides & (term <= HIDING), term, scores + term)
        if self.first_position is not None:
            age = self.first_position + np.arange(q.shape[2])[:, None] - np.arange(k.shape[2])
            scores = np.where((age >= 0) & (age < (self.window or np.inf)), scores, -np.inf)
        terms = np.exp(scores - scores.max(-1, keepdims=True))
        totals = terms.sum(-1, keepdims=True)
        is_blind = np.isneginf(scores).all(-1, keepdims=True)
        is_zero = {"none": np.False_, "blind": is_blind, "all": np.isnan(totals)}[self.zeroes]
        return np.where(is_zero, 0, terms @ v / totals).swapaxes(1, 2)

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        q, k, v = inputs[:3]
        return q.size // q.shape[3] * k.shape[2] * (k.shape[3] + v.shape[3])


@dataclass(frozen=True, kw_only=True)
class RotaryEmbedding(Layer):
    """Rotates pairs of channels: (a, b) becomes (a * cos - b * sin, b * cos + a * sin).

    Inputs: x, cosines and sines. The tables have a value for each rotated channel, and otherwise
    broadcast to x. The rotated channels are the first ones of x.
    """

    arity = (3, 3)

    interleaved: bool = False
    """Whether a pair is two neighbours, and not one channel of each half."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, cosines, sines = inputs
        named = {"input": x, "cosines": cosines, "sines": sines}
        reasons = rules.type_any_of(rules.FLOATS, input=x) + rules.types_equal(**named)
        if reasons := reasons + rules.rank_at_least(1, **named):
            return reasons
        count = cosines.shape[-1]
        return (
            rules.holds(0 < count <= x.shape[-1] and not count % 2, f"{count} channels cannot turn")
            + rules.shape_is(cosines.shape, sines=sines)
            + BroadcastTo((*x.shape[:-1], count)).check([cosines])
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        x, cosines, sines = (array.astype(np.float64) for array in arrays)
        channels = np.arange(count := cosines.shape[-1])
        partners = channels ^ 1 if self.interleaved else np.roll(channels, count // 2)
        signs = np.where(channels < partners, -1, 1)
        x[..., :count] = x[..., :count] * cosines + x[..., partners] * signs * sines
        return x
