"""A tokenizer's description, which the readers of folders and of GGUF files both make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's description, from whichever files it came."""

    origin: str
    """The file that errors name."""
    document: Mapping[str, Any]
    """The tokenizer's definition, in the format of tokenizer.json."""
    roles: Mapping[str, Any]
    """Maps each role, such as `bos_token`, to its token's text."""
    splits_special_tokens: bool = False
    """Whether special tokens' names are always plain text."""
    cleans_up_spaces: bool = False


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
