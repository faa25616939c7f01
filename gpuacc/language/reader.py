"""Feeds tokens to a decoder, and reuses the caches of the last text where it can.

The decoder is any `Model` whose inputs are `input_ids` and then its caches, and whose outputs are
the last token's `logits` and then the same caches.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from gpuacc.devices import Device, DeviceType
from gpuacc.devices.vendors import architecture_of
from gpuacc.errors import ModelError
from gpuacc.graph import Array, TensorInfo
from gpuacc.runtime import Model

TOKENS, LOGITS = "input_ids", "logits"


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


class Reader:
    def __init__(self, model: Model, protocol: Protocol) -> None:
        self._model, self._protocol = model, protocol
        self._dtype, self._kept = model.inputs[TOKENS].dtype, frozenset(model.outputs) - {LOGITS}
        zeros = [np.zeros([size or 0 for size in x.shape], x.dtype) for x in protocol.caches]
        self._empty = self.last = Cached([], zeros)
        self._takes_pieces = protocol.takes_pieces
        self._most_at_once = _most_tokens_at_once(model.backends[0].device)

    def reset(self) -> None:
        self.last = self._empty

    def resumed(self, tokens: list[int]) -> tuple[Cached, list[int]]:
        """Returns the cached prefix that `tokens` share with the last text, and the other tokens.

        At least one token is left to read.
        """
        last, infos = self.last, self._protocol.caches
        count = sum(takewhile(bool, map(operator.eq, last.tokens, tokens[:-1])))
        if count == len(last.tokens):
            return last, tokens[count:]
        if not (count and all(info.is_dynamic for info in infos)):  # A state cannot be cut back.
            return self._empty, tokens
        caches = [
            cache.prefix(info.shape.index(None), count)
            for cache, info in zip(last.caches, infos, strict=True)
        ]
        return Cached(tokens[:count], caches, last.is_long), tokens[count:]

    def read(self, text: Cached, unread: list[int]) -> tuple[Cached, Array]:
        """Feeds `unread` after `text`, and returns the longer text and the next token's logits."""
        tokens, limit = text.tokens + unread, self._protocol.short_rope_length
        is_long = limit is not None and len(tokens) > limit
        if text.is_long != is_long or not (self._takes_pieces or len(unread) == 1):
            text = self._empty
        for end in self._piece_ends(len(text.tokens), len(tokens)):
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
                return self.read(self._empty, tokens)
            logits, *caches = results.values()
            self.last = text = Cached(tokens[:end], caches, is_long)
        return text, logits.reshape(-1)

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


def _most_tokens_at_once(device: Device | None) -> int:
    """Returns the most prompt tokens to feed in one run.

    The limit bounds working memory and the wait for Ctrl-C. A large GPU needs more tokens to be
    busy.
    """
    if device is None or device.type != DeviceType.GPU:
        return 256
    lanes = device.profile.compute_units * architecture_of(device.profile).lanes
    return min(max(lanes // 8, 256), 1024)
