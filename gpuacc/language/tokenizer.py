"""Turns text into tokens and back. A special token's name in a message stays plain text."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import tokenizers

from gpuacc.devices.resources import return_freed_memory
from gpuacc.errors import InputError, ModelError
from gpuacc.language.streams import tightened
from gpuacc.language.vocabulary import Vocabulary, definition_of


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._plain = self._compiled(vocabulary.definition)
        added = vocabulary.added_tokens
        roles = [name for name in vocabulary.roles.values() if isinstance(name, str)]
        self.special_ids: dict[str, int] = {
            token["content"]: self._plain.token_to_id(token["content"])
            for token in added
            if token.get("special") or token["content"] in roles
        }
        self._added = _any_of(token["content"] for token in added)
        # A name of one character cannot be spelt out as other tokens, so it is not guarded.
        self._guarded = {name for name in self.special_ids if len(name) > 1}
        self._name_starts = re.compile(f"(?={_any_of(self._guarded).pattern})(?s:.)")
        # The marks are random digits, which survive a template's filters and which no text can
        # guess.
        self._mark, self._alias_mark = (str(secrets.randbits(96) + 2**96) for _ in range(2))

    def quoted(self, text: str, is_continued: bool = False) -> str:
        """Marks the special tokens' names in a text, so that `encode` treats them as plain text.

        With `is_continued`, another text follows directly, so an ending that could start a name is
        marked too.
        """
        marked = self._name_starts.sub(lambda first: first[0] + self._mark, text)
        if is_continued and text:
            starts = (name[:n] for name in self._guarded for n in range(1, len(name)))
            return marked + self._mark * text.endswith(tuple(starts))
        return marked

    def encode(self, text: str, is_whole: bool) -> list[int]:
        """Returns a text's tokens. `is_whole` adds the tokenizer's start and end tokens."""
        tokenizer = self._plain
        if self._vocabulary.splits_special_tokens:
            tokenizer, text = self._aliased, text.replace(self._mark, "")
        elif self._mark in text:
            text = self._added.sub(lambda name: self._alias(name[0]), text)
            tokenizer, text = self._aliased, text.replace(self._mark, "")
        try:
            return list(tokenizer.encode(text, add_special_tokens=is_whole).ids)
        except (TypeError, UnicodeError):
            raise InputError("the text is not valid Unicode") from None

    def decode(
        self, tokens: Iterable[int], prompt: Sequence[int] = (), shown: Collection[str] = ()
    ) -> Iterator[str]:
        """Yields the text in whole characters. After a `prompt`, a leading space is kept.

        Special tokens are left out, except for those whose names are in `shown`.
        """
        names = {self.special_ids[name]: name for name in shown if name in self.special_ids}
        pairs = self.pieces(tokens, prompt)
        pieces = filter(None, (piece or names.get(token) for token, piece in pairs))
        return tightened(pieces) if self._vocabulary.cleans_up_spaces else pieces

    def pieces(self, tokens: Iterable[int], prompt: Sequence[int]) -> Iterator[tuple[int, str]]:
        """Yields each token with the characters that it completes, which may be none."""
        decode = partial(self._plain.decode, skip_special_tokens=True)
        said, unsaid = list(prompt), []
        for token in tokens:
            unsaid.append(token)
            piece = decode(said + unsaid)[len(decode(said)) :]
            if not piece or piece.endswith("\N{REPLACEMENT CHARACTER}"):
                yield token, ""
            else:
                said, unsaid = unsaid, []
                yield token, piece

    @cached_property
    def _aliased(self) -> Any:
        """The same tokenizer with other names for its special tokens, under the same ids.

        It reads the true names as ordinary text. Cutting the text at them would not do, since many
        tokenizers add a space to each piece.
        """
        return self._compiled(self._aliased_definition())

    def _aliased_definition(self) -> str:
        document = self._vocabulary.document()
        added = [
            token | {"content": self._alias(name), "normalized": False, "single_word": False}
            if (name := token["content"]) in self._guarded
            else token
            for token in document["added_tokens"]
        ]
        model = _renamed(document["model"], {name: self._alias(name) for name in self._guarded})
        return definition_of({**document, "added_tokens": added, "model": model})

    def _alias(self, name: str) -> str:
        return f"<{self._alias_mark}:{self.special_ids[name]}>" if name in self._guarded else name

    def _compiled(self, definition: str) -> Any:
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
            # tokenizers 1.x added `compile`, but transformers still requires 0.x.
            if hasattr(tokenizer, "compile"):
                tokenizer = tokenizer.compile()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # The package's panics are not even an `Exception`.
            raise ModelError(f"{self._vocabulary.origin} is not a tokenizer: {error}") from None
        return_freed_memory()
        return tokenizer


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that matches the longest name at a place, as a tokenizer does."""
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _renamed(model: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    """Renames tokens in a tokenizer's model, and drops the merges that make or use them."""
    changed, vocabulary = dict(model), model["vocab"]
    if isinstance(vocabulary, dict):
        changed["vocab"] = {aliases.get(name, name): n for name, n in vocabulary.items()}
    else:
        changed["vocab"] = [[aliases.get(name, name), score] for name, score in vocabulary]
    if unknown := model.get("unk_token"):
        changed["unk_token"] = aliases.get(unknown, unknown)
    if merges := model.get("merges"):
        changed["merges"] = [merge for merge in merges if not _involves(merge, aliases)]
    return changed


def _involves(merge: str | Sequence[str], names: Collection[str]) -> bool:
    parts = merge.split(" ") if isinstance(merge, str) else merge
    return any(name in names for name in (*parts, "".join(parts)))
