"""Edits text that arrives in pieces. What a later piece may still change is held back."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain

_TIGHTENED = {
    **{f" {end}": end for end in (".", "?", "!", ",")},
    " ' ": "'",
    **{f" {end}": end for end in ("n't", "'m", "'s", "'ve", "'re")},
}
"""The replacements of transformers' `clean_up_tokenization_spaces`, in its order."""


def before_stop(pieces: Iterable[str], stops: Sequence[str]) -> Generator[str, None, str]:
    """Yields the text before the first stop string, and asks for no piece after that.

    Returns the rest of the pieces that were read, from the stop string on.
    """
    held = rest = ""
    for piece in pieces:
        held += piece
        if places := [held.index(stop) for stop in stops if stop in held]:
            held, rest = held[: min(places)], held[min(places) :]
            break
        settled, held = _split_at_start_of(held, stops)
        if settled:
            yield settled
    if held:
        yield held
    return rest


def opening(pieces: Iterator[str], markers: Sequence[str]) -> tuple[str | None, Iterator[str]]:
    """Reads just enough to tell which marker, if any, starts the text after its white space.

    Returns that marker, and the whole text again.
    """
    held = ""
    for piece in pieces:
        held += piece
        start = held.lstrip()
        if not any(marker.startswith(start) and marker != start for marker in markers):
            break
    found = next((marker for marker in markers if held.lstrip().startswith(marker)), None)
    return found, chain(filter(None, [held]), pieces)


def stripped(pieces: Iterable[str]) -> Iterator[str]:
    """Removes the white space at both ends of a text."""
    held, has_started = "", False
    for piece in pieces:
        held = held + piece if has_started else piece.lstrip()
        if text := held.rstrip():
            yield text
            held, has_started = held[len(text) :], True


def tightened(pieces: Iterable[str]) -> Iterator[str]:
    """Removes the spaces that a tokenizer of words leaves before punctuation and contractions."""
    for old, new in _TIGHTENED.items():
        pieces = _replaced(pieces, old, new)
    return iter(pieces)


def _replaced(pieces: Iterable[str], old: str, new: str) -> Iterator[str]:
    held = ""
    for piece in pieces:
        *before, rest = (held + piece).split(old)
        settled, held = _split_at_start_of(rest, [old])
        if text := new.join([*before, settled]):
            yield text
    if held:
        yield held


def _split_at_start_of(text: str, strings: Sequence[str]) -> tuple[str, str]:
    """Splits `text` before its longest suffix that is a prefix of one of the strings."""
    first = max(len(text) - max(map(len, strings), default=0), 0)
    for place in range(first, len(text)):
        if any(string.startswith(text[place:]) for string in strings):
            return text[:place], text[place:]
    return text, ""
