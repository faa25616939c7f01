"""Extrapolates from a loop's first turns, for what a forecast cannot count.

That is an operator of many layers, or an inner loop whose count follows from a shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import astuple

from gpuacc.graph import Network, Tensor

_TURNS_WATCHED = 3


class Pace:
    """Made before a turn that is given `carried`, and the `fresh` inputs of that turn alone."""

    def __init__(
        self, network: Network, turn: int, carried: Sequence[Tensor], fresh: Sequence[Tensor]
    ) -> None:
        self._network, self._turn, self._carried, self._fresh = network, turn, carried, fresh
        self._tally, self._asked = copy(network.tally), len(network.asked)

    def require_room(self, turns: float, carried: Sequence[Tensor], *deciding: Tensor) -> None:
        """A turn that looked at no input's value, and hands on what it got, is like all the rest.

        `deciding` are the values that are asked for between turns.
        """
        network = self._network
        if self._turn >= _TURNS_WATCHED or _forms(carried) != _forms(self._carried):
            return
        if _depend([*network.asked[self._asked :], *deciding], {*self._carried, *self._fresh}):
            return
        pairs = zip(astuple(network.tally), astuple(self._tally), strict=True)
        left = int(turns) - self._turn - 1
        copy(network.tally).add(*(left * (now - before) for now, before in pairs))


def _forms(tensors: Iterable[Tensor]) -> list[object]:
    """What a converter sees of a tensor without asking for its value."""
    return [(t.info, t.is_static or (t.producer and t.producer.layer)) for t in tensors]


def _depend(tensors: Iterable[Tensor], sources: set[Tensor]) -> bool:
    pending, seen = list(tensors), set()
    while pending:
        tensor = pending.pop()
        if tensor in sources:
            return True
        if tensor.producer and tensor.producer not in seen:
            seen.add(tensor.producer)
            pending += tensor.producer.inputs
    return False
