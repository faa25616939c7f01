"""Feeds tokens to a decoder, and reuses the caches of recent texts where it can.

The decoder is any `Model` whose inputs are `input_ids` and then its caches, and whose outputs are
the last token's `logits` and then the same caches.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from gpuacc.devices import DeviceProfile, DeviceType
from gpuacc.devices.vendors import architecture_of
from gpuacc.errors import ModelError
from gpuacc.graph import Array, TensorInfo
from gpuacc.graph.buckets import MANY
from gpuacc.module.format import Generality
from gpuacc.runtime import Model

TOKENS, LOGITS = "input_ids", "logits"
_OPENING_TOKENS = 4
"""A template may open an answer with this many tokens, such as `<think>`, that it later drops."""


class Cancelled(Exception):
    """Reading was cancelled between two runs of the decoder."""


@dataclass(frozen=True)
class Protocol:
    """How a decoder has to be fed."""

    caches: Sequence[TensorInfo]
    """The caches' infos. A growing cache has an open time axis; a fixed state starts as zeros."""
    short_rope_length: int | None = None
    """With long rope, the length beyond which the whole text uses the long rotary tables."""
    takes_one_token: bool = False
    """Whether every run must bring exactly one token."""
    takes_pieces: bool = True
    """Whether a run may bring several tokens when the caches are not empty."""

    @property
    def time_axis(self) -> int:
        """The axis along which the first cache grows."""
        return self.caches[0].shape.index(None)


@dataclass(frozen=True)
class Cached:
    """Tokens that the model has read, and its caches after them. Neither ever changes."""

    tokens: list[int]
    caches: Sequence[Any]
    is_long: bool = False
    """Whether the keys were rotated by the tables for long texts."""

    def extended(self, token: int, caches: Sequence[Any]) -> Cached:
        return Cached([*self.tokens, token], caches, self.is_long)


@dataclass(frozen=True)
class _Prompt:
    """The tokens with which a text started."""

    tokens: list[int]
    logits: Array | None = None
    """The logits that followed them, if an answer was generated from there."""


class Reader:
    """Keeps the caches of the last `most_texts` texts, so that several chats can take turns."""

    def __init__(self, model: Model, protocol: Protocol, most_texts: int = 1) -> None:
        self._model, self._protocol = model, protocol
        self._dtype, self._kept = model.inputs[TOKENS].dtype, frozenset(model.outputs) - {LOGITS}
        zeros = [np.zeros([size or 0 for size in x.shape], x.dtype) for x in protocol.caches]
        self._empty = self.last = Cached([], zeros)
        self._most_texts, self._last_prompt = most_texts, _Prompt([])
        self._earlier: list[tuple[Cached, _Prompt]] = []
        """The texts before the last, newest first, each with its prompt."""
        self._takes_pieces = protocol.takes_pieces
        device = model.backends[0].device
        self._most_at_once = most_tokens_at_once(device.profile if device else None)

    def prepare(self) -> None:
        """Compiles for prompts and for single tokens, so that no answer waits for the compiler."""
        many = MANY.least
        if not self._protocol.takes_one_token:
            self._prepare(many, 0, Generality.GENERAL)
            if self._takes_pieces:
                with suppress(ModelError):  # As in `read`.
                    self._prepare(many, 2 * many, Generality.GENERAL)
        self._prepare(1, 2 * many, Generality.BUCKET)

    def _prepare(self, tokens: int, past: int, generality: Generality) -> None:
        caches = ([past if n is None else n for n in x.shape] for x in self._protocol.caches)
        self._model.prepare([(1, tokens), *map(tuple, caches)], generality)

    def reset(self) -> None:
        self.last, self._last_prompt, self._earlier = self._empty, _Prompt([]), []

    def cached_count(self, tokens: list[int]) -> int:
        """Returns how many of a prompt's first tokens need not be read."""
        return max(self._reusable(*pair, tokens, True) for pair in self._texts())

    def start(
        self, tokens: list[int], repeats: bool, cancel: threading.Event | None = None
    ) -> tuple[Cached, Array]:
        """Reads a prompt from where it departs from a kept text, and returns what `read` does.

        With `repeats`, a prompt that comes again gets the logits that it got before. Reading only
        its last token again would round differently, and so change a seeded answer.
        """
        texts = self._texts()
        counts = [self._reusable(*pair, tokens, repeats) for pair in texts]
        best = counts.index(count := max(counts))
        text, prompt = texts[best]
        # A chat's next turn replaces its last one. A text that shares only a system message is
        # another chat's, and stays.
        if count and count >= len(prompt.tokens) - _OPENING_TOKENS:
            del texts[best]
        self._earlier = [pair for pair in texts if pair[0].tokens][: self._most_texts - 1]
        del texts  # The caches that were dropped are freed before the new one grows.
        self.last = text = self._prefix(text, count)
        self._last_prompt, logits = _Prompt(tokens), prompt.logits
        if logits is None or count < len(tokens):
            text, logits = self.read(text, tokens[count:], cancel)
        self._last_prompt = _Prompt(tokens, logits if repeats else None)
        return text, logits

    def read(
        self, text: Cached, unread: list[int], cancel: threading.Event | None = None
    ) -> tuple[Cached, Array]:
        """Feeds `unread` after `text`, and returns the longer text and the next token's logits."""
        tokens = text.tokens + unread
        is_long = self._is_long(len(tokens))
        if not self._can_continue(text, len(text.tokens), tokens):
            text = self._empty
        for end in self._piece_ends(len(text.tokens), len(tokens)):
            if cancel and cancel.is_set():
                raise Cancelled
            piece = tokens[len(text.tokens) : end]
            try:
                results = self._model.run(
                    [np.array([piece], self._dtype), *text.caches], self._kept
                )
            except ModelError:
                if not (text.tokens and len(piece) > 1):
                    raise
                # Some exporters write a mask that fits several tokens only if none is cached.
                self._takes_pieces = False
                return self.read(self._empty, tokens, cancel)
            logits, *caches = results.values()
            self.last = text = Cached(tokens[:end], caches, is_long)
        return text, logits.reshape(-1)

    def can_extend(self, text: Cached) -> bool:
        """Whether one run of one more token continues `text`, whatever the token is."""
        return text.is_long == self._is_long(len(text.tokens) + 1)

    def _texts(self) -> list[tuple[Cached, _Prompt]]:
        return [(self.last, self._last_prompt), *self._earlier]

    def _is_long(self, length: int) -> bool:
        limit = self._protocol.short_rope_length
        return limit is not None and length > limit

    def _can_continue(self, text: Cached, count: int, tokens: list[int]) -> bool:
        """Whether the decoder can go on to `tokens` from the first `count` tokens of `text`."""
        takes_the_rest = self._takes_pieces or len(tokens) <= count + 1
        return takes_the_rest and text.is_long == self._is_long(len(tokens))

    def _reusable(self, text: Cached, prompt: _Prompt, tokens: list[int], repeats: bool) -> int:
        """Returns how many tokens of a cached text can serve as the start of `tokens`."""
        is_repeated = repeats and prompt.logits is not None and prompt.tokens == tokens
        wanted = tokens if is_repeated else tokens[:-1]  # Logits need a run of the last token.
        count = sum(takewhile(bool, map(operator.eq, text.tokens, wanted)))
        if count < len(text.tokens) and not all(x.is_dynamic for x in self._protocol.caches):
            return 0  # A state cannot be cut back.
        return count if self._can_continue(text, count, tokens) else 0

    def _prefix(self, text: Cached, count: int) -> Cached:
        if count in (0, len(text.tokens)):
            return text if count else self._empty
        caches = [
            cache.prefix(info.shape.index(None), count)
            for cache, info in zip(text.caches, self._protocol.caches, strict=True)
        ]
        return Cached(text.tokens[:count], caches, text.is_long)

    def _piece_ends(self, start: int, end: int) -> list[int]:
        """Returns where each run ends, for the tokens from `start` to `end`."""
        if self._protocol.takes_one_token:
            return list(range(start + 1, end + 1))
        if not self._takes_pieces:
            return [end]
        limit = self._protocol.short_rope_length
        if limit is not None and start <= limit < end:
            # The decoder picks its rotary tables by the length so far, so the first run must pass
            # the limit.
            return [limit + 1, *self._even_ends(limit + 1, end)]
        return self._even_ends(start, end)

    def _even_ends(self, start: int, end: int) -> list[int]:
        pieces = -(-(end - start) // self._most_at_once)
        return [start + -(-(end - start) * n // pieces) for n in range(1, pieces + 1)]


def most_tokens_at_once(profile: DeviceProfile | None) -> int:
    """Returns the most prompt tokens to feed in one run.

    The limit bounds working memory and the wait for Ctrl-C. A large GPU needs more tokens to be
    busy.
    """
    if profile is None or profile.type != DeviceType.GPU:
        return 256
    lanes = profile.compute_units * architecture_of(profile).lanes
    return min(max(lanes // 8, 256), 1024)
