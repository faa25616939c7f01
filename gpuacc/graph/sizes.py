"""Helpers for sizes that may be numbers or symbolic.

Only `broadcast_operand` and `scaled` add guards. A predicate here returns false if it cannot prove
its claim for all shapes, so the caller's path for false must be right for every shape. In
particular, a size that `varies` may be 1 or 0.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from gpuacc.graph import polynomials as poly
from gpuacc.graph.symbols import Size, terms
from gpuacc.module.expressions import Expression, float32_product

T = TypeVar("T")

_EXACT_IN_FLOAT32 = 2**24
_LARGEST_NUMERATOR, _LARGEST_DENOMINATOR = 512, 4096


def varies(*sizes: object) -> bool:
    return Size in map(type, sizes)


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
    axes = zip(padded, whole, strict=True)
    return tuple(n if same(n, 1) or n == full or n != 1 else 1 for n, full in axes)


def at_most(a: int, b: int) -> bool:
    room = b - a
    return room.symbols.is_nonnegative(room.terms) if isinstance(room, Size) else room >= 0


def is_fixed(size: int) -> bool:
    """Whether a size is a number, or guards hold it to one."""
    return at_most(size, current(size)) and at_most(current(size), size)


def is_zero(size: int) -> bool:
    return not current(size) and at_most(size, 0)


def assuming_nonzero(*sizes: int) -> AbstractContextManager[None]:
    """Takes sizes to be at least 1 with no guard, for code that runs only when they are."""
    unknown = [size for size in sizes if isinstance(size, Size) and not at_most(1, size)]
    if not unknown or any(map(is_zero, unknown)):
        return nullcontext()
    return unknown[0].symbols.assuming_nonzero(size.terms for size in unknown)


def minimum(a: int, b: int) -> int:
    return _extreme("min", a, b) if varies(a, b) else min(a, b)


def maximum(a: int, b: int) -> int:
    return _extreme("max", a, b) if varies(a, b) else max(a, b)


def scaled(size: int, scale: float) -> int:
    """Returns int(size * scale), computed in float32, for a size up to 2**24."""
    if not isinstance(size, Size) or size > _EXACT_IN_FLOAT32:
        return int(np.float32(size) * np.float32(scale))
    exact = Fraction(float(np.float32(scale)))
    # A plain ratio lets later sizes cancel. It gives the same if it is at or just below the scale.
    ratio = exact.limit_denominator(_LARGEST_DENOMINATOR)
    is_near = ratio <= exact and np.float32(ratio) == np.float32(scale)
    is_small = ratio.numerator <= _LARGEST_NUMERATOR
    if is_near and is_small and size * ratio.numerator <= _EXACT_IN_FLOAT32 // 4:
        return size * ratio.numerator // ratio.denominator
    return _float32_product(size, exact.numerator) // exact.denominator


def _float32_product(a: int, b: int) -> int:
    if not varies(a, b):
        return float32_product(a, b)
    symbols = next(size.symbols for size in (a, b) if isinstance(size, Size))
    return symbols.float32_product(terms(a), terms(b))


def _extreme(function: str, a: int, b: int) -> int:
    symbols = next(size.symbols for size in (a, b) if isinstance(size, Size))
    return symbols.extreme(function, terms(a), terms(b))


def typical(size: int) -> int:
    """Returns the size to choose a schedule for, with each symbol at its bucket's typical value."""
    if not isinstance(size, Size):
        return int(size)
    return max(size.symbols.substituted(size.terms, size.symbols.typical_symbol), 1)


def rebound(size: Size, symbol: Callable[[int], int]) -> int:
    """Returns the size with each symbol n replaced by `symbol(n)`."""
    functions: dict[str, Any] = {"//": operator.floordiv, "min": minimum, "max": maximum}
    functions["float32_product"] = _float32_product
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
