"""Helpers for sizes that may be numbers or symbolic.

Only `typical` and `broadcast_operand` add guards. A predicate here returns false if it cannot prove
its claim for all shapes, so the caller's path for false must be right for every shape.
In particular, a size that `varies` may be 1 or 0, if it is computed from others, as n - 1 is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, TypeVar

from gpuacc.graph import polynomials as poly
from gpuacc.graph.symbols import Size, terms
from gpuacc.module.expressions import Expression

T = TypeVar("T")


def varies(*sizes: object) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def current(size: int) -> int:
    """Returns the size's value in the run being compiled. Compiled code must not depend on it."""
    return size.value if isinstance(size, Size) else size


def expression(size: int) -> Expression:
    return size.expression if isinstance(size, Size) else int(size)


def known_factor(size: int) -> int:
    return poly.content(size.terms) if isinstance(size, Size) else abs(size)


def divides(unit: int, size: int) -> bool:
    if not varies(unit):
        return known_factor(size) % unit == 0
    return not poly.divide(terms(size), terms(unit))[1]


def may_be_nonzero(size: int) -> bool:
    return varies(size) or size != 0


def same(a: int, b: int) -> bool:
    return a is b if varies(a, b) else a == b


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def broadcast_operand(operand: Sequence[int], whole: Sequence[int]) -> tuple[int, ...]:
    """Returns an operand's shape at the rank of `whole`, with the number 1 on each repeated axis.

    A symbolic size may be 1 too, so one that differs from the whole's size gets a guard.
    """
    padded = (1,) * (len(whole) - len(operand)) + tuple(operand)
    return tuple(n if same(n, full) or n != 1 else 1 for n, full in zip(padded, whole, strict=True))


def at_most(a: int, b: int) -> bool:
    room = b - a
    return room.symbols.is_nonnegative(room.terms) if isinstance(room, Size) else room >= 0


def minimum(a: int, b: int) -> int:
    return _extreme("min", a, b) if varies(a, b) else min(a, b)


def maximum(a: int, b: int) -> int:
    return _extreme("max", a, b) if varies(a, b) else max(a, b)


def _extreme(function: str, a: int, b: int) -> int:
    symbols = next(size.symbols for size in (a, b) if isinstance(size, Size))
    return symbols.extreme(function, terms(a), terms(b))


def typical(size: int) -> int:
    """Returns the size to choose a schedule for, with each symbol at its bucket's typical value."""
    if not isinstance(size, Size):
        return int(size)
    functions: dict[str, Any] = {"//": lambda a, b: a // (b or 1), "min": min, "max": max}
    return max(size.symbols.substituted(size.terms, size.symbols.typical_symbol, functions), 1)


def rebound(size: Size, symbol: Callable[[int], int]) -> int:
    """Returns the size with each symbol n replaced by `symbol(n)`."""
    functions: dict[str, Any] = {"//": operator.floordiv, "min": minimum, "max": maximum}
    return size.symbols.substituted(size.terms, symbol, functions)


def contains(value: object, kind: type = Size) -> bool:
    """Whether `value` is a `kind`, or holds one in its tuples and frozen dataclasses."""
    return isinstance(value, kind) or any(contains(part, kind) for part in _parts(value))


def map_sizes(value: T, function: Callable[[Any], Any], kind: type = Size) -> T:
    """Copies nested tuples and frozen dataclasses, applying `function` to each `kind` in them."""
    result: Any = value
    if isinstance(value, kind):
        result = function(value)
    elif isinstance(value, tuple) and contains(value, kind):
        result = tuple(map_sizes(item, function, kind) for item in value)
    elif contains(value, kind):
        result = copy(value)
        vars(result).update({n: map_sizes(v, function, kind) for n, v in vars(value).items()})
    return result  # type: ignore[no-any-return]


def as_key(value: T) -> T:
    """Returns `value` as a cache key, in which comparing symbolic sizes adds no guard."""
    return map_sizes(value, lambda size: size.terms)


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, tuple):
        return value
    parameters = getattr(type(value), "__dataclass_params__", None)
    return vars(value).values() if parameters and parameters.frozen else ()
