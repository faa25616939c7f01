"""Checks a loaded model against a reference at many shapes.

The reference, or judge, is CpuRef on a network that is traced for each run with constant sizes.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.cpuref import CpuRef
from gpuacc.errors import GpuAccError, InputError
from gpuacc.frontends.source import Source
from gpuacc.graph import Array
from tools.conformance.resizing import resized
from tools.conformance.symbolic import Feeds, TracedModel

EVERY_RESIZING = ("near", "near", "far", "one", "zero")
_MOST_REFUSALS = 2
"""For each resizing, how many of the shapes that the judge refuses are tried on the model."""
# Twice what one rounding to the type can move a result, and room for sums in float32.
_TOLERANCES = {"float64": 1e-9, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def assert_agrees(
    actual: Array, expected: Array, where: str, tolerance: float | None = None
) -> None:
    """Asserts that integers are equal, and floats within a tolerance of their size plus the RMS."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if expected.dtype.name not in _TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
        return
    tolerance = tolerance or _TOLERANCES[expected.dtype.name]
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = expected[np.isfinite(expected)]
        typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=where)


@dataclass(frozen=True)
class Sweep:
    source: Source
    run: Callable[[Feeds], Sequence[Array]]
    """Runs the model under test, and returns its outputs and then its variables."""
    compare: Callable[[Array, Array, str], None] = assert_agrees
    """Asserts that a result agrees with the judge's. It is also given a description of the run."""
    forget: Callable[[], None] | None = None
    """Drops what the model has compiled. It is then also compiled at sizes of 0 and 1 first."""

    def at(self, feeds: Feeds) -> None:
        self._check(feeds, self._judged(feeds))

    def around(
        self, feeds: Feeds, seed: str, resizings: Sequence[str] = EVERY_RESIZING
    ) -> Counter[str]:
        """Checks the model at other shapes than those of `feeds`, and counts the runs by resizing.

        A resizing is left out where the judge accepts none of the shapes that were tried for it.
        """
        compared: Counter[str] = Counter()
        for number, resizing in enumerate(resizings):
            random = np.random.default_rng(zlib.crc32(f"{seed} {resizing} {number}".encode()))
            found = resized(self.source, feeds, resizing, random)
            for refused in found.refused[:_MOST_REFUSALS]:
                self._require_refusal(refused)
            for accepted in reversed(found.accepted):
                try:
                    expected = self._judged(accepted)
                except GpuAccError:  # An index is out of range, or a loop's body does not fit.
                    continue
                self._check(accepted, expected)
                if self.forget and resizing in ("one", "zero"):
                    self.forget()
                    self._check(accepted, expected)
                    self.at(feeds)
                compared[resizing] += 1
                break
        return compared

    def _judged(self, feeds: Feeds) -> list[Array]:
        return TracedModel(self.source, [CpuRef()], "constant").run(feeds)

    def _check(self, feeds: Feeds, expected: Sequence[Array]) -> None:
        names = (*self.source.outputs, *self.source.variables)
        try:
            results = self.run(feeds)
        except Exception as error:
            # With constant sizes, no layer checks the data that leads only to empty results.
            if isinstance(error, InputError) and not any(wanted.size for wanted in expected):
                return
            error.add_note(f"at {_described(feeds)}")
            raise
        for name, result, wanted in zip(names, results, expected, strict=True):
            self.compare(result, wanted, f"{name} at {_described(feeds)}")

    def _require_refusal(self, feeds: Feeds) -> None:
        """Asserts that the model refuses these inputs.

        A variant that lost a guard would run them.
        """
        try:
            self.run(feeds)
        except GpuAccError:
            return
        raise AssertionError(f"it ran {_described(feeds)}, which constant sizes refuse")


def _described(feeds: Feeds) -> str:
    return " ".join(str(list(x.shape)) for x in feeds.values())
