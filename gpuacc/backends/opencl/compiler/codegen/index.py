"""Index arithmetic that simplifies itself.

Layout layers are maps on flat indices. Because divisions cancel here, the writer can tell
whether the lanes of a vector are still neighbours in memory after any chain of such maps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeAlias

from gpuacc.graph import Shape
from gpuacc.graph.sizes import (
    at_most,
    broadcast_operand,
    divides,
    known_factor,
    may_be_nonzero,
    same,
    typical,
    varies,
)
from gpuacc.graph.symbols import Size

LANE = "lane"
"""The variable that counts a vector's lanes. It never reaches the source."""


class _Structural:
    """Compares its fields as expressions, so sizes that are equal in this run add no guard."""

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return tuple(_expressed(getattr(self, field.name)) for field in fields(self))  # type: ignore[arg-type]

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Structural) and self._key == other._key)


def _expressed(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_expressed, value))
    return value.terms if isinstance(value, Size) else value


@dataclass(frozen=True, eq=False)
class Variable(_Structural):
    """A C variable that lies in [0, bound) wherever it is used."""

    name: str
    bound: int


@dataclass(frozen=True, eq=False)
class Division(_Structural):
    function: str
    """Either "quotient" or "modulo": a function of the kernel library."""
    dividend: Index
    divisor: int

    @cached_property
    def bound(self) -> int:
        return self.divisor if self.function == "modulo" else self.dividend.high // self.divisor + 1


Atom: TypeAlias = Variable | Division
Term: TypeAlias = tuple[Atom, int]


@dataclass(frozen=True, eq=False)
class Index(_Structural):
    """A flat index, which is its offset plus the sum of each atom times its factor."""

    terms: tuple[Term, ...] = ()
    offset: int = 0

    @staticmethod
    def of(terms: Iterable[Term], offset: int = 0) -> Index:
        factors: dict[Atom, int] = {}
        for atom, factor in terms:
            factors[atom] = factors.get(atom, 0) + factor
        kept = ((atom, f) for atom, f in factors.items() if may_be_nonzero(f))
        return Index(tuple((atom, f) for atom, f in kept if may_be_nonzero(atom.bound - 1)), offset)

    @cached_property
    def high(self) -> int:
        rising = ((atom, f) for atom, f in self.terms if f >= 0)
        return self.offset + sum(f * (atom.bound - 1) for atom, f in rising)

    def is_below(self, limit: int) -> bool:
        """Whether the index is below `limit` at every size."""
        return at_most(self.high + 1, limit)

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        return Index.of(self.terms + other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        return Index.of(((atom, f * scale) for atom, f in self.terms), self.offset * scale)

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.is_below(divisor):
            return whole, rest
        # Small terms, such as the lane, stay out of the division if they can never carry into it.
        units = [
            f
            if varies(f) and divides(f, divisor)
            else math.gcd(known_factor(f), known_factor(divisor))
            for _, f in rest.terms
        ]
        for unit in sorted(units, key=typical, reverse=True):
            if same(unit, 1) or same(unit, divisor):
                continue
            coarse, fine = rest._split(unit)
            if fine.is_below(unit):
                quotient, modulo = divmod(coarse, divisor // unit)
                return whole + quotient, modulo * unit + fine
        quotient, modulo = (
            Index.of([(Division(function, rest, divisor), 1)])
            for function in ("quotient", "modulo")
        )
        return whole + quotient, modulo

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Returns (whole, rest) with self = whole * divisor + rest, and no negative in rest."""
        parts = [
            (atom, *(divmod(f, divisor) if f < 0 or divides(divisor, f) else (0, f)))
            for atom, f in self.terms
        ]
        # Dividing a number by a symbolic size would take an argument for each lane.
        is_small = at_most(self.offset + 1, divisor) or varies(divisor) > varies(self.offset)
        stays = at_most(0, self.offset) and is_small
        carried, left = (0, self.offset) if stays else divmod(self.offset, divisor)
        whole = Index.of(((atom, f) for atom, f, _ in parts), carried)
        return whole, Index.of(((atom, f) for atom, _, f in parts), left)

    def is_multiple_of(self, unit: int) -> bool:
        return divides(unit, self.offset) and all(divides(unit, f) for _, f in self.terms)

    @cached_property
    def lane_stride(self) -> int | None:
        """The distance between neighbouring lanes, or `None` if it is not constant."""
        stride = 0
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                if atom.dividend.lane_stride != 0:
                    return None
            elif atom.name == LANE:
                stride = factor
        return stride

    @property
    def is_contiguous(self) -> bool:
        """Whether its lanes are neighbours."""
        return (stride := self.lane_stride) is not None and same(stride, 1)

    def at_lane(self, lane: int) -> Index:
        # A quotient and its remainder share a dividend, so the work would double at each depth.
        if lane not in self._at_lanes:
            self._at_lanes[lane] = self._with_lane(lane)
        return self._at_lanes[lane]

    @cached_property
    def _at_lanes(self) -> dict[int, Index]:
        return {}

    def _with_lane(self, lane: int) -> Index:
        result = Index(offset=self.offset)
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                pair = divmod(atom.dividend.at_lane(lane), atom.divisor)
                result += pair[atom.function == "modulo"] * factor
            else:
                result += lane * factor if atom.name == LANE else Index(((atom, factor),))
        return result

    def render(self, size: Callable[[int], str]) -> str:
        def text(atom: Atom) -> str:
            if isinstance(atom, Variable):
                assert atom.name != LANE
                return atom.name
            # Even a kernel that is shared divides by a known number, which is far faster.
            divisor = size(atom.divisor) if varies(atom.divisor) else atom.divisor
            return f"{atom.function}({atom.dividend.render(size)}, {divisor})"

        parts = [
            text(atom) if same(f, 1) else f"{text(atom)} * {size(f)}" for atom, f in self.terms
        ]
        if may_be_nonzero(self.offset) or not parts:
            parts.append(size(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


def variable(name: str, bound: int) -> Index:
    return Index.of([(Variable(name, bound), 1)])


def lanes(width: int) -> Index:
    return variable(LANE, width)


def unravel(flat: Index, shape: Shape) -> list[Index]:
    """Returns the coordinates of a flat index."""
    if not shape:
        return []
    coordinates = []
    for size in reversed(shape[1:]):
        flat, coordinate = divmod(flat, size)
        coordinates.append(coordinate)
    return [flat if varies(shape[0]) or shape[0] > 1 else Index(), *reversed(coordinates)]


def ravel(coordinates: Sequence[Index], shape: Shape) -> Index:
    return sum((c * s for c, s in zip(coordinates, strides_of(shape), strict=True)), Index())


def strides_of(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strided(flat: Index, shape: Sequence[int], strides: Sequence[int]) -> Index:
    """Returns where element `flat` of a view with this shape and these strides lies."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if merged and same(merged[-1][1], size * stride):
            merged[-1] = (merged[-1][0] * size, stride)
        elif not same(size, 1):
            merged.append((size, stride))
    coordinates = unravel(flat, tuple(size for size, _ in merged))
    return sum((c * stride for c, (_, stride) in zip(coordinates, merged, strict=True)), Index())


def transposed(flat: Index, shape: Shape, order: Shape) -> Index:
    """Returns where element `flat` of a tensor of this shape lies once its axes are in `order`."""
    strides = strides_of(tuple(shape[axis] for axis in order))
    return strided(flat, shape, [strides[order.index(axis)] for axis in range(len(shape))])


def broadcast(flat: Index, shape: Shape, operand: Shape) -> Index:
    """Returns the element of `operand` that is broadcast to element `flat` of `shape`."""
    return strided(flat, shape, broadcast_strides(operand, strides_of(operand), shape))


def broadcast_strides(operand: Shape, strides: Shape, shape: Shape) -> Shape:
    """Returns an operand's strides at the rank of `shape`, with 0 on each axis that repeats."""
    padded = (0,) * (len(shape) - len(operand)) + strides
    axes = zip(broadcast_operand(operand, shape), padded, strict=True)
    return tuple(0 if same(size, 1) else stride for size, stride in axes)
