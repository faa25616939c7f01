"""Fits the cost model's factors to timings, as a Bayesian regression on their logarithms.

The vendor table is the prior, so a factor that few timings bear on stays near 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.costs import CONSTANTS
from gpuacc.backends.opencl.compiler.target import Cost
from gpuacc.devices import DeviceProfile
from gpuacc.graph import Array

ERROR = 0.045
"""How far a steady timing lies from a fitted model. Like the deviations, it is a logarithm."""
_DEVIATIONS = {
    **dict.fromkeys(("slot", "waiting", "load", "local"), 1.0),
    "merging": 0.4,
    "sharing": 0.25,
    "narrow": 0.3,
    "split": 0.25,
    "kind": 0.5,
    "path": 0.5,
    "operands": 1.5,
    "spilling": 0.25,
    "probe": 0.3,
}
"""The prior's standard deviations, by the first word of a constant's or a trait's name."""
_USUAL_DEVIATION = 0.12
_FIXED = 1e-9
_STEPS, _NUDGE, _LONGEST_STEP = 10, 0.01, 0.7


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel that may be timed."""

    estimate: Callable[[DeviceProfile], Cost]
    probe: int
    """The kernels of one probe share an unknown factor, which keeps its oddities from the rest."""


def with_factors(profile: DeviceProfile, factors: Mapping[str, float]) -> DeviceProfile:
    assert profile.calibration
    calibration = replace(profile.calibration, factors=tuple(sorted(factors.items())))
    return replace(profile, calibration=calibration)


class Regression:
    """What is believed of the logarithms of the factors that bear on some kernels."""

    def __init__(self, profile: DeviceProfile, kernels: Sequence[Kernel], slot: float) -> None:
        """`slot` is the factor that the device's measured rate of arithmetic suggests."""
        self._profile, self._kernels = profile, kernels
        traits = [{**k.estimate(profile).traits, f"probe {k.probe}": 1} for k in kernels]
        self._traits = list(dict.fromkeys(name for each in traits for name in each))
        self._amounts = np.array([[each.get(name, 0) for name in self._traits] for each in traits])
        words = (name.split()[0] for name in (*CONSTANTS, *self._traits))
        self._variances = np.square([_DEVIATIONS.get(word, _USUAL_DEVIATION) for word in words])
        self._prior = np.zeros(len(self._variances))
        self._prior[[CONSTANTS.index("slot"), CONSTANTS.index("waiting")]] = math.log(slot)
        self._mean = self._prior.copy()
        self.covariance: Array = np.diag(self._variances)

    def predict(self, kernels: Sequence[int]) -> tuple[Array, Array]:
        """Returns the logarithms of these kernels' cycles, and their slopes by each factor's."""
        constants, of_traits = np.split(self._mean, [len(CONSTANTS)])

        def uncorrected(logarithms: Array) -> Array:
            factors = dict(zip(CONSTANTS, np.exp(logarithms).tolist(), strict=True))
            profile = with_factors(self._profile, factors)
            return np.log([self._kernels[n].estimate(profile).cycles for n in kernels])

        base, amounts = uncorrected(constants), self._amounts[list(kernels)]
        nudged = constants + _NUDGE * np.eye(len(CONSTANTS))
        slopes = [(uncorrected(each) - base) / _NUDGE for each in nudged]
        return base + amounts @ of_traits, np.column_stack([*slopes, amounts])

    def fit(self, cycles: Mapping[int, float], error: float = ERROR) -> None:
        """Takes Gauss-Newton steps. In the later ones, a timing far from the model counts less."""
        timed, measured = list(cycles), np.log(list(cycles.values()))
        self._mean = self._prior.copy()
        for step in range(_STEPS):
            predicted, slopes = self.predict(timed)
            errors = measured - predicted
            spread = np.maximum(np.abs(errors), error) if step > _STEPS // 2 else error
            weighted = slopes.T / (error * spread)
            self.covariance = np.linalg.inv(weighted @ slopes + np.diag(1 / self._variances))
            pull = weighted @ errors + (self._prior - self._mean) / self._variances
            change = self.covariance @ pull
            self._mean += change / max(np.abs(change[: len(CONSTANTS)]).max() / _LONGEST_STEP, 1)

    def conclude(self, cycles: Mapping[int, float], noise: float) -> dict[str, float]:
        """Returns the factors that the timings give. More `noise` keeps them nearer to the prior.

        A trait that sets rivals apart counts only if they were timed with it and without it. It
        would otherwise share the blame for a slow probe, and lose to rivals that nobody has timed.
        """
        everything = range(len(self._kernels))
        is_common = ~self._differences(everything) & self._amounts[list(cycles)].any(axis=0)
        is_known = np.append([True] * len(CONSTANTS), self._differences(cycles) | is_common)
        self._variances = np.where(is_known, self._variances, _FIXED)
        self.fit(cycles, math.hypot(ERROR, noise / 2))
        rows = zip([*CONSTANTS, *self._traits], np.exp(self._mean).tolist(), is_known, strict=True)
        return {name: x for name, x, known in rows if known and not name.startswith("probe ")}

    def _differences(self, kernels: Collection[int]) -> Array:
        """Returns, for each trait, whether two of these kernels of one probe differ in it."""
        probes = {self._kernels[n].probe for n in kernels}
        rivals = ([n for n in kernels if self._kernels[n].probe == probe] for probe in probes)
        differ: Array = np.any([np.ptp(self._amounts[own], axis=0) for own in rivals], axis=0)
        return differ
