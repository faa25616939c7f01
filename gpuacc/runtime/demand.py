"""Decides when a faster variant is worth compiling.

The future is unknown, so the rule is that of renting and buying: a variant is compiled once the
runs that it would have served have taken as long as compiling does.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest

from gpuacc.graph import Shape
from gpuacc.graph.buckets import typical_sizes
from gpuacc.module.format import Generality, Variant
from gpuacc.runtime.executor import Call

LEAST_SECONDS = 2.0
"""Starting a helper process and loading its result cost about this much, whatever the model."""
_REVIEWS = 8
"""How often the counts are looked at in `LEAST_SECONDS` of runs."""
_SHAPES_REMEMBERED = 32
_STEADY_SHARE = 0.9

_Shapes = tuple[Shape, ...]


class Demand:
    """The time that runs have spent in variants that were not made for their sizes."""

    def __init__(self) -> None:
        self._recent: list[tuple[_Shapes, Variant, float]] = []
        self._recent_seconds = 0.0
        self._by_shapes: defaultdict[_Shapes, float] = defaultdict(float)
        self._by_bucket: defaultdict[Shape, float] = defaultdict(float)
        self._asked: set[object] = set()
        self._lock = threading.Lock()

    def add(self, call: Call, variant: Variant, seconds: float) -> bool:
        """Counts a run, and returns whether the counts are due for a look."""
        if variant.generality is Generality.EXACT:
            return False
        with self._lock:
            self._recent.append((_shapes_of(call), variant, seconds))
            self._recent_seconds += seconds
            if is_due := self._recent_seconds >= LEAST_SECONDS / _REVIEWS:
                self._sum_up()
        return is_due

    def wanted(self, call: Call, variant: Variant) -> Generality | None:
        """Returns the kind of variant to compile for a call that `variant` served, at most once."""
        shapes, cost = _shapes_of(call), max(variant.compile_seconds, LEAST_SECONDS)
        with self._lock:
            exact, bucket = self._by_shapes[shapes], self._by_bucket[typical_sizes(shapes)]
            key: object
            if exact >= cost:
                key, generality = shapes, Generality.EXACT
            elif bucket >= cost and exact < _STEADY_SHARE * bucket:
                key, generality = typical_sizes(shapes), Generality.BUCKET
            else:
                return None
            if key in self._asked:
                return None
            self._asked.add(key)
        return generality

    def _sum_up(self) -> None:
        totals: defaultdict[tuple[_Shapes, Variant], float] = defaultdict(float)
        for shapes, variant, seconds in self._recent:
            totals[shapes, variant] += seconds
        self._recent, self._recent_seconds = [], 0
        for (shapes, variant), seconds in totals.items():
            self._by_shapes[shapes] += seconds
            if _gains_from_bucket(variant, typical := typical_sizes(shapes)):
                self._by_bucket[typical] += seconds
        busiest = nlargest(_SHAPES_REMEMBERED, self._by_shapes.items(), key=lambda item: item[1])
        self._by_shapes = defaultdict(float, busiest)


def _shapes_of(call: Call) -> _Shapes:
    return tuple([value.shape for value in call.arguments])


def _gains_from_bucket(variant: Variant, typical: Sequence[int]) -> bool:
    """Whether the variant's schedules are for other sizes, or it has symbols where these have 1."""
    return variant.typical != typical or any(typical[at] == 1 for at in variant.open_sizes)
