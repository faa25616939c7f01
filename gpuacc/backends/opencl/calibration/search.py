"""Spends a calibration's few seconds.

First it times the schedules that may be the best, given the timings so far. Then it times each
contest, such as a fusion against its kernels apart, both ways under the schedules that were found.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.calibration import ceilings, probes
from gpuacc.backends.opencl.calibration.choosing import Rivals, worth_timing
from gpuacc.backends.opencl.calibration.fit import Kernel, Regression, with_factors
from gpuacc.backends.opencl.calibration.trials import Bench, Trial
from gpuacc.backends.opencl.compiler.choices import Apart, contest_name
from gpuacc.backends.opencl.compiler.target import Candidates, Estimator, Schedule, ceil_div
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.calibration import Calibration
from gpuacc.devices.ceilings import assumed_ceilings, clock_mhz
from gpuacc.devices.vendors import architecture_of
from gpuacc.errors import DeviceError

_SHARE_OF_SCHEDULES, _SHARE_OF_CONTESTS = 0.6, 0.94
"""These phases end by these shares of the time."""
_ROUND = 4
"""The kernels that are built together, between two fits."""
_RIVALS, _FEWEST_TRIALS = 90, 4
_MOST_PASSES, _LITTLE_NOISE, _MOST_NOISE = 4, 0.03, 0.35
"""Noise is the gap between a trial's two best timings, which three trials in four stay under."""
PERCENT = 100


class Search:
    def __init__(self, device: Device, seconds: float, progress: Progress | None) -> None:
        self._started, self._seconds, self._progress = time.monotonic(), seconds, progress
        self._report()
        self._bench = Bench(device, "GpuAcc")
        measured = ceilings.measure(device, is_quick=True)
        self._profile = replace(device.profile, calibration=Calibration(**asdict(measured)))
        self._slot = assumed_ceilings(device.profile).gflops / measured.gflops
        self._trials: list[Trial] = []
        """One for each kernel of the regression. Few of them are ever run."""

    def run(self) -> Calibration:
        regression = self._time_schedules()
        noise = self._steady_timings()
        factors = regression.conclude(self._cycles(), noise)
        factors |= self._bench.launcher_factors(self._profile, probes.of_launches())
        factors |= dict(self._time_contests(with_factors(self._profile, factors)))
        rounded = {name: float(f"{factor:.3g}") for name, factor in factors.items()}
        calibration = with_factors(self._profile, rounded).calibration
        assert calibration
        return calibration

    def _time_schedules(self) -> Regression:
        (kernels, every), tried = self._list_rivals(), set[int]()
        regression = Regression(self._profile, kernels, self._slot)
        while room := self._bench.room(left := self._left(_SHARE_OF_SCHEDULES)):
            if not (
                chosen := list(islice(worth_timing(regression, every, tried), min(room, _ROUND)))
            ):
                break
            tried.update(chosen)
            self._bench.run(self._profile, [self._trials[n] for n in chosen], left)
            if cycles := self._cycles():
                regression.fit(cycles)
            self._report()
        return regression

    def _list_rivals(self) -> tuple[list[Kernel], list[Rivals]]:
        lanes = self._profile.compute_units * architecture_of(self._profile).lanes
        weighted = list(probes.of_schedules(self._profile, lanes))
        self._profile = self._bench.limited(self._profile, weighted[0][0])
        kernels, every = list[Kernel](), list[Rivals]()
        for probe, weight in weighted:
            offered = self._bench.offered(self._profile, probe)
            if (
                offered
                and offered.estimator
                and (likely := self._likely(offered, offered.estimator))
            ):
                every.append(Rivals(range(len(kernels), len(kernels) + len(likely)), weight))
                kernels += [_kernel(offered.estimator, s, len(every)) for s in likely]
                self._trials += [Trial(probe, s) for s in likely]
        return kernels, every

    def _likely(self, offered: Candidates, estimator: Estimator) -> list[Schedule]:
        """Returns the default, and the schedules of each sort that are estimated to be best."""
        listed = (s for s in (*offered, *offered.others()) if not isinstance(s, Apart))
        quick = (s for s in listed if not getattr(s, "is_slow_to_build", False))
        usable = (s for s in quick if all(map(self._bench.allows, s.fast_paths)))
        prior = replace(self._profile, calibration=None)
        cycles = {s: estimator(prior, s).cycles for s in usable}
        sorts: dict[object, list[Schedule]] = {}
        for s in sorted(cycles, key=cycles.__getitem__):
            tile = getattr(s, "rows", 0), getattr(s, "vectors", 0)
            sorts.setdefault((s.kind, s.fast_paths, tile), []).append(s)
        kept = (s for each in sorts.values() for s in each[: ceil_div(_RIVALS, len(sorts))])
        return list(dict.fromkeys([*islice(cycles, 1), *kept]))

    def _cycles(self) -> dict[int, float]:
        """Returns the measured cycles of each kernel that has been timed."""
        hertz = 1e6 * clock_mhz(self._profile)
        timed = ((n, trial) for n, trial in enumerate(self._trials) if trial.timings)
        return {n: hertz * trial.seconds for n, trial in timed if trial.seconds > 0}

    def _steady_timings(self) -> float:
        """Times the trials again, until most of them repeat. Returns the noise that is left."""
        trials = [self._trials[n] for n in self._cycles()]
        if len(trials) < _FEWEST_TRIALS:
            raise DeviceError(f"the driver built and timed only {len(trials)} kernels in time")
        for repeats in range(_MOST_PASSES):
            for trial in trials:
                # One slow build may have used up the time. The timings so far must not be lost.
                if not repeats or self._left(_SHARE_OF_CONTESTS) > 0:
                    trial.time()
            totals = (sorted(map(math.fsum, trial.timings)) for trial in trials)
            gaps = sorted(each[1] / each[0] - 1 for each in totals)
            noise = gaps[3 * len(gaps) // 4]
            if noise < _LITTLE_NOISE:
                break
        if noise > _MOST_NOISE:
            raise DeviceError(f"timings differed by {noise:.0%} when they were repeated")
        return noise

    def _time_contests(self, profile: DeviceProfile) -> Iterator[tuple[str, float]]:
        """Yields the factors that bring each contest's estimated ratio to the measured one."""
        for probe in probes.of_contests():
            offered = self._bench.offered(profile, probe)
            fused = next((s for s in offered or () if not isinstance(s, Apart)), None)
            if not (offered and offered.contest and fused):
                continue
            both = Trial(probe, Apart()), Trial(probe, fused)
            if len(self._bench.run(profile, both, self._left(_SHARE_OF_CONTESTS))) == len(both):
                times, (apart, together) = offered.contest.times, self._whole_seconds(both)
                factor = (together / apart) / (times.fused / times.apart)
                yield contest_name({"kind": probe.kind}), factor
            self._report()

    def _whole_seconds(self, trials: Sequence[Trial]) -> list[float]:
        """Returns the time of the launches in which each trial differs from the others."""
        assert self._profile.calibration
        launch = self._profile.calibration.launch_microseconds / 1e6
        for trial in [*trials] * _MOST_PASSES:
            trial.time()
        common = frozenset.intersection(*(frozenset(trial.names) for trial in trials))
        return [
            math.fsum(
                seconds + launch
                for seconds, name in zip(trial.launch_seconds, trial.names, strict=True)
                if name not in common
            )
            for trial in trials
        ]

    def _left(self, share: float) -> float:
        """Returns the seconds until this share of the time has passed."""
        return self._started + share * self._seconds - time.monotonic()

    def _report(self) -> None:
        if self._progress:
            self._progress(min(int(-PERCENT * self._left(0) / self._seconds), PERCENT - 1), PERCENT)


def _kernel(estimator: Estimator, schedule: Schedule, probe: int) -> Kernel:
    return Kernel(lambda profile: estimator(profile, schedule), probe)
