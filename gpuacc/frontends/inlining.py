"""Counts the calls that inlining would make, to refuse exponential growth before tracing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

G = TypeVar("G", bound=Hashable)


class CallGraph(Generic[G]):
    def __init__(self, calls_of: Callable[[G], Iterable[G]], deepest: int) -> None:
        """`calls_of` lists the graphs that a graph always calls, once for each call."""
        self._calls_of, self._deepest = calls_of, deepest
        self._counts: dict[G, int] = {}

    def calls(self, graph: G, depth: int = 0) -> int:
        """Counts the calls in inlining `graph`. Tracing reports recursion and deep nesting."""
        if graph not in self._counts and depth <= self._deepest:
            self._counts[graph] = 0
            self._counts[graph] = sum(1 + self.calls(g, depth + 1) for g in self._calls_of(graph))
        return self._counts.get(graph, 0)
