"""Chooses the kernels whose timing would most improve the schedules that the model picks.

This is the knowledge gradient of Frazier and Powell. Compiling allows only a few dozen timings.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.calibration.fit import ERROR, Regression
from gpuacc.graph import Array

_SURPRISES, _CHANCES = np.polynomial.hermite_e.hermegauss(5)
"""A few values that stand for a normal distribution."""
_LEAST_GAIN = 1e-4


@dataclass(frozen=True)
class Rivals:
    """The kernels of one probe, by their numbers in the regression. The default is the first."""

    kernels: range
    weight: float


def worth_timing(
    regression: Regression, every: Sequence[Rivals], tried: Collection[int]
) -> Iterator[int]:
    """Yields kernels, each on the assumption that those before it will be timed.

    The first probe is the most important, so it is timed whatever the others promise.
    """
    count, covariance = every[-1].kernels.stop, regression.covariance
    predicted, slopes = regression.predict(range(count))
    chosen = set(tried)
    # A probe's first timing only sets its level, so its default is charged to the second.
    for rivals in every:
        if chosen.isdisjoint(rivals.kernels):
            covariance = _after_timing(covariance, slopes[rivals.kernels[0]])
    if not chosen:
        chosen.add(0)
        yield 0
    # The model's favourite is where its errors cost most, so it is checked before all else.
    for rivals in sorted(every, key=lambda each: -each.weight):
        favourite = min(rivals.kernels, key=predicted.__getitem__)
        if favourite not in chosen and not chosen.isdisjoint(rivals.kernels):
            chosen.add(favourite)
            yield favourite
            covariance = _after_timing(covariance, slopes[favourite])
            break
    while True:
        between = slopes @ covariance @ slopes.T
        shifts = between / np.sqrt(np.diag(between) + ERROR**2)
        gains = np.sum([each.weight * _gains(predicted, shifts, each) for each in every], axis=0)
        for rivals in every:
            if chosen.isdisjoint(rivals.kernels):
                gains[rivals.kernels] /= 2
        gains[list(chosen)] = 0
        if gains[best := int(gains.argmax())] < _LEAST_GAIN:
            return
        own = next(rivals.kernels for rivals in every if best in rivals.kernels)
        for kernel in dict.fromkeys([own[0], best] if chosen.isdisjoint(own) else [best]):
            chosen.add(kernel)
            yield kernel
        covariance = _after_timing(covariance, slopes[best])


def _gains(predicted: Array, shifts: Array, rivals: Rivals) -> Array:
    """Returns how far each kernel's timing is expected to lower the least of these predictions."""
    own, moves = predicted[rivals.kernels, None], shifts[rivals.kernels]
    least = [(own + surprise * moves).min(axis=0) for surprise in _SURPRISES]
    gains: Array = own.min() - np.average(least, axis=0, weights=_CHANCES)
    return gains


def _after_timing(covariance: Array, slopes: Array) -> Array:
    shared = covariance @ slopes
    narrowed: Array = covariance - np.outer(shared, shared) / (slopes @ shared + ERROR**2)
    return narrowed
