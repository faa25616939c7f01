"""Chooses the next token from its logits."""

from __future__ import annotations

import math
from numbers import Integral

import numpy as np

from gpuacc.errors import InputError, ModelError
from gpuacc.graph import Array

_Number = int | float | np.floating


class Sampler:
    """Of the `top_k` likeliest tokens, draws from the fewest that make up `top_p`."""

    def __init__(
        self, temperature: float = 0, top_k: int = 0, top_p: float = 1, seed: int | None = None
    ) -> None:
        if not (isinstance(temperature, _Number) and 0 <= temperature < math.inf):
            raise InputError(f"temperature is {temperature!r}, not a number from 0 on")
        if not (isinstance(top_p, _Number) and 0 < top_p <= 1):
            raise InputError(f"top_p is {top_p!r}, not a number above 0 and at most 1")
        require_count("top_k", top_k)
        require_count("seed", seed or 0)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed) if temperature else None

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ModelError(f"the model gave a logit of {logits[best]}; check it with `compare`")
        if self._random is None:
            return best
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p < 1:
            order = np.argsort(-weights)
            totals = weights[order].cumsum()
            kept = order[: np.searchsorted(totals, self._top_p * totals[-1]) + 1]
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], "right")])


def require_count(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) >= 0):
        raise InputError(f"{name} is {value!r}, not a whole number from 0 on")
