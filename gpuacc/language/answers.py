"""Chooses an answer's tokens. With a `Stepper`, most steps do without reading all the logits."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gpuacc.errors import GpuAccError, InputError
from gpuacc.graph import Array
from gpuacc.language.penalties import Penalties
from gpuacc.language.reader import Cached, Cancelled, Reader
from gpuacc.language.sampling import Sampler
from gpuacc.language.settings import Settings
from gpuacc.language.steps import Step, Stepper
from gpuacc.language.summaries import BestOfGroups, BestToken, candidates

if TYPE_CHECKING:
    from gpuacc.language.schemas import SchemaFilter


class Answer:
    """The tokens after one prompt. They are the same with a `Stepper` and without."""

    def __init__(
        self,
        prompt: list[int],
        settings: Settings,
        schema: SchemaFilter | None,
        reader: Reader,
        stepper: Stepper | None,
    ) -> None:
        self.count = settings.most_tokens(len(prompt))
        """The most tokens that the answer may have."""
        self._prompt, self._settings, self._schema, self._reader = prompt, settings, schema, reader
        self._stepper = None if schema else stepper
        self._penalties = Penalties(settings, len(prompt), self.count)
        self._sample = Sampler(settings)
        self._deciding = settings.top_k if settings.temperature else 1
        """How many of the best scores decide a token, or 0 if all do."""
        self._last: tuple[Cached, int] | None = None
        """The text that has been read, and the token that was chosen after it."""
        self._vocabulary = 0
        self._ahead: Step | None = None
        """The step that reads that token, if it was started before the host knew the token."""

    def next_token(self) -> int:
        """Raises `Cancelled` once the settings' event is set."""
        if self._last:
            self._last = self._after(*self._last)
        else:
            text, logits = self._reader.start(self._prompt, True, self._settings.cancel)
            self._last, self._vocabulary = (text, self._from_all(logits, text)), len(logits)
        return self._last[1]

    def close(self) -> None:
        """Drops a step that was started in vain."""
        ahead, self._ahead = self._ahead, None
        if ahead:
            ahead.withdraw()

    def _after(self, text: Cached, token: int) -> tuple[Cached, int]:
        stepper, cancel = self._stepper, self._settings.cancel
        if cancel and cancel.is_set():
            raise Cancelled
        if stepper and self._takes_best(text):
            return self._best_after(stepper, text, token)
        if stepper and self._takes_few(text):
            return self._among_few_after(stepper, text, token)
        text, logits = self._reader.read(text, [token], cancel)
        return text, self._from_all(logits, text)

    def _takes_best(self, text: Cached) -> bool:
        is_plain = not self._settings.temperature and self._penalties.is_idle(len(text.tokens) + 1)
        return is_plain and self._reader.can_extend(text)

    def _takes_few(self, text: Cached) -> bool:
        is_few = BestOfGroups.serves(self._vocabulary, self._deciding)
        return is_few and self._penalties.keeps_order and self._reader.can_extend(text)

    def _best_after(self, stepper: Stepper, text: Cached, token: int) -> tuple[Cached, int]:
        """Starts the next step on the device's own choice, and only then waits for this one."""
        step, self._ahead = self._ahead or stepper.start(token, text.caches, BestToken), None
        text = text.extended(token, step.caches)
        if len(text.tokens) + 1 < len(self._prompt) + self.count and self._takes_best(text):
            with suppress(GpuAccError):  # It comes again if that step is ever due.
                self._ahead = stepper.start(step.summary[0], step.caches, BestToken)
        tokens, logits = step.wait()
        self._reader.last = text
        return text, int(tokens.flat[self._sample(logits.ravel())])

    def _among_few_after(self, stepper: Stepper, text: Cached, token: int) -> tuple[Cached, int]:
        step = stepper.start(token, text.caches, BestOfGroups)
        tokens, logits = step.wait()
        self._reader.last = text = text.extended(token, step.caches)
        few = candidates(
            tokens, logits, self._vocabulary, self._deciding, self._penalties, text.tokens
        )
        if few:
            return text, int(few.tokens[self._sample(few.scores)])
        return text, self._from_all(np.asarray(step.logits).ravel(), text)

    def _from_all(self, logits: Array, text: Cached) -> int:
        scores = self._penalties(logits, text.tokens)
        if self._schema:
            self._schema.restrict(scores)
        if scores.max() == -np.inf < logits.max():
            raise InputError("the settings forbid every token that could come next")
        return self._sample(scores)
