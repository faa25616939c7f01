"""What timing a device found, as plain data. A profile carries it to the cost model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_LEAST, _MOST = 1e-6, 1e6
"""No real rate or factor lies outside these, and the cost model stays finite within them."""


@dataclass(frozen=True)
class Calibration:
    gflops: float
    gigabytes_per_second: float
    launch_microseconds: float
    factors: tuple[tuple[str, float], ...] = ()
    """Each multiplies the cost model's constant or trait of that name. Any other has a factor of 1.

    A release ignores the names that it does not know.
    """

    @cached_property
    def by_name(self) -> Mapping[str, float]:
        return dict(self.factors)

    def to_dict(self) -> dict[str, Any]:
        rates = {name: getattr(self, name) for name in _RATES}
        return rates | {"factors": dict(self.factors)}

    @staticmethod
    def is_valid(stored: object) -> bool:
        """Whether `stored` is what `to_dict` gives."""
        if not (isinstance(stored, dict) and stored.keys() == {*_RATES, "factors"}):
            return False
        if not isinstance(stored["factors"], dict):
            return False
        numbers = *(stored[name] for name in _RATES), *stored["factors"].values()
        return all(type(n) in (int, float) and _LEAST <= n <= _MOST for n in numbers)

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> Calibration:
        gflops, bandwidth, launch = (stored[name] for name in _RATES)
        return Calibration(gflops, bandwidth, launch, tuple(sorted(stored["factors"].items())))


_RATES = ("gflops", "gigabytes_per_second", "launch_microseconds")
