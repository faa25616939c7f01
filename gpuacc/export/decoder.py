"""Compiles a language model's decoder for the runs that `gpuacc_reader.h` makes."""

from __future__ import annotations

import textwrap
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.builder import Builder
from gpuacc.errors import GpuAccWarning, ModelError, UnsupportedError
from gpuacc.export.compiling import LONGEST_REASON, NOT_TAKEN, Compiled
from gpuacc.export.weights import Weights
from gpuacc.frontends.source import Source
from gpuacc.graph import Network, Shape, Tensor, TensorInfo
from gpuacc.graph.buckets import MANY
from gpuacc.language.decoder import Decoder
from gpuacc.language.reader import LOGITS, TOKENS, most_tokens_at_once
from gpuacc.module.expressions import evaluator
from gpuacc.module.format import Generality
from gpuacc.runtime.executor import Call

_MOST_VARIANTS = 8
"""A usual decoder needs two, and one with long rope four."""
_SHORT_TEXT = 32
"""Every length up to this is checked, and a decoder that fails within it is refused."""
_LONGEST_CONTEXT = 2**30
_UNSTATED_CONTEXT = 2**15
"""The context of a model whose config states none."""


class _Run(NamedTuple):
    """One run of the decoder, which reads `new` tokens and so caches `total`."""

    total: int
    new: int

    @property
    def generality(self) -> Generality:
        """The most general variant that should serve it. An answer's tokens get a faster one."""
        is_answer = self.new == 1 and self.total > MANY.least
        return Generality.BUCKET if is_answer else Generality.GENERAL


class _Float32Logits(Source):
    """Gives a decoder's logits as float32, whatever the type of its file."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self.inputs = decoder, decoder.inputs
        self.dimension_names = decoder.dimension_names
        self.outputs = decoder.outputs | {LOGITS: TensorInfo((1, 1, None), np.float32)}

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        results = self._decoder.trace(network, inputs)
        return {**results, LOGITS: Builder(network, "decoder").cast(results[LOGITS], np.float32)}


class CompiledDecoder(Compiled):
    """A variant for prompts and one for single tokens, and more only where their guards fail."""

    def __init__(
        self,
        decoder: Decoder,
        context: int | None,
        backend: OpenClBackend,
        weights: Weights,
        progress: Progress | None,
    ) -> None:
        super().__init__(_Float32Logits(decoder), backend, weights, progress)
        self.protocol = protocol = decoder.protocol
        self.context = min(context or _UNSTATED_CONTEXT, _LONGEST_CONTEXT)
        """The most tokens of a text. Some variant serves every run within it."""
        self.most_at_once = most_tokens_at_once(backend.target.profile)
        if (dtype := self.inputs[TOKENS].dtype) not in (np.int32, np.int64):
            raise UnsupportedError(f"the decoder takes tokens as {dtype}, not as int32 or int64")
        if protocol.takes_one_token:
            self.most_at_once, self.protocol = 1, replace(protocol, takes_pieces=True)
            if (short := protocol.short_rope_length) and short < self.context:
                self._shorten(short, "long rope needs a decoder that takes several tokens at once")
        self._compile_usual_runs()
        self._require_kept_layers()
        self._compile_other_runs()
        self._require_whole_caches()
        logits = self.outputs[LOGITS]
        if logits.is_dynamic or not logits.size:
            raise UnsupportedError(f"the decoder's logits are {logits}, not one row of fixed size")
        self.vocabulary = logits.size

    def _compile_usual_runs(self) -> None:
        """Compiles for the sizes of `Reader.prepare`, so that the kernels are Python's."""
        reach = min(self.context, self.protocol.short_rope_length or self.context)
        many = min(MANY.least, self.most_at_once, reach)
        if self.most_at_once > 1:
            self._compile(_Run(many, many))
            if self.protocol.takes_pieces:
                try:
                    self._compile(_Run(min(3 * many, reach), many))
                except ModelError:
                    # Some exporters write a mask that fits several tokens only if none is cached.
                    self.protocol = replace(self.protocol, takes_pieces=False)
        self._compile(_Run(min(2 * MANY.least + 1, reach), 1))

    def _compile_other_runs(self) -> None:
        """Goes on to ever longer texts. The context ends where the model or the device does."""
        served = 0
        for total in self._lengths():
            while run := self._first_unserved(served, min(total, self.context)):
                try:
                    self._compile(run)
                except NOT_TAKEN as error:
                    if run.total <= _SHORT_TEXT:
                        raise
                    self._shorten(run.total - 1, textwrap.shorten(str(error), LONGEST_REASON))
            served = total

    def _require_whole_caches(self) -> None:
        """Refuses a cache that does not hold every token, since it could not be cut back."""
        call = Call.of_shapes(self._shapes(_Run(self.context, 1)), (), Generality.GENERAL)
        variant, sizes = self._executor.variant(self.main, call)
        if any(step.binds for step in variant.steps):  # Only a run knows, and the library checks.
            return
        wanted = self._shapes(_Run(self.context, 0))
        for name, spec, shape in [*zip(self.source.outputs, variant.specs, wanted, strict=True)][
            1:
        ]:
            if (actual := tuple(evaluator(spec.shape)(sizes))) != shape:
                raise UnsupportedError(
                    f"after {self.context:,} tokens the decoder's {name!r} is {list(actual)}, not "
                    f"{list(shape)}; an export needs caches that keep every token"
                )

    def _lengths(self) -> list[int]:
        """Returns the lengths of text at which guards are checked. Models have limits at powers."""
        marks = [2**power for power in range(5, 31)]
        marks += [self.context, self.protocol.short_rope_length or 0]
        lengths = {*range(_SHORT_TEXT), *(mark + step for mark in marks for step in (-1, 0, 1))}
        return sorted(length for length in lengths if 0 < length <= self.context)

    def _first_unserved(self, served: int, total: int) -> _Run | None:
        """Returns an unserved run of the shortest text that is over `served` and up to `total`."""

        def unserved(length: int) -> _Run | None:
            return next((run for run in self._runs(length) if not self._is_served(run)), None)

        if total <= served or not unserved(total):
            return None
        lengths = range(served + 1, total + 1)
        return unserved(lengths[bisect_left(lengths, True, key=lambda n: bool(unserved(n)))])

    def _runs(self, total: int) -> Iterator[_Run]:
        """Yields runs of each kind that can bring a text to this length."""
        protocol = self.protocol
        if not protocol.takes_pieces or total - 1 == protocol.short_rope_length:
            yield _Run(total, total)
        most = min(total, self.most_at_once if protocol.takes_pieces else 1)
        for new in (most, MANY.least, 2, 1):
            if 0 < new <= most:
                yield _Run(total, new)

    def _shapes(self, run: _Run) -> list[Shape]:
        past = run.total - run.new
        caches = (tuple(past if n is None else n for n in x.shape) for x in self.protocol.caches)
        return [(1, run.new), *caches]

    def _is_served(self, run: _Run) -> bool:
        call = Call.of_shapes(self._shapes(run), (), run.generality)
        variants = (v for v in self.main.variants if v.generality <= run.generality)
        return any(self._executor.entry_sizes(v, call) is not None for v in variants)

    def _compile(self, run: _Run) -> None:
        if self._is_served(run):
            return
        if len(self.main.variants) == _MOST_VARIANTS:
            raise UnsupportedError(
                f"the decoder needs over {_MOST_VARIANTS} sets of kernels for its lengths of text"
            )
        pairs = zip(self.inputs.values(), self._shapes(run), strict=True)
        zeros = [np.broadcast_to(np.zeros((), info.dtype), shape) for info, shape in pairs]
        self._variant(self.main, self._call(zeros, run.generality))
        self._explore(zeros, is_made_up=False)

    def _shorten(self, context: int, reason: str) -> None:
        self.context = context
        message = f"the export's context is only {context:,} tokens, since beyond that: {reason}"
        warnings.warn(message, GpuAccWarning, stacklevel=2)
