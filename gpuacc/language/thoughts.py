"""Tells the thoughts with which a thinking model starts from the answer that follows them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from typing import TYPE_CHECKING

from gpuacc.language.streams import before_stop, opening, stripped

if TYPE_CHECKING:
    from gpuacc.language.text import Text

_ENDS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
THOUGHT_MARKERS = (*_ENDS, *_ENDS.values())
"""Some tokenizers have these as special tokens, which must then be decoded."""
_LAST_TOKENS = 16


def opened_thought(text: Text, prompt: Sequence[int]) -> str:
    """Returns the marker with which a chat template has already opened the thoughts, or ""."""
    tail = prompt[-_LAST_TOKENS:]
    ending = "".join(text.decode(tail, shown=THOUGHT_MARKERS)).rstrip()
    return next((marker for marker in _ENDS if ending.endswith(marker)), "")


class Thoughts:
    """Yields the thoughts at the start of a text. `answer` then yields the rest of the text."""

    def __init__(self, pieces: Iterable[str], opened: str = "") -> None:
        self._pieces: Iterator[str] = iter(pieces)
        self._opened = opened

    def __iter__(self) -> Iterator[str]:
        marker, self._pieces = opening(self._pieces, [*_ENDS])
        if marker:
            first = next(self._pieces).lstrip().removeprefix(marker)
            self._pieces = chain([first], self._pieces)
        if start := marker or self._opened:
            yield from stripped(self._until(_ENDS[start]))

    def answer(self) -> Iterator[str]:
        return self._pieces

    def _until(self, end: str) -> Iterator[str]:
        rest = yield from before_stop(self._pieces, [end])
        self._pieces = _left_stripped(chain([rest.removeprefix(end)], self._pieces))


def _left_stripped(pieces: Iterable[str]) -> Iterator[str]:
    rest = dropwhile(lambda piece: not piece.strip(), pieces)
    for first in rest:
        yield first.lstrip()
        yield from rest
