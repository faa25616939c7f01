"""Counts what calls and loops will unroll to, far faster than translating them.

A forecast follows only single numbers, such as counters and conditions. Where it does not know one
it takes the shorter way, so it never counts more than translating would.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from gpuacc.graph import Array, Network, Shape, Tensor, limits
from gpuacc.graph.evaluate import static_value

Known: TypeAlias = np.generic | Shape | None
"""Of a tensor: its one number, or else its shape, or nothing."""

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "and": operator.and_,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "mul": operator.mul,
    "not": operator.invert,
    "not_equal": operator.ne,
    "or": operator.or_,
    "sub": operator.sub,
}
FOLLOWED_TYPES = (np.bool_, np.int32, np.int64, np.float32)


class _Abandoned(Exception):
    """Translating will tell."""


class Forecast:
    """One serves a whole translation. Each format adds the walk through its own graphs."""

    def __init__(self, network: Network, deepest: int) -> None:
        self._network, self._tally = network, limits.Tally()
        self._depth, self._deepest = 0, deepest
        self._values: dict[Tensor, Array] = {}
        # Both sides of an unknown condition are walked, which can double the work at each level.
        self._patience = 2 * limits.MOST_OPERATORS

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """Refuses the model if what is walked within takes it over a limit."""
        self._tally, self._depth = copy(self._network.tally), 0
        with np.errstate(all="ignore"), suppress(_Abandoned):
            yield

    def known(self, tensor: Tensor | None) -> Known:
        if tensor is None:
            return None
        info = tensor.info
        is_number = info.size == 1 and info.dtype.type in FOLLOWED_TYPES and not info.quantization
        if is_number and tensor.is_static:
            number: np.generic = static_value(tensor, self._values).flat[0]
            return number
        return info.shape

    def enter(self, steps: int, operators: int) -> None:
        self._depth += 1
        self._patience -= 1 + operators
        if self._depth > self._deepest or self._patience < 0:
            raise _Abandoned
        self._tally.add(steps, operators)

    def leave(self) -> None:
        self._depth -= 1

    def branch(
        self, condition: Known, then: Callable[[], list[Known]], other: Callable[[], list[Known]]
    ) -> list[Known]:
        if isinstance(condition, np.generic):
            return then() if condition else other()
        start, depth, ends, refusals = self._tally, self._depth, [], []
        for side in (then, other):
            self._tally, self._depth = copy(start), depth
            try:
                side()
                ends.append(self._tally)
            except limits.TooLong as refusal:
                refusals.append(refusal)
        if not ends:
            raise refusals[0]
        self._tally = limits.Tally(min(e.steps for e in ends), min(e.operators for e in ends))
        self._depth = depth
        return []


def calculated(function: str, operands: Sequence[Known]) -> Known:
    for operand in operands:
        if not isinstance(operand, np.generic):
            return None
    try:
        result: np.generic = _FUNCTIONS[function](*operands)
    except TypeError:  # Translating names the fault.
        return None
    return result


def converted(operand: Known, to: type[np.generic] | None) -> Known:
    if to is None or to not in FOLLOWED_TYPES or not isinstance(operand, np.integer | np.bool_):
        return None
    return operand.astype(to)


def fitted(values: Sequence[Known], count: int) -> list[Known]:
    return [*values[:count], *[None] * (count - len(values))]
