"""A tokenizer's description, which the readers of folders and of GGUF files both make."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's description, from whichever files it came."""

    origin: str
    """The file that errors name."""
    definition: str
    """The text of a tokenizer.json. Parsed, it would take ten times the memory."""
    added_tokens: Sequence[Mapping[str, Any]]
    roles: Mapping[str, Any]
    """Maps each role, such as `bos_token`, to its token's text."""
    splits_special_tokens: bool = False
    """Whether special tokens' names are always plain text."""
    cleans_up_spaces: bool = False

    def document(self) -> dict[str, Any]:
        return dict(json.loads(self.definition))


def definition_of(document: Mapping[str, Any]) -> str:
    """Returns the text of a tokenizer that neither cuts nor pads what it encodes."""
    return json.dumps({**document, "truncation": None, "padding": None}, separators=(",", ":"))


def surrounded(
    before: Sequence[str], after: Sequence[str], id_of: Callable[[str], int]
) -> dict[str, Any]:
    """Returns the `post_processor` that puts these tokens around a text."""
    start, end = ([{"SpecialToken": {"id": n, "type_id": 0}} for n in x] for x in (before, after))
    single = [*start, {"Sequence": {"id": "A", "type_id": 0}}, *end]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {
            name: {"id": name, "ids": [id_of(name)], "tokens": [name]} for name in (*before, *after)
        },
    }
