"""Integer polynomials over numbered variables. `symbols.py` gives them meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""A product of variables, as their sorted numbers. A variable repeats for each power."""
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]
"""A sum of (monomial, coefficient) pairs. They are sorted, so equal polynomials compare equal."""


_REMEMBERED = 2**12


def collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = (term for term in sums.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0][::-1]), reverse=True))


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


@lru_cache(_REMEMBERED)
def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """Returns a + factor * b."""
    return collected((*a, *((monomial, factor * c) for monomial, c in b)))


@lru_cache(_REMEMBERED)
def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)


@lru_cache(_REMEMBERED)
def divide(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Returns (q, r) with a = q * b + r, by long division. r is empty if b is a factor of a."""
    (lead, lead_coefficient), quotient, remainder = b[0], [], []
    while a:
        monomial, coefficient = a[0]
        rest = _without(monomial, lead)
        if rest is not None and (times := coefficient // lead_coefficient):
            quotient.append((rest, times))
            a = add(a, multiply(((rest, times),), b), -1)
        else:
            remainder.append(a[0])
            a = a[1:]
    return collected(quotient), collected(remainder)


def split_constant(a: Polynomial) -> tuple[Polynomial, int]:
    return (a[:-1], a[-1][1]) if a and not a[-1][0] else (a, 0)


def content(a: Polynomial) -> int:
    """The greatest common divisor of the coefficients."""
    return math.gcd(*(coefficient for _, coefficient in a))


def variables(a: Polynomial) -> set[int]:
    return {number for monomial, _ in a for number in monomial}


def evaluate(a: Polynomial, value_of: Callable[[int], Any]) -> Any:
    return sum(c * math.prod(map(value_of, monomial)) for monomial, c in a)


def renamed(a: Polynomial, numbers: Mapping[int, int]) -> Polynomial:
    return collected((tuple(sorted(numbers[n] for n in monomial)), c) for monomial, c in a)


def substituted(a: Polynomial, values: Mapping[int, Polynomial]) -> Polynomial:
    """Returns `a` with some of its variables replaced by polynomials."""
    terms: list[tuple[Monomial, int]] = []
    for monomial, coefficient in a:
        product = constant(coefficient)
        for number in monomial:
            product = multiply(product, values.get(number, variable(number)))
        terms += product
    return collected(terms)


def eliminate(solved: dict[int, Polynomial], zero: Polynomial) -> None:
    """Solves `zero` = 0 for one more variable, if one is a sum of products of the others.

    No solution in `solved` mentions a solved variable, before or after.
    """
    zero = substituted(zero, solved)
    for number in sorted(variables(zero), reverse=True):
        factor, rest = divide(zero, variable(number))
        if factor not in (constant(1), constant(-1)):
            continue
        solution = add((), rest, -factor[0][1])
        if all(coefficient > 0 for _, coefficient in solution):
            solved.update({n: substituted(old, {number: solution}) for n, old in solved.items()})
            solved[number] = solution
            return


def lowest(a: Polynomial, ranges: Sequence[Sequence[float]]) -> float:
    """Returns a lower bound of `a`, given that each variable lies within its (low, high).

    Each variable is shifted by its low first, which proves that x * y - x is not negative.
    """
    if any(math.isinf(ranges[number][0]) for number in variables(a)):
        return -math.inf
    terms: list[tuple[Monomial, int]] = []
    for monomial, coefficient in a:
        shifted = constant(coefficient)
        for number in monomial:
            shifted = multiply(shifted, add(variable(number), constant(int(ranges[number][0]))))
        terms += shifted
    rest, bound = split_constant(collected(terms))
    spans = ([ranges[n][1] - ranges[n][0] for n in monomial] + [c] for monomial, c in rest if c < 0)
    return bound + sum(math.prod(factors) for factors in spans if all(factors))


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for number in factor:
        if number not in rest:
            return None
        rest.remove(number)
    return tuple(rest)
