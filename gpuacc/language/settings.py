"""The generation settings: a model's defaults, overridden by the caller's options."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeAlias

from gpuacc.errors import InputError, ModelError, UnsupportedError

_MAX_TOKENS = 512


@dataclass(frozen=True)
class Settings:
    """The names and meanings are those of transformers' `GenerationConfig`, except where noted."""

    max_tokens: int | None = None
    """transformers' `max_new_tokens`."""
    max_length: int | None = None
    max_time: float | None = None
    min_length: int = 0
    min_new_tokens: int = 0
    stop_tokens: Collection[int] = ()
    """transformers' `eos_token_id`."""
    stop: str | Sequence[str] = ()
    """transformers' `stop_strings`."""
    temperature: float = 0
    """0 picks the likeliest token, as transformers does without `do_sample`."""
    top_k: int = 50
    top_p: float = 1
    min_p: float = 0
    typical_p: float = 1
    epsilon_cutoff: float = 0
    eta_cutoff: float = 0
    seed: int | None = None
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    sequence_bias: Sequence[tuple[Sequence[int], float]] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()
    suppress_tokens: Collection[int] = ()
    begin_suppress_tokens: Collection[int] = ()
    forced_bos_token_id: Collection[int] | int = ()
    forced_eos_token_id: Collection[int] | int = ()
    exponential_decay_length_penalty: tuple[int, float] | None = None
    remove_invalid_values: bool = False
    frequency_penalty: float = 0
    """As in OpenAI's API, this is taken from a logit for each use of its token in the answer."""
    presence_penalty: float = 0
    """As in OpenAI's API, this is taken from the logit of each token that the answer has."""
    json_schema: Mapping[str, Any] | None = None
    """The answer is JSON that fits this schema."""
    cancel: threading.Event | None = None
    """Setting this event, from any thread, ends the text before the decoder's next run."""

    @property
    def stop_strings(self) -> Sequence[str]:
        return [self.stop] if self.stop and isinstance(self.stop, str) else self.stop

    def most_tokens(self, prompt_length: int, default: int = _MAX_TOKENS) -> int:
        """Returns how many tokens may follow a prompt. `max_tokens` overrides `max_length`."""
        if self.max_tokens is not None:
            return self.max_tokens
        room = (self.max_length or 0) - prompt_length
        return min(room, default) if room > 0 else default


@dataclass(frozen=True)
class Defaults:
    """The settings that a model's authors chose. They are checked only when they are used."""

    origin: str = "the model"
    """The file that errors name."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The default values, keyed by the field names of `Settings`."""
    unsupported: Mapping[str, Any] = field(default_factory=dict)
    """The settings that would change the text, and that `Settings` has no field for."""

    def under(self, options: Mapping[str, Any]) -> Settings:
        """Returns the settings of one call. An option of `None` leaves the default."""
        if unknown := sorted(options.keys() - _RULES.keys()):
            raise TypeError(f"unknown option {unknown[0]!r}")
        for name, value in self.unsupported.items():
            raise UnsupportedError(
                f"{self.origin} sets {name} to {value!r}, which is unsupported; "
                "remove it to generate without it"
            )
        given = {name: value for name, value in options.items() if value is not None}
        values = {**self.values, **given}
        for name, value in values.items():
            is_valid, wanted = _RULES[name]
            if not is_valid(value):
                problem = f"{name} is {value!r}, not {wanted}"
                raise (
                    InputError(problem)
                    if name in given
                    else ModelError(f"{self.origin}: {problem}")
                )
        return Settings(**values)


_Test: TypeAlias = Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _is_string(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _list_of(test: _Test) -> _Test:
    return lambda value: isinstance(value, Collection) and all(map(test, value))


def _pair_of(first: _Test, second: _Test) -> _Test:
    return lambda x: isinstance(x, Sequence) and len(x) == 2 and first(x[0]) and second(x[1])


def _is_phrase(value: Any) -> bool:
    return _list_of(_is_count)(value) and len(value) > 0


_COUNT = _is_count, "a whole number from 0 on"
_AMOUNT = lambda x: _is_number(x) and 0 <= x < math.inf, "a number from 0 on"
_FINITE = lambda x: _is_number(x) and math.isfinite(x), "a finite number"
_SHARE = lambda x: _is_number(x) and 0 <= x <= 1, "a number from 0 to 1"
_MASS = lambda x: _is_number(x) and 0 < x <= 1, "a number above 0 and at most 1"
_TOKENS = _list_of(lambda x: isinstance(x, Integral)), "a list of token ids"
_FORCED = lambda x: _is_count(x) or _list_of(_is_count)(x), "a token id or a list of them"
_RULES: dict[str, tuple[_Test, str]] = {
    "max_tokens": _COUNT,
    "max_length": _COUNT,
    "max_time": _AMOUNT,
    "min_length": _COUNT,
    "min_new_tokens": _COUNT,
    "stop_tokens": _TOKENS,
    "stop": (_list_of(_is_string), "a string, or a list of strings that are not empty"),
    "temperature": _AMOUNT,
    "top_k": _COUNT,
    "top_p": _MASS,
    "min_p": _SHARE,
    "typical_p": _MASS,
    "epsilon_cutoff": _SHARE,
    "eta_cutoff": _SHARE,
    "seed": _COUNT,
    "repetition_penalty": (lambda x: _is_number(x) and 0 < x < math.inf, "a number above 0"),
    "no_repeat_ngram_size": _COUNT,
    "sequence_bias": (_list_of(_pair_of(_is_phrase, _is_number)), "a list of [token ids, bias]"),
    "bad_words_ids": (_list_of(_is_phrase), "a list of lists of token ids"),
    "suppress_tokens": _TOKENS,
    "begin_suppress_tokens": _TOKENS,
    "forced_bos_token_id": _FORCED,
    "forced_eos_token_id": _FORCED,
    "exponential_decay_length_penalty": (_pair_of(_is_count, _is_number), "[start, factor]"),
    "remove_invalid_values": (lambda x: isinstance(x, bool), "true or false"),
    "frequency_penalty": _FINITE,
    "presence_penalty": _FINITE,
    "json_schema": (lambda x: isinstance(x, Mapping), "a JSON schema as a dict"),
    "cancel": (lambda x: isinstance(x, threading.Event), "a threading.Event"),
}
"""For each field of `Settings`, a test of its value and a description of the valid values."""
