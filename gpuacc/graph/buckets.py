"""The ranges of sizes that share a choice of schedules. Any schedule is right at every size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Bucket(NamedTuple):
    least: int
    most: int
    typical: int
    """The size that schedules are chosen for."""


ONE, FEW, MANY = Bucket(1, 1, 1), Bucket(2, 7, 4), Bucket(8, 2**31, 256)


def bucket_of(size: int) -> Bucket:
    """Returns a size's bucket. An empty axis, such as that of a new cache, is expected to grow."""
    if size == 1:
        return ONE
    return FEW if 0 < size < MANY.least else MANY


def typical_sizes(shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """Returns the typical size of the bucket of each axis, for all the shapes in a row."""
    return tuple(bucket_of(size).typical for shape in shapes for size in shape)
