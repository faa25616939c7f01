"""Applies penalties to logits, in the order and the float32 arithmetic of transformers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gpuacc.graph import Array
from gpuacc.language.settings import Settings


class Penalties:
    """The penalties of one answer, which has at most `count` tokens after its prompt."""

    def __init__(self, settings: Settings, prompt_length: int, count: int) -> None:
        self._settings, self._prompt_length, self._count = settings, prompt_length, count
        self._biases = [(list(phrase), bias) for phrase, bias in settings.sequence_bias]
        phrases = map(list, settings.bad_words_ids)
        ends = [[token] for token in settings.stop_tokens]
        self._bad_phrases = [phrase for phrase in phrases if phrase not in ends]

    @property
    def keeps_order(self) -> bool:
        """Whether a token's score never falls when its own logit rises."""
        return not self._settings.exponential_decay_length_penalty

    def is_idle(self, length: int) -> bool:
        """Whether the scores after a text of this length are sure to be its logits."""
        settings, written = self._settings, length - self._prompt_length
        return not (
            self._biases
            or self._bad_phrases
            or settings.repetition_penalty != 1
            or settings.frequency_penalty
            or settings.presence_penalty
            or settings.no_repeat_ngram_size
            or self._is_too_short(length)
            or self._forced(length)
            or settings.remove_invalid_values
            or settings.exponential_decay_length_penalty
            or settings.suppress_tokens
            or (written <= 1 and settings.begin_suppress_tokens)
        )

    def __call__(self, logits: Array, text: list[int]) -> Array:
        """Returns the scores of the token after `text`, which is the prompt and the answer."""
        settings, scores = self._settings, logits.astype(np.float32)
        written = len(text) - self._prompt_length

        def known(tokens: Iterable[int]) -> list[int]:
            return [token for token in tokens if 0 <= token < len(scores)]

        for phrase, bias in self._biases:
            if _continues(text, phrase):
                scores[known(phrase[-1:])] += bias
        if (penalty := settings.repetition_penalty) != 1:
            seen = np.array(text)
            seen = seen[seen < len(scores)]
            old = scores[seen]
            scores[seen] = np.where(old < 0, old * penalty, old / penalty)
        if written and (settings.frequency_penalty or settings.presence_penalty):
            said, uses = np.unique(text[self._prompt_length :], return_counts=True)
            scores[said] -= uses * settings.frequency_penalty + settings.presence_penalty
        banned = [phrase[-1] for phrase in self._bad_phrases if _continues(text, phrase)]
        banned += _repeating(text, settings.no_repeat_ngram_size)
        if self._is_too_short(len(text)):
            banned += list(settings.stop_tokens)
        scores[known(banned)] = -np.inf
        if forced := known(self._forced(len(text))):
            scores[:] = -np.inf
            scores[forced] = 0
        if settings.remove_invalid_values:
            np.nan_to_num(scores, copy=False)
        if settings.exponential_decay_length_penalty:
            start, factor = settings.exponential_decay_length_penalty
            ends = [token for token in known(settings.stop_tokens) if np.isfinite(scores[token])]
            with np.errstate(over="ignore"):
                growth = np.abs(scores[ends]) * (np.float64(factor) ** max(written - start, 0) - 1)
                scores[ends] = np.nan_to_num((scores[ends] + growth).astype(np.float32))
        scores[known(settings.suppress_tokens)] = -np.inf
        starts_forced = self._prompt_length == 1 and _listed(settings.forced_bos_token_id)
        if written == (1 if starts_forced else 0):
            scores[known(settings.begin_suppress_tokens)] = -np.inf
        return scores

    def _is_too_short(self, length: int) -> bool:
        settings = self._settings
        return length < max(settings.min_length, self._prompt_length + settings.min_new_tokens)

    def _forced(self, length: int) -> list[int]:
        """Returns the only tokens that may follow a text of this length, or none if any may."""
        is_last = length == self._prompt_length + self._count - 1
        if is_last and (ends := _listed(self._settings.forced_eos_token_id)):
            return ends
        return _listed(self._settings.forced_bos_token_id) if length == 1 else []


def _listed(tokens: Collection[int] | int) -> list[int]:
    return list(tokens) if isinstance(tokens, Collection) else [tokens]


def _continues(text: list[int], phrase: list[int]) -> bool:
    """Whether `text` ends with all of `phrase` but its last token."""
    return len(phrase) <= len(text) and text[len(text) - len(phrase) + 1 :] == phrase[:-1]


def _repeating(text: Sequence[int], size: int) -> list[int]:
    """Returns the tokens that would repeat an n-gram of `size` tokens."""
    if not 0 < size <= len(text):
        return []
    grams = np.lib.stride_tricks.sliding_window_view(np.array(text), size)
    starts_alike = (grams[:, :-1] == grams[-1, 1:]).all(1)
    return list(grams[starts_alike, -1])
