"""A chat's history, which forgets its oldest turns when the model's context is full."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuacc.language.model import ContextFull, LanguageModel

_FREED_SHARE = 4
"""Dropping turns forces the rest to be read again, so a drop frees up to 1/4 of the context."""


@dataclass
class Conversation:
    """A chat with a model. Without a chat template, each question is continued with no history."""

    model: LanguageModel
    system: str | None
    on_drop: Callable[[int], None]
    """Called with the number of turns that were just forgotten."""
    turns: list[tuple[str, str]] = field(default_factory=list)
    """The questions and their answers, oldest first."""

    @property
    def has_template(self) -> bool:
        return bool(self.model.text.template.sources)

    def prompt(self, question: str) -> list[int]:
        if not self.has_template:
            return self.model.tokenize(question)
        messages = [] if self.system is None else [("system", self.system)]
        for asked, answered in self.turns:
            messages += [("user", asked), ("assistant", answered)]
        messages.append(("user", question))
        return self.model.tokenize([{"role": role, "content": text} for role, text in messages])

    def answer(self, question: str, count: int, options: Mapping[str, Any]) -> Iterator[int]:
        """Yields at most `count` tokens of the answer.

        Raises `ContextFull` if dropping old turns cannot make room.
        """
        said: list[int] = []
        while len(said) < count:
            try:
                ids, left = self.prompt(question) + said, count - len(said)
                for token in self.model.generate_tokens(ids, **options, max_tokens=left):
                    said.append(token)
                    yield token
                return
            except ContextFull:
                if not self._make_room(question, len(said), count - len(said)):
                    raise

    def remember(self, question: str, answer: str) -> None:
        if self.has_template:
            self.turns.append((question, answer))

    def clear(self) -> None:
        self.turns = []
        self.model.reset()

    def _make_room(self, question: str, said: int, left: int) -> bool:
        """Drops the oldest turns. Returns false, and keeps them all, if that would not help."""
        context, before = self.model.context or 0, self.turns
        wanted = min(left, context // _FREED_SHARE)
        while self.turns:
            self.turns = self.turns[1:]
            room = context - len(self.prompt(question)) - said
            if room >= (wanted if self.turns else 0):
                self.on_drop(len(before) - len(self.turns))
                return True
        self.turns = before
        return False
