"""Sizes that are known in this plan, but are likely to differ in the next.

A kernel takes such a size as an argument and assumes nothing about it, so the next plan renders
the same source and compiles nothing. Each plan is still made from its own true sizes: where a mark
is lost, the cost is a compilation and never a wrong result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

_NEUTRAL: dict[Any, int] = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}


def _propagating(operation: Callable[[int, int], int], swap: bool = False) -> Any:
    def method(self: Varying, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        if type(b) is int and b == _NEUTRAL.get(operation):
            return a
        if type(b) is int and b == 0 and operation is operator.mul:
            return 0
        if type(b) is int and b and operation is operator.mod and divides(b, a):
            return 0
        unit = 1
        if operation is operator.mul:
            unit = known_factor(a) * known_factor(b)
        elif operation in (operator.add, operator.sub):
            unit = math.gcd(known_factor(a), known_factor(b))
        elif operation is operator.floordiv and type(b) is int and b and divides(b, a):
            unit = known_factor(a) // abs(b)
        formula = hash((operation.__name__, *(getattr(n, "formula", n) for n in (a, b))))
        return Varying(operation(int(a), int(b)), formula, unit)

    return method


class Varying(int):
    """An integer whose mark spreads through arithmetic."""

    formula: int
    """Equal for sizes that are equal in every plan."""
    unit: int
    """Divides the size in every plan."""

    def __new__(cls, value: int, formula: int = 0, unit: int = 1) -> Varying:
        size = super().__new__(cls, value)
        size.formula, size.unit = formula, unit
        return size

    __add__, __radd__ = _propagating(operator.add), _propagating(operator.add)
    __sub__, __rsub__ = _propagating(operator.sub), _propagating(operator.sub, swap=True)
    __mul__, __rmul__ = _propagating(operator.mul), _propagating(operator.mul)
    __floordiv__ = _propagating(operator.floordiv)
    __rfloordiv__ = _propagating(operator.floordiv, swap=True)
    __mod__, __rmod__ = _propagating(operator.mod), _propagating(operator.mod, swap=True)

    def __neg__(self) -> int:
        return Varying(-int(self), hash(("neg", self.formula)), self.unit)

    def __divmod__(self, divisor: int, /) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: int, /) -> tuple[int, int]:
        return dividend // self, dividend % self


def varies(*sizes: int) -> bool:
    return any(isinstance(size, Varying) for size in sizes)


def known_factor(size: int) -> int:
    return size.unit if isinstance(size, Varying) else abs(size)


def divides(unit: int, size: int) -> bool:
    """Whether `size` is a multiple of `unit`, and not by a coincidence of this plan."""
    if isinstance(unit, Varying):
        return (varies(size) or size == 0) and int(size) % int(unit) == 0
    return known_factor(size) % unit == 0


def may_be_nonzero(size: int) -> bool:
    return varies(size) or size != 0


def derived(value: int, *sources: int) -> int:
    """`value`, marked if any size that it was worked out from is."""
    formulas = tuple(size.formula for size in sources if isinstance(size, Varying))
    return Varying(value, hash((formulas, len(sources), "derived"))) if formulas else value


def typical(size: int) -> int:
    """What a schedule is chosen for: the size, or the middle of its bucket if it varies."""
    if not varies(size) or size <= 1:
        return int(size)
    return next((middle for limit, middle in ((8, 4), (2048, 256)) if size < limit), 16384)
