"""Holds an answer to a JSON schema. llguidance says which tokens may come next."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gpuacc.errors import InputError, UnsupportedError, missing_extra
from gpuacc.graph import Array
from gpuacc.language.vocabulary import Vocabulary

try:
    from llguidance import LLMatcher, LLParserLimits, LLTokenizer
except ImportError as error:
    raise missing_extra("a JSON schema", error, "language") from None

_SPACE_MARK = {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}
_SENTENCE_PIECE_STEPS = {"Metaspace", "Replace", "Fuse", "Strip", "ByteFallback"}


class Schemas:
    """Compiles JSON schemas for one tokenizer."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        document = _for_llguidance(vocabulary.document())
        try:
            end = document["added_tokens"][-1]["id"]
            self._tokenizer = LLTokenizer(json.dumps(document), eos_token=end)
        except ValueError:
            raise UnsupportedError(
                f"a JSON schema needs a byte-level or a SentencePiece tokenizer, and that of "
                f"{vocabulary.origin} is neither"
            ) from None

    def filter(self, schema: Mapping[str, Any], stop_tokens: Collection[int]) -> SchemaFilter:
        """Returns the filter for one answer. `schema` may also be OpenAI's named wrapper of one."""
        if isinstance(schema.get("schema"), Mapping):
            schema = schema["schema"]
        return SchemaFilter(self._matcher(schema), stop_tokens)

    def require_valid(self, schema: Mapping[str, Any]) -> None:
        self._matcher(schema)

    def allows(self, schema: Mapping[str, Any], value: Any) -> bool:
        """Whether a value could be written under a schema, which also fixes its keys' order."""
        matcher, text = self._matcher(schema), json.dumps(value, ensure_ascii=False)
        tokens = self._tokenizer.greedy_tokenize(text)
        return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()

    def _matcher(self, schema: Mapping[str, Any]) -> LLMatcher:
        try:
            grammar = LLMatcher.grammar_from_json_schema(
                json.dumps(schema, allow_nan=False),
                # Given a choice of white space, a small model may write nothing else.
                defaults={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
                overrides={"lenient": False},
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the JSON schema is not valid JSON: {error}") from None
        limits = LLParserLimits(verbose_errors=False)
        return _checked(LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits))


class SchemaFilter:
    """Follows one answer through its schema."""

    def __init__(self, matcher: LLMatcher, stop_tokens: Collection[int]) -> None:
        self._matcher, self._stop_tokens = matcher, stop_tokens

    def restrict(self, scores: Array) -> None:
        """Sets the score of each token that may not come next to minus infinity."""
        # The mask's last entry is the end token that only llguidance knows.
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[:-1][: len(scores)]
        is_banned = np.ones(len(scores), bool)
        is_banned[: len(mask)] = mask == 0
        ends = [token for token in self._stop_tokens if 0 <= token < len(scores)]
        is_banned[ends] = not _checked(self._matcher).is_accepting()
        np.putmask(scores, is_banned, -np.inf)

    def continues_after(self, token: int) -> bool:
        """Takes the chosen token, and returns whether the schema allows anything after it."""
        self._matcher.consume_token(token)
        return not _checked(self._matcher).is_stopped()


def _checked(matcher: LLMatcher) -> LLMatcher:
    if matcher.is_error():
        raise InputError(f"the JSON schema cannot be enforced: {matcher.get_error()}")
    return matcher


def _for_llguidance(document: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a tokenizer's definition with one more token, which llguidance takes as the end.

    It needs such a token, but each answer has its own stop tokens, and may have none.
    """
    added, pieces = document.get("added_tokens") or [], document["model"]["vocab"]
    ids = [*pieces.values()] if isinstance(pieces, Mapping) else [len(pieces) - 1]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    number = max(ids + [token["id"] for token in added]) + 1
    end = {"id": number, "content": "<|end of JSON|>", "special": True, **flags}
    decoder = document.get("decoder") or {}
    if {step.get("type") for step in decoder.get("decoders", [decoder])} <= _SENTENCE_PIECE_STEPS:
        # llguidance knows SentencePiece only by these two steps.
        decoder = {"type": "Sequence", "decoders": [_SPACE_MARK, {"type": "ByteFallback"}]}
    return {**document, "added_tokens": [*added, end], "decoder": decoder}
