"""Sparse inputs and wide ranges. Each output is judged by its own terms, not by its neighbours'."""

import numpy as np

from tests.support.machine import load

_NUDGE, _NUDGES = 2**-12, 4
# Against the root of the terms' squares, which for a long sum is far below the sum of their sizes.
_TOLERANCE = 3e-3
_SMALLEST = 1e-30
"""Devices may flush tiny results to zero."""


def uneven(random, values):
    """A few elements, pixels or rows stay. The others become zero, or smaller by up to 1e-8."""
    shape = [n if random.random() < 0.7 else 1 for n in values.shape]
    stays = random.random(shape) < random.choice([0.02, 0.1, 0.5])
    factors = 10 ** random.uniform(-8, -4, shape) * random.integers(2)
    return np.asarray(values * np.where(stays, 1, factors), values.dtype)


def check_uneven(cases, run):
    """`run` takes the feeds and gives the outputs in order. Only float32 feeds are changed.

    The size of an output's terms is how far CpuRef's answer moves when each input moves a little.
    """
    random = cases.random

    def changed(feeds, change):
        return {n: change(x) if x.dtype == np.float32 else x for n, x in feeds.items()}

    def nudged(x):
        return np.asarray(x * (1 + _NUDGE * random.standard_normal(x.shape)), x.dtype)

    feeds = changed(cases.feeds, lambda x: uneven(random, x))
    reference = load(cases.net, "CpuRef")
    others = [reference.run(changed(feeds, nudged)) for _ in range(_NUDGES)]
    for (name, expected), actual in zip(reference.run(feeds).items(), run(feeds), strict=True):
        if expected.dtype != np.float32:
            continue
        with np.errstate(all="ignore"):
            wanted = expected.astype(np.float64)
            terms = np.max([abs(other[name] - wanted) for other in others], 0) / _NUDGE
            is_close = abs(actual - wanted) <= _TOLERANCE * (abs(wanted) + terms) + _SMALLEST
        is_right = is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        assert is_right.all(), f"{name}: {actual[~is_right][:4]}, not {expected[~is_right][:4]}"
