"""Builds and times probes under given schedules."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gpuacc.backends.opencl.calibration.probes import Probe
from gpuacc.backends.opencl.compiler.choices import Apart
from gpuacc.backends.opencl.compiler.linking import link
from gpuacc.backends.opencl.compiler.plan import LoweredGraph, Plan
from gpuacc.backends.opencl.compiler.target import Candidates, Problem, Schedule, Target
from gpuacc.backends.opencl.loading import plan_and_load
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import WorkGroupTooLarge
from gpuacc.backends.opencl.runtime.executor import Executor, load_step
from gpuacc.backends.opencl.runtime.launchers import (
    default_launchers,
    launcher_name,
    offered_launchers,
)
from gpuacc.backends.opencl.runtime.programs import programs_of
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.vendors import crashing_paths
from gpuacc.devices.verdicts import failed_paths, verdicts_of
from gpuacc.errors import DeviceError

_LAUNCHER_RUNS = 15
_SECONDS, _MOST_REPEATS = 0.008, 60
"""A timing repeats its launches for about this long, since a device wakes slowly."""


@dataclass(eq=False)
class Trial:
    """A probe under one schedule. It is also the `Chooser` that gives the probe that schedule."""

    probe: Probe
    schedule: Schedule | None
    """With none, the probe keeps its default."""
    offered: Candidates | None = None
    """What the compiler offered for the probe's problem."""
    executor: Executor | None = None
    own: list[bool] = field(default_factory=list)
    """Whether each launch has the schedule."""
    timings: list[list[float]] = field(default_factory=list)
    """The seconds of each launch, in each timing."""

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        if problem["kind"] != self.probe.kind:
            return next((s for s in candidates if isinstance(s, Apart)), candidates[0])
        assert isinstance(candidates, Candidates)
        self.offered = self.offered or candidates
        is_first = self.offered == candidates
        return self.schedule if is_first and self.schedule else candidates[0]

    @property
    def names(self) -> list[str]:
        assert self.executor
        return [dispatch.code.name for dispatch in self.executor.command.dispatches]

    @property
    def launch_seconds(self) -> list[float]:
        return [min(each) for each in zip(*self.timings, strict=True)]

    @property
    def seconds(self) -> float:
        """The least time of the kernel that has the schedule."""
        return math.fsum(
            t for t, is_own in zip(self.launch_seconds, self.own, strict=True) if is_own
        )

    def time(self) -> None:
        once = math.fsum(self.launch_seconds if self.timings else self._least(1))
        repeats = math.ceil(_SECONDS / max(once, _SECONDS / _MOST_REPEATS))
        self.timings.append(self._least(repeats))

    def _least(self, repeats: int) -> list[float]:
        assert self.executor
        spans = np.reshape(self.executor.run_timed(self.probe.inputs, repeats)[1], (repeats, -1, 2))
        return [*map(float, np.diff(spans).min(axis=0).ravel() / 1e9)]


class Bench:
    """Runs trials on a device. Fast paths need no self-test here, since no result is used."""

    def __init__(self, device: Device, backend: str) -> None:
        self._built: set[str] = set()
        self._seconds = 0.0
        """The time that those kernels took to plan, build and time."""
        self._device, self._backend, self._context = device, backend, Context(device)
        self._verdicts = verdicts_of(device.profile)
        self._faulty = failed_paths(device.profile) | crashing_paths(device.profile)

    def limited(self, profile: DeviceProfile, probe: Probe) -> DeviceProfile:
        """Returns the profile, with the largest work-group that the driver allows a real kernel."""
        target = self._target(profile, Trial(probe, None))
        started = time.monotonic()
        plan, _ = plan_and_load(probe.network, self._backend, self._context, target)
        self._count((kernel.name for kernel in plan.kernels), started)
        return plan.lowered.target.profile

    def offered(self, profile: DeviceProfile, probe: Probe) -> Candidates | None:
        LoweredGraph(probe.network, self._target(profile, trial := Trial(probe, None)))
        return trial.offered

    def allows(self, path: str) -> bool:
        return path not in self._faulty and not self._verdicts.crashes(_watched(path))

    def room(self, seconds: float) -> int:
        """Returns how many new kernels can be tried in this time, at the pace so far."""
        return max(int(seconds * len(self._built) / self._seconds), 0)

    def run(self, profile: DeviceProfile, trials: Sequence[Trial], seconds: float) -> list[Trial]:
        """Builds the trials together, if there is time. Returns those that the driver ran."""
        started = time.monotonic()
        plans = [Plan.of(trial.probe.network, self._target(profile, trial)) for trial in trials]
        commands = [link(plan, self._backend, None) for plan in plans]
        codes = [dispatch.code for command in commands for dispatch in command.dispatches]
        if len({code.name for code in codes} - self._built) > self.room(seconds):
            return []
        paths = {path for plan in plans for k in plan.kernels for path in k.schedule.fast_paths}
        with self._verdicts.watching(map(_watched, paths)):
            with suppress(DeviceError):  # Each trial then finds out whether it was at fault.
                list(programs_of(self._device).instances(codes))
            for trial, plan, command in zip(trials, plans, commands, strict=True):
                trial.own = [kernel.schedule is trial.schedule for kernel in plan.kernels]
                with suppress(DeviceError, WorkGroupTooLarge):
                    trial.executor = load_step(command, self._context, ())
                    trial.time()
        self._count((code.name for code in codes), started)
        return [trial for trial in trials if trial.timings]

    def launcher_factors(self, profile: DeviceProfile, probe: Probe) -> dict[str, float]:
        """Returns the time of each launcher that is no default, as a share of plain launches'."""
        own = self._backend, self._device.profile
        rivals = set(filter(self.allows, offered_launchers(*own))) - default_launchers(*own)
        if not rivals:
            return {}
        target = self._target(profile, Trial(probe, None))
        command = link(Plan.of(probe.network, target), self._backend, None)
        times: defaultdict[str, list[float]] = defaultdict(list)
        with self._verdicts.watching(map(_watched, rivals)):
            executors = [load_step(command, self._context, (), p.__eq__) for p in ("", *rivals)]
            for executor in executors * _LAUNCHER_RUNS:
                started = time.perf_counter()
                executor.run(probe.inputs)
                times[executor.launcher.fast_path].append(time.perf_counter() - started)
        plain = times.pop("")
        return {launcher_name(path): usual_share(each, plain) for path, each in times.items()}

    def _count(self, names: Iterable[str], started: float) -> None:
        self._built.update(names)
        self._seconds += time.monotonic() - started

    def _target(self, profile: DeviceProfile, trial: Trial) -> Target:
        target = Target.of(self._backend, profile, trial.probe.precision)
        return replace(
            target, for_cpu=False, chooser=trial, allows=self.allows, offers_every_fusion=True
        )


def usual_share(times: Sequence[float], rival: Sequence[float]) -> float:
    """Returns the ratio that three of four pairs of runs stay under, so that luck cannot win."""
    return float(np.quantile(np.divide(times, rival), 0.75))


def _watched(path: str) -> str:
    return f"calibrating {path}"
