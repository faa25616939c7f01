"""Symbolic sizes, and the guards under which what is compiled from them is right.

A `Size` is a polynomial over atoms: symbols, and quotients and extremes of other sizes. It also has
a value, from the run that caused the compilation. Arithmetic stays symbolic. A comparison is
answered from the value and recorded as a guard, and so is any use as a plain number. Code that
knows nothing of symbols therefore stays right, and only makes its result serve fewer shapes.

A symbol may be 0 or 1. What is compiled with no comparison of it is the same at any value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gpuacc.graph import polynomials as poly
from gpuacc.graph.buckets import bucket_of
from gpuacc.graph.polynomials import Polynomial
from gpuacc.module.expressions import Expression, float32_product, floor_quotient

T = TypeVar("T")

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": floor_quotient,
    "min": min,
    "max": max,
    "float32_product": float32_product,
}
_describing = ContextVar("describing", default=False)


@contextmanager
def describing() -> Iterator[None]:
    """Lets sizes be formatted for messages without recording a guard."""
    token = _describing.set(True)
    try:
        yield
    finally:
        _describing.reset(token)


@dataclass(frozen=True)
class _Atom:
    function: str
    """"s" for a symbol, or one of `_FUNCTIONS`."""
    operands: tuple[Any, ...]
    value: int


class Symbols:
    """The symbols of one compilation, and the guards that it has recorded."""

    def __init__(
        self, values: Iterable[int] = (), solved: Mapping[int, Polynomial] | None = None
    ) -> None:
        """`solved` holds the `solutions` of an earlier trace of the same run."""
        self.values = list(values)
        """Each symbol's value in the run that caused the compilation."""
        self._solved = solved or {}
        self._is_assuming = False
        self._symbols: dict[int, int] = {}
        self.guards: list[Expression] = []
        self.atoms: list[_Atom] = []
        self._ranges: list[list[float]] = []
        """The [low, high] range of each atom, given that the guards hold."""
        self._sizes: dict[Polynomial, Size] = {}
        self._derived: dict[tuple[str, Polynomial, Polynomial], int] = {}
        self._facts: set[tuple[str, Polynomial]] = set()
        self.results: dict[object, Any] = {}
        """The results of operators since the last guard. A new guard may simplify them."""
        self._is_proven: dict[Polynomial, bool] = {}
        """The answers of `is_nonnegative` since the last guard."""

    def bind(self, values: Iterable[int]) -> range:
        """Adds symbols that each run sets, and returns their numbers for `symbol` or `equate`."""
        first = len(self.values)
        self.values += values
        return range(first, len(self.values))

    def symbol(self, number: int) -> int:
        """Returns a symbol as a size. A negative value is fixed by a guard and returned."""
        if number not in self._symbols:
            value, solution = self.values[number], self._solved.get(number)
            if value < 0:
                size = self.equate(number, value)
            elif solution is not None and self._gives(solution, value):
                size = self.equate(number, poly.evaluate(solution, self.symbol))
            else:
                size = self._add(_Atom("s", (number,), value), 0, math.inf)
                self.guards.append((">=", ("s", number), 0))
            self._symbols[number] = size
        return self._symbols[number]

    def solutions(self) -> dict[int, Polynomial]:
        """Returns the symbols that guards tie to a number or to other symbols.

        Each comes with its polynomial, whose variables are the numbers of symbols. It includes
        what this trace was given as solved.
        """
        atoms = enumerate(self.atoms)
        numbers = {at: atom.operands[0] for at, atom in atoms if atom.function == "s"}
        fixed = (at for at in numbers if self._ranges[at][0] == self._ranges[at][1])
        constants = {numbers[at]: poly.constant(self.atoms[at].value) for at in fixed}
        found = {n: poly.substituted(old, constants) for n, old in self._solved.items()} | constants
        for equation in sorted(zero for relation, zero in self._facts if relation == "=="):
            if poly.variables(equation) <= numbers.keys():
                poly.eliminate(found, poly.renamed(equation, numbers))
        return found

    @contextmanager
    def assuming_nonzero(self, sizes: Iterable[Polynomial]) -> Iterator[None]:
        """Takes sizes to be at least 1 with no guard, for code that runs only when they are."""
        ranges, facts, derived = self._ranges, self._facts, self._derived
        was_assuming, self._is_assuming = self._is_assuming, True
        self._ranges = [list(bounds) for bounds in ranges]
        self._facts, self._derived = set(facts), dict(derived)
        for size in sizes:
            self._learn(">=", poly.add(size, poly.constant(-1)))
        try:
            yield
        finally:
            ranges += ([-math.inf, math.inf] for _ in self._ranges[len(ranges) :])
            self._ranges, self._facts, self._derived = ranges, facts, derived
            self._is_assuming = was_assuming
            self._forget_answers()

    def holds(self, relation: str, difference: Polynomial) -> bool:
        """Answers `difference relation 0`, for "==" or ">=", and records the answer as a guard."""
        value = self.value_of(difference)
        answer = value == 0 if relation == "==" else value >= 0
        opposite = (
            ("!=", difference)
            if relation == "=="
            else (">=", poly.add(poly.constant(-1), difference, -1))
        )
        given, other = ((relation, difference), opposite)[:: 1 if answer else -1]
        # An assumption need not hold for the values at hand.
        if self._is_assuming and self._implies(*other):
            return not answer
        self.require(*given)
        return answer

    def equate(self, number: int, size: int) -> int:
        """Adds a guard that symbol `number` equals `size`, and returns `size`."""
        self.guards.append(("==", ("s", number), self.expression(terms(size))))
        return size

    def limit(self, number: int, least: int, most: int) -> None:
        """Adds guards that symbol `number` lies within these ends."""
        size = terms(self.symbol(number))
        self.require(">=", poly.add(size, poly.constant(-least)))
        self.require(">=", poly.add(poly.constant(most), size, -1))

    def size(self, polynomial: Polynomial) -> int:
        """Returns a polynomial as a `Size` (typed as `int`), or a real `int` if it is constant."""
        rest, number = poly.split_constant(polynomial)
        if not rest:
            return number
        if polynomial not in self._sizes:
            self._sizes[polynomial] = Size(self, polynomial)
        return self._sizes[polynomial]  # type: ignore[return-value]

    def require(self, relation: str, difference: Polynomial) -> None:
        """Records the guard `difference relation 0`, unless earlier ones imply it."""
        if (relation, difference) in self._facts:
            return
        if self._implies(relation, difference):
            self._facts.add((relation, difference))
        else:
            rest, number = poly.split_constant(difference)
            self.guards.append((relation, self.expression(rest), -number))
            self._learn(relation, difference)

    def is_nonnegative(self, polynomial: Polynomial) -> bool:
        """Whether the guards prove that the polynomial is at least 0. False may mean unknown."""
        if (">=", polynomial) in self._facts:
            return True
        if polynomial not in self._is_proven:
            self._is_proven[polynomial] = poly.lowest(polynomial, self._ranges) >= 0 or (
                (relaxed := self._without_a_quotient(polynomial)) is not None
                and self.is_nonnegative(relaxed)
            )
        return self._is_proven[polynomial]

    def quotient(self, a: Polynomial, b: Polynomial) -> int:
        """Returns a // b, simplified as far as the guards allow."""
        if not b:
            raise ZeroDivisionError("a size is divided by zero")
        whole, rest = poly.divide(a, b)
        if not rest:
            return self.size(whole)
        below = poly.add(b, poly.constant(-1))
        # A kernel that is launched divides by no 0, so there that needs no guard.
        if self._is_assuming and self.is_nonnegative(b) and not self.is_nonnegative(below):
            return self._function("//", a, b, 0 if self.is_nonnegative(a) else -math.inf, math.inf)
        if not self.holds(">=", below):
            return self._function("//", a, b, -math.inf, math.inf)
        for carry in (0, -1):
            left = poly.add(rest, b, -carry)
            room = poly.add(poly.add(b, left, -1), poly.constant(-1))
            if self.is_nonnegative(left) and self.is_nonnegative(room):
                return self.size(poly.add(whole, poly.constant(carry)))
        common = math.gcd(poly.content(poly.split_constant(rest)[0]), poly.content(b))
        rest, b = (poly.collected((m, c // common) for m, c in part) for part in (rest, b))
        return self.size(whole) + self._plain_quotient(rest, b)

    def extreme(self, function: str, a: Polynomial, b: Polynomial) -> int:
        for low, high in ((a, b), (b, a)):
            if self.is_nonnegative(poly.add(high, low, -1)):
                return self.size(low if function == "min" else high)
        lows, highs = zip(self._range(a), self._range(b), strict=True)
        pick = _FUNCTIONS[function]
        return self._function(function, a, b, pick(*lows), pick(*highs))

    def float32_product(self, a: Polynomial, b: Polynomial) -> int:
        """Returns the product of two sizes that are not negative, rounded as in float32."""
        return self._function("float32_product", a, b, 0, math.inf)

    def definition(self, atom: Polynomial) -> tuple[str, list[int]]:
        """Returns the function and the operands of a size that is one atom. A symbol has none."""
        (number,) = poly.variables(atom)
        function, operands = self.atoms[number].function, self.atoms[number].operands
        return function, [] if function == "s" else [*map(self.size, operands)]

    def expression(self, polynomial: Polynomial) -> Expression:
        def atom(number: int) -> Expression:
            function, operands = self.atoms[number].function, self.atoms[number].operands
            return (function, *(operands if function == "s" else map(self.expression, operands)))

        def joined(sign: str, parts: Sequence[Expression]) -> Expression:
            return parts[0] if len(parts) == 1 else (sign, *parts)

        products = [
            joined("*", [*map(atom, monomial), *[c] * (c != 1 or not monomial)])
            for monomial, c in polynomial
        ]
        return joined("+", products or [0])

    def substituted(
        self,
        polynomial: Polynomial,
        symbol: Callable[[int], int],
        functions: dict[str, Callable[[Any, Any], Any]] = _FUNCTIONS,
    ) -> int:
        """Evaluates a polynomial with each symbol n replaced by `symbol(n)`."""

        def atom(number: int) -> int:
            function, operands = self.atoms[number].function, self.atoms[number].operands
            if function == "s":
                return symbol(*operands)
            first, second = (self.substituted(part, symbol, functions) for part in operands)
            result: int = functions[function](first, second)
            return result

        result: int = poly.evaluate(polynomial, atom)
        return result

    def typical_symbol(self, symbol: int) -> int:
        """Returns the size that schedules assume for a symbol. They are right for any other."""
        return bucket_of(self.values[symbol]).typical

    def value_of(self, polynomial: Polynomial) -> int:
        value: int = poly.evaluate(polynomial, lambda number: self.atoms[number].value)
        return value

    def _gives(self, solution: Polynomial, value: int) -> bool:
        is_bound = all(number < len(self.values) for number in poly.variables(solution))
        return is_bound and poly.evaluate(solution, self.values.__getitem__) == value

    def _learn(self, relation: str, difference: Polynomial) -> None:
        negated = poly.add((), difference, -1)
        if relation == "==":
            self._facts |= {(">=", difference), (">=", negated)}
        for side in (difference, negated) if relation == "!=" else ():
            if self.is_nonnegative(side):
                self._learn(">=", poly.add(side, poly.constant(-1)))
        self._facts.add((relation, difference))
        rest, number = poly.split_constant(difference)
        self._narrow(relation, rest, -number)
        self._forget_answers()

    def _forget_answers(self) -> None:
        self.results.clear()
        self._is_proven.clear()

    def _range(self, polynomial: Polynomial) -> tuple[float, float]:
        negated = poly.add((), polynomial, -1)
        return poly.lowest(polynomial, self._ranges), -poly.lowest(negated, self._ranges)

    def _add(self, atom: _Atom, low: float, high: float) -> int:
        self.atoms.append(atom)
        self._ranges.append([low, high])
        return self.size(poly.variable(len(self.atoms) - 1))

    def _function(self, name: str, a: Polynomial, b: Polynomial, low: float, high: float) -> int:
        if (name, a, b) not in self._derived:
            value = _FUNCTIONS[name](self.value_of(a), self.value_of(b))
            self._derived[name, a, b] = self._add(_Atom(name, (a, b), value), low, high)
        return self._derived[name, a, b]

    def _plain_quotient(self, a: Polynomial, b: Polynomial) -> int:
        """Returns a // b for a positive `b`.

        Nested quotients collapse: (x // c + k) // d is (x + k * c) // (c * d).
        """
        (inner, offset), (varying, divisor) = poly.split_constant(a), poly.split_constant(b)
        low, high = self._range(a)
        if varying:
            return self._function("//", a, b, min(low, 0), max(high, 0))
        number = max(poly.variables(inner))
        if inner == poly.variable(number) and (known := self._as_quotient(number)):
            shifted = poly.add(known[0], poly.constant(offset * known[1]))
            return self.quotient(shifted, poly.constant(known[1] * divisor))
        low, high = (end if math.isinf(end) else end // divisor for end in (low, high))
        return self._function("//", a, b, low, high)

    def _as_quotient(self, number: int) -> tuple[Polynomial, int] | None:
        """The dividend and the divisor of an atom that divides by a positive number."""
        atom = self.atoms[number]
        if atom.function != "//":
            return None
        varying, divisor = poly.split_constant(atom.operands[1])
        return (atom.operands[0], divisor) if not varying and divisor > 0 else None

    def _without_a_quotient(self, polynomial: Polynomial) -> Polynomial | None:
        """Eliminates one quotient atom from a polynomial, or returns `None` if that is impossible.

        The result is a lower bound of a positive multiple of the polynomial. It uses x - c + 1 <= c
        * (x // c) <= x.
        """
        numbers = sorted(poly.variables(polynomial), reverse=True)
        number = next((n for n in numbers if self._as_quotient(n)), None)
        if number is None or not (known := self._as_quotient(number)):
            return None
        if any(monomial.count(number) > 1 for monomial, _ in polynomial):
            return None
        (dividend, divisor), (factor, rest) = known, poly.divide(polynomial, poly.variable(number))
        low, high = self._range(factor)
        if low >= 0:
            dividend = poly.add(dividend, poly.constant(1 - divisor))
        elif high > 0:
            return None
        return poly.add(poly.multiply(factor, dividend), rest, divisor)

    def _implies(self, relation: str, difference: Polynomial) -> bool:
        negated, one = poly.add((), difference, -1), poly.constant(1)
        if relation == ">=":
            return self.is_nonnegative(difference)
        if relation == "==":
            return self.is_nonnegative(difference) and self.is_nonnegative(negated)
        return any(self.is_nonnegative(poly.add(side, one, -1)) for side in (difference, negated))

    def _narrow(self, relation: str, left: Polynomial, right: int) -> None:
        """Narrows an atom's range by a guard on that atom alone, so later guards can be skipped."""
        if len(left) != 1:
            return
        if len(left[0][0]) > 1:
            # No factor of a positive product is 0.
            for number in left[0][0] if relation == ">=" and left[0][1] > 0 < right else ():
                self._ranges[number][0] += self._ranges[number][0] == 0
            return
        ((number,), c), bounds = left[0], self._ranges[left[0][0][0]]
        if relation == "==":
            bounds[:] = [self.atoms[number].value] * 2
        elif relation == "!=":
            bounds[0] += c * bounds[0] == right
        elif c > 0:
            bounds[0] = max(bounds[0], -(-right // c))
        else:
            bounds[1] = min(bounds[1], right // c)


def settled(trace: Callable[[Symbols], T], values: Sequence[int] = ()) -> T:
    """Traces with new symbols, and again while guards tie more of them to numbers or to others.

    Passes and templates then see a fixed size as its number, and equal sizes as the same one.
    """
    solved: dict[int, Polynomial] = {}
    while True:
        traced = trace(symbols := Symbols(values, solved))
        if len(found := symbols.solutions()) == len(solved):
            return traced
        solved = found


def terms(size: int) -> Polynomial:
    return size.terms if isinstance(size, Size) else poly.constant(int(size))


def _arithmetic(
    plain: Callable[[Any, Any], Any],
    symbolic: Callable[[Symbols, Polynomial, Polynomial], Any] | None,
) -> tuple[Any, Any]:
    """Returns an operator method of `Size` and its reflected form.

    If the other operand is not an integer, or `symbolic` is `None`, sizes are used as plain
    numbers, which records guards.
    """

    def apply(size: Size, a: Any, b: Any, other: Any) -> Any:
        if isinstance(other, Size):
            assert other.symbols is size.symbols, "sizes of two compilations have met"
        elif not isinstance(other, int | np.integer):
            return plain(*(int(size) if n is size else n for n in (a, b)))
        if symbolic is None:
            return plain(int(a), int(b))
        # Equal sizes are one object, and tracing asks for the same few results again and again.
        key = plain, id(size), a is size, (id(other),) if isinstance(other, Size) else other
        if (result := size.symbols.results.get(key)) is None:
            result = size.symbols.results[key] = symbolic(size.symbols, terms(a), terms(b))
        return result

    return (
        lambda size, other: apply(size, size, other, other),
        lambda size, other: apply(size, other, size, other),
    )


def _at_least(symbols: Symbols, a: Polynomial, b: Polynomial, margin: int = 0) -> bool:
    return symbols.holds(">=", poly.add(poly.add(a, b, -1), poly.constant(-margin)))


def _remainder(symbols: Symbols, a: Polynomial, b: Polynomial) -> int:
    return symbols.size(poly.add(a, poly.multiply(terms(symbols.quotient(a, b)), b), -1))


class Size:
    """An integer that differs from run to run. It stands wherever a size is typed as `int`."""

    def __init__(self, symbols: Symbols, polynomial: Polynomial) -> None:
        self.symbols, self.terms = symbols, polynomial
        self.value = symbols.value_of(polynomial)
        """The value in the run that caused the compilation. Reading it records no guard."""

    @cached_property
    def expression(self) -> Expression:
        return self.symbols.expression(self.terms)

    __add__, __radd__ = _arithmetic(operator.add, lambda s, a, b: s.size(poly.add(a, b)))
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda s, a, b: s.size(poly.add(a, b, -1)))
    __mul__, __rmul__ = _arithmetic(operator.mul, lambda s, a, b: s.size(poly.multiply(a, b)))
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, Symbols.quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, _remainder)
    __divmod__, __rdivmod__ = _arithmetic(
        divmod, lambda s, a, b: (s.quotient(a, b), _remainder(s, a, b))
    )
    __ge__, __le__ = _arithmetic(operator.ge, _at_least)
    __gt__, __lt__ = _arithmetic(operator.gt, lambda s, a, b: _at_least(s, a, b, 1))
    _equals, _ = _arithmetic(operator.eq, lambda s, a, b: s.holds("==", poly.add(a, b, -1)))
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, None)
    __pow__, __rpow__ = _arithmetic(operator.pow, None)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, None)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, None)
    __and__, __rand__ = _arithmetic(operator.and_, None)

    def __eq__(self, other: object) -> Any:
        if other is self:
            return True
        if isinstance(other, Size) and other.symbols is not self.symbols:
            return False  # A cache may hold keys from another compilation.
        if isinstance(other, float | np.floating | np.ndarray):
            return int(self) == other
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        return self._equals(other)

    def __hash__(self) -> int:
        """Hashes the current value. A miss adds no guard, so only caches may rely on it."""
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> int:
        return self.symbols.size(poly.add((), self.terms, -1))

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __index__(self) -> int:
        self.symbols.require("==", poly.add(self.terms, poly.constant(-self.value)))
        return self.value

    __int__ = __ceil__ = __floor__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(int(self), dtype)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __format__(self, spec: str) -> str:
        return format(self.value if _describing.get() else int(self), spec)

    def __repr__(self) -> str:
        return format(self)
