"""`load_language_model`, and the `LanguageModel` that it returns."""

from __future__ import annotations

import operator
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gpuacc.devices import Device, DeviceType
from gpuacc.devices.vendors import architecture_of
from gpuacc.errors import InputError
from gpuacc.graph import Array
from gpuacc.language.decoder import LOGITS, TIME, Decoder
from gpuacc.language.folder import Folder
from gpuacc.language.sampling import Sampler, require_count
from gpuacc.runtime import Model, load

if TYPE_CHECKING:
    from gpuacc.language.text import Messages, Text

_MAX_TOKENS = 512


def load_language_model(folder: str | os.PathLike[str], **load_options: Any) -> LanguageModel:
    """From the folder that onnxruntime-genai's builder or Optimum wrote, with `load`'s options."""
    read = Folder.read(Path(folder))
    return LanguageModel(read, load(Decoder(read.model), **load_options))


def _most_tokens_at_once(device: Device | None) -> int:
    """A longer prompt goes in pieces, which bounds the working memory and the wait for Ctrl-C.

    A large GPU needs larger ones to be busy.
    """
    if device is None or device.type != DeviceType.GPU:
        return 256
    lanes = device.profile.compute_units * architecture_of(device.profile).lanes
    return min(max(lanes // 8, 256), 1024)


@dataclass(frozen=True)
class _Text:
    """Tokens that the model has read, and its cache after them. Neither ever changes."""

    tokens: list[int]
    caches: Sequence[Any]


class LanguageModel:
    """A prompt that starts as the last text did is computed only from where they part."""

    def __init__(self, folder: Folder, model: Model) -> None:
        self.folder, self.model = folder, model
        """The decoder. It takes `input_ids` and the caches, and gives the last `logits`."""
        tokens, *pasts = model.inputs.values()
        self._dtype, self._kept = tokens.dtype, frozenset(model.outputs) - {LOGITS}
        self._empty = _Text(
            [], [np.empty((*x.shape[:TIME], 0, x.shape[3]), x.dtype) for x in pasts]
        )
        self._last = self._empty
        self._most_at_once = _most_tokens_at_once(model.backends[0].device)

    @cached_property
    def text(self) -> Text:
        """The tokenizer and the chat template, which token ids do without."""
        from gpuacc.language.text import Text

        return Text(self.folder.path)

    def generate(self, prompt: str | Messages, **options: Any) -> Iterator[str]:
        """Continues a string, or answers chat messages. The options are `generate_tokens`'s."""
        ids = self.text.encode(prompt)
        tokens = self.generate_tokens(ids, **options)
        return self.text.decode(tokens, ids if isinstance(prompt, str) else ())

    def generate_tokens(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int = _MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Collection[int] | None = None,
    ) -> Iterator[int]:
        """Ends before a stop token. What is `None` comes from the model's config."""
        require_count("max_tokens", max_tokens)
        given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        sample = Sampler(
            **{**self.folder.sampling, **{k: v for k, v in given.items() if v is not None}}
        )
        stops = self.folder.stop_tokens if stop_tokens is None else stop_tokens
        return self._generated(self._checked(ids), max_tokens, sample, stops)

    def logits(self, ids: Iterable[int]) -> Array:
        """Of the token after these."""
        tokens = self._checked(ids)
        return self._read(*self._resumed(tokens))[1]

    def reset(self) -> None:
        """Forgets the last text, and frees its cache."""
        self._last = self._empty

    def close(self) -> None:
        self.reset()
        self.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _checked(self, ids: Iterable[int]) -> list[int]:
        try:
            tokens = [*map(operator.index, ids)]
        except TypeError:
            raise InputError("token ids are a flat sequence of whole numbers") from None
        if not tokens:
            raise InputError("the prompt is empty")
        if not 0 <= min(tokens) <= max(tokens) < 2**31:
            raise InputError(f"token ids from {min(tokens)} to {max(tokens)} are out of range")
        self._require_room(len(tokens))
        return tokens

    def _require_room(self, count: int) -> None:
        if (context := self.folder.context) and count > context:
            raise InputError(f"the context is full: {count:,} tokens, of the model's {context:,}")

    def _generated(
        self, prompt: list[int], count: int, sample: Sampler, stops: Collection[int]
    ) -> Iterator[int]:
        text, unread = self._resumed(prompt)
        for _ in range(count):
            self._require_room(len(text.tokens) + len(unread))
            text, logits = self._read(text, unread)
            if (token := sample(logits)) in stops:
                return
            yield token
            unread = [token]

    def _resumed(self, tokens: list[int]) -> tuple[_Text, list[int]]:
        """As much of the last text as these start with, and the rest, which is never empty."""
        last = self._last
        count = sum(takewhile(bool, map(operator.eq, last.tokens, tokens[:-1])))
        if count < len(last.tokens):
            caches = [cache.prefix(TIME, count) for cache in last.caches if count]
            last = _Text(tokens[:count], caches) if count else self._empty
        return last, tokens[count:]

    def _read(self, text: _Text, tokens: list[int]) -> tuple[_Text, Array]:
        pieces = -(-len(tokens) // self._most_at_once)
        size = -(-len(tokens) // pieces)
        for start in range(0, len(tokens), size):
            piece = tokens[start : start + size]
            inputs = [np.array([piece], self._dtype), *text.caches]
            logits, *caches = self.model.run(inputs, self._kept).values()
            self._last = text = _Text(text.tokens + piece, caches)
        return text, logits.reshape(-1)
