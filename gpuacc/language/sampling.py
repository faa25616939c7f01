"""Chooses the next token from its scores."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.graph import Array
from gpuacc.language.settings import Settings


class Sampler:
    """Draws from the tokens that pass each filter of the settings, in transformers' order."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._random = np.random.default_rng(settings.seed) if settings.temperature else None

    def __call__(self, scores: Array) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise ModelError(f"the model gave a logit of {scores[best]}; check it with `compare`")
        if self._random is None:
            return best
        tokens, shares = self.distribution(scores)
        totals = shares.cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], "right")])

    def distribution(self, scores: Array) -> tuple[Array, Array]:
        """Returns the tokens that may be drawn, and their probabilities."""
        settings, tokens = self._settings, np.arange(len(scores))
        if 0 < settings.top_k < len(scores):
            tokens = tokens[scores >= np.partition(scores, -settings.top_k)[-settings.top_k]]
        with np.errstate(over="ignore"):
            gaps = (scores[tokens].astype(np.float64) - scores.max()) / settings.temperature
        shares = np.exp(gaps)

        def keep(chosen: Array) -> None:
            nonlocal tokens, shares
            tokens, shares = tokens[chosen], shares[chosen]
            shares /= shares.sum()

        keep(shares > 0)
        if settings.top_p < 1:
            order = np.argsort(-shares)
            keep(order[: np.searchsorted(shares[order].cumsum(), settings.top_p) + 1])
        if settings.min_p:
            keep(shares >= settings.min_p * shares.max())
        if settings.typical_p < 1:
            keep(_typical(shares, settings.typical_p))
        if 0 < (epsilon := settings.epsilon_cutoff) < 1:
            keep(shares >= min(epsilon, shares.max()))
        if 0 < (eta := settings.eta_cutoff) < 1:
            keep(shares >= min(eta, math.sqrt(eta) * math.exp(-_entropy(shares)), shares.max()))
        return tokens, shares


def _entropy(shares: Array) -> float:
    return float(-(shares * np.log(shares)).sum())


def _typical(shares: Array, mass: float) -> Array:
    """Marks the tokens whose surprisal is nearest the entropy, until they make up `mass`."""
    distances = np.abs(np.log(shares) + _entropy(shares))
    order = np.argsort(distances)
    last = order[np.searchsorted(shares[order].cumsum()[:-1], mass)]
    return np.asarray(distances <= distances[last])
