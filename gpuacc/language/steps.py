"""Starts a decoder's steps without waiting for them, each with a summary of its logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.base import Check, Collector, DeviceArray, Stager, Value
from gpuacc.graph import Array, Shape
from gpuacc.language.decoder import Decoder
from gpuacc.language.reader import LOGITS, TOKENS
from gpuacc.language.summaries import BestOfGroups, BestToken, Summary
from gpuacc.runtime import Model


@dataclass(frozen=True)
class Step:
    """A run of the decoder and of a summary, on which the device may still be at work."""

    token: Value
    """The decoder's input, which must outlive the run."""
    logits: Value
    caches: Sequence[Value]
    summary: Sequence[Value]
    collect: Collector
    checks: Sequence[Check]

    def wait(self) -> list[Array]:
        """Returns the summary once it is made, though the device may be at a later step."""
        summary = self.collect(self.summary)
        for check in self.checks:
            check()
        return summary

    def withdraw(self) -> None:
        """Gives up the step, so that the caches before it can still grow in place."""
        for cache in self.caches:
            if isinstance(cache, DeviceArray):
                cache.withdraw(1)


class Stepper:
    """Starts the steps of one decoder."""

    def __init__(self, model: Model, decoder: Decoder, stager: Stager) -> None:
        self._model, self._decoder, self._stager = model, decoder, stager
        self._summaries: dict[tuple[type[Summary], Shape], Model] = {}

    def prepare(self) -> None:
        """Compiles the summaries, if the decoder's file gives the number of its logits."""
        if vocabulary := self._decoder.vocabulary:
            self._summary(BestToken, (1, 1, vocabulary))
            if BestOfGroups.serves(vocabulary, 1):
                self._summary(BestOfGroups, (1, 1, vocabulary))

    def start(self, token: int | Value, caches: Sequence[Value], kind: type[Summary]) -> Step:
        if isinstance(token, int):
            token = self._stager.send(np.array([[token]], self._model.inputs[TOKENS].dtype))
        checks: list[Check] = []
        logits, *caches = self._model.start([token, *caches], checks)
        summary = self._summary(kind, logits.shape).start([logits], checks)
        return Step(token, logits, caches, summary, self._stager.collector(), checks)

    def _summary(self, kind: type[Summary], shape: Shape) -> Model:
        if (kind, shape) not in self._summaries:
            source = kind(self._decoder, shape)
            self._summaries[kind, shape] = Model(source, self._model.backends, {LOGITS: shape})
        return self._summaries[kind, shape]
