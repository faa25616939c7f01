"""What loops and reads mean, for the executor and for NumPy alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import InputError, ModelError

MOST_ITERATIONS = 10_000_000

V = TypeVar("V", bound=Any)


def iterate(
    name: str, body: Callable[[int, Sequence[V]], Sequence[V]], operands: Sequence[V]
) -> tuple[list[V], list[tuple[V, ...]]]:
    """The last carried values, and the items of each stack; none if the body never ran.

    The operands are the most iterations, a first condition, and the first carried values.
    """
    trips, going, *carried = operands
    most, count, rows = np.asarray(trips).item(), len(carried), []
    iteration = 0
    while iteration < most and np.asarray(going).item():
        if iteration == MOST_ITERATIONS:
            raise InputError(f"loop {name!r} takes more than {MOST_ITERATIONS:,} iterations")
        going, *results = body(iteration, carried)
        carried, iteration = results[:count], iteration + 1
        if len(results) > count:
            rows.append(results[count:])
    columns = list(zip(*rows, strict=True))
    if any(item.shape != column[0].shape for column in columns for item in column):
        raise ModelError(f"loop {name!r} stacks results whose shapes differ")
    return carried, columns


def as_integers(values: ArrayLike) -> list[int]:
    """What a read binds: the elements, or for floats their bits."""
    array = np.asarray(values).reshape(-1)
    return list(map(int, array if array.dtype.kind in "biu" else array.view(f"i{array.itemsize}")))
