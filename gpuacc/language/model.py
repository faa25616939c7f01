"""`load_language_model`, and the `LanguageModel` that it returns."""

from __future__ import annotations

import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from gpuacc.errors import InputError
from gpuacc.graph import Array
from gpuacc.language.answers import Answer
from gpuacc.language.decoder import Decoder
from gpuacc.language.folder import Folder
from gpuacc.language.reader import Cancelled, Protocol, Reader
from gpuacc.language.settings import Defaults, Settings
from gpuacc.language.steps import Stepper
from gpuacc.language.streams import before_stop
from gpuacc.runtime import Model, load

if TYPE_CHECKING:
    from gpuacc.language.schemas import SchemaFilter
    from gpuacc.language.template import Messages
    from gpuacc.language.text import Text


class ContextFull(InputError):
    """A text is longer than the model's context."""


def load_language_model(
    folder: str | os.PathLike[str],
    *,
    bits: int | None = None,
    context: int | None = None,
    conversations: int = 1,
    cache: bool = True,
    **load_options: Any,
) -> LanguageModel:
    """Loads a GGUF file, a folder of safetensors, an exported decoder or a Hub name.

    `bits`, 4 or 8, quantizes float weights as they are loaded. `context` limits a text's tokens,
    and `conversations` is how many texts keep their caches. Other options are those of `load`.
    """
    for name, value in (
        ("context", 1 if context is None else context),
        ("conversations", conversations),
    ):
        if not (isinstance(value, Integral) and value > 0):
            raise InputError(f"{name} is {value!r}, not a whole number above 0")
    read = Folder.read(folder, bits)
    if context:
        read = replace(read, context=min(context, read.context or context))
    decoder = read.decoder(cache, load_options.get("precision", "fp32"))
    model = load(decoder, cache=cache, **load_options)
    language = LanguageModel.of(read, decoder, model, conversations)
    language.prepare()
    return language


class LanguageModel:
    """Generates text. A prefix that a prompt shares with a kept text is not computed again."""

    def __init__(
        self,
        model: Model,
        protocol: Protocol,
        context: int | None,
        defaults: Defaults,
        read_text: Callable[[], Text],
        conversations: int = 1,
        stepper: Stepper | None = None,
    ) -> None:
        self.model = model
        """The decoder. It takes `input_ids` and the caches, and gives the last `logits`."""
        self.context = context
        """The most tokens that a text may have, if the model says."""
        self.defaults = defaults
        self._reader, self._read_text = Reader(model, protocol, conversations), read_text
        self._stepper = stepper

    @staticmethod
    def of(folder: Folder, decoder: Decoder, model: Model, conversations: int = 1) -> LanguageModel:
        """Creates a language model from a folder, its decoder, and the decoder's loaded `Model`."""

        def read_text() -> Text:
            from gpuacc.language.text import Text  # It needs the `language` extra.

            return Text(folder.path, folder.metadata)

        stager = model.backends[0].stager()
        return LanguageModel(
            model,
            decoder.protocol,
            folder.context,
            folder.defaults,
            read_text,
            conversations,
            Stepper(model, decoder, stager) if stager else None,
        )

    @cached_property
    def text(self) -> Text:
        """The tokenizer and the chat template. They are read on first use."""
        return self._read_text()

    def tokenize(self, prompt: str | Messages, **template_options: Any) -> list[int]:
        """Returns the token ids that `generate` would feed. `tools` is a template option here."""
        return self.text.encode(prompt, **template_options)

    def generate(
        self,
        prompt: str | Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """Continues a string, or answers chat messages. `options` are the fields of `Settings`.

        The text ends before the first stop string.
        """
        if not isinstance(template_options, Mapping | None):
            raise InputError("template_options is a dict of the chat template's variables")
        variables = {**(template_options or {}), **({} if tools is None else {"tools": tools})}
        ids, settings = self._checked(self.tokenize(prompt, **variables)), self._settings(options)
        is_continued = isinstance(prompt, str) or variables.get("continue_final_message")
        pieces = self.text.decode(self._generated(ids, settings), ids if is_continued else ())
        return before_stop(pieces, settings.stop_strings)

    def generate_tokens(self, ids: Iterable[int], **options: Any) -> Iterator[int]:
        """Yields token ids, up to a stop token or through the token that ends a stop string."""
        settings, prompt = self._settings(options), self._checked(ids)
        tokens = self._generated(prompt, settings)
        if settings.stop_strings:
            return self.text.through_stop(tokens, prompt, settings.stop_strings)
        return tokens

    def logits(self, ids: Iterable[int]) -> Array:
        """Returns the logits of the token after these, with no penalty applied."""
        return self._reader.start(self._checked(ids), repeats=False)[1]

    def cached_tokens(self, ids: Iterable[int]) -> int:
        """Returns how many of a prompt's first tokens would come from a cache."""
        return self._reader.cached_count(self._checked(ids))

    def prepare(self) -> None:
        """Compiles for prompts and for tokens. `load_language_model` has done so."""
        with self.model.preparing():
            self._reader.prepare()
            if self._stepper:
                self._stepper.prepare()

    def reset(self) -> None:
        """Forgets the kept texts, and frees their caches."""
        self._reader.reset()

    def close(self) -> None:
        self.reset()
        self._stepper = None
        self.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _settings(self, options: Mapping[str, Any]) -> Settings:
        settings = self.defaults.under(options)
        if not settings.stop_strings:
            return settings
        # Special tokens are not decoded, so no text would ever show such a stop string.
        special = self.text.tokenizer.special_ids
        named = [special[name] for name in settings.stop_strings if name in special]
        return replace(settings, stop_tokens=[*settings.stop_tokens, *named])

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
        if (context := self.context) and count > context:
            raise ContextFull(f"the context is full: {count:,} tokens, of the model's {context:,}")

    def _generated(self, prompt: list[int], settings: Settings) -> Iterator[int]:
        """Is no generator itself, so that a bad schema is refused before any token is asked for."""
        if settings.json_schema is None:
            return self._sampled(prompt, settings, None)
        schema = self.text.schemas.filter(settings.json_schema, settings.stop_tokens)
        return self._sampled(prompt, settings, schema)

    def _sampled(
        self, prompt: list[int], settings: Settings, schema: SchemaFilter | None
    ) -> Iterator[int]:
        answer = Answer(prompt, settings, schema, self._reader, self._stepper)
        started = time.monotonic()
        with closing(answer):
            for written in range(answer.count):
                self._require_room(len(prompt) + written)
                try:
                    token = answer.next_token()
                except Cancelled:
                    return
                if token in settings.stop_tokens:
                    return
                yield token
                if schema and not schema.continues_after(token):
                    return
                if settings.max_time is not None and time.monotonic() - started > settings.max_time:
                    return
