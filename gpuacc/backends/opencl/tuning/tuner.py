"""Searches for the fastest schedules on the device.

Each round runs the whole network with every kernel on its next candidate, so that kernels are
timed with the caches as a real run leaves them.
"""

from __future__ import annotations

import math
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Problem, Schedule, Target
from gpuacc.backends.opencl.fallbacks import PlanRefused
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.backends.opencl.tuning.judge import Judge
from gpuacc.backends.opencl.tuning.results import TunedSchedules, name_of, named
from gpuacc.devices.verdicts import Verdicts
from gpuacc.errors import DeviceError, InputError
from gpuacc.graph import Array, Network

LEVELS = {"rapid": (3, 5), "normal": (6, 10), "exhaustive": (10**6, 25)}
"""The most candidates for each kernel, and the timed runs of each."""
_LEAST_GAIN = 0.03
"""A smaller gain in time may be noise."""


@dataclass(frozen=True)
class Effort:
    candidates: int
    runs: int
    deadline: float
    progress: Progress | None

    @staticmethod
    def of(level: str, seconds: float | None, progress: Progress | None) -> Effort:
        if level not in LEVELS:
            raise InputError(f"unknown tuning level {level!r}: choose from {', '.join(LEVELS)}")
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        return Effort(*LEVELS[level], deadline, progress)


@dataclass(frozen=True)
class Tuning:
    """What a search did. Times are the device's, summed over the kernels of one run."""

    tried: int = 0
    rejected: int = 0
    """Candidates that failed to build or launch, gave a wrong answer, or had crashed."""
    improved: int = 0
    default_milliseconds: float = 0
    tuned_milliseconds: float = 0

    def __add__(self, other: Tuning) -> Tuning:
        return Tuning(*map(operator.add, astuple(self), astuple(other)))


class Tuner:
    def __init__(
        self,
        bind: Callable[[Target], tuple[Plan, Executor]],
        target: Target,
        store: TunedSchedules,
        network: Network,
        inputs: Sequence[Array],
        effort: Effort,
        verdicts: Verdicts,
    ) -> None:
        self._bind, self._target, self._store = bind, target, store
        self._inputs, self._effort = inputs, effort
        self._judge, self._verdicts = Judge(network, inputs), verdicts
        self._candidates: dict[str, list[str]] = {}
        self._unbuilt: set[Schedule] = set()
        self._rejected = 0

    def search(self) -> Tuning:
        default, right = self._try_default()
        # A wrong default loses to any right candidate, and is not stored.
        best = {k: (1 - _LEAST_GAIN) * default[k] if k in right else math.inf for k in default}
        names = {key: self._candidates[key][0] for key in default if key in right}
        rounds = min(max(map(len, self._candidates.values()), default=1), self._effort.candidates)
        winners: dict[str, str] = {}
        tried = 0
        for rank in range(1, rounds):
            if self._effort.progress:
                self._effort.progress(rank, rounds)
            if time.monotonic() > self._effort.deadline:
                break
            choices = {
                k: c[rank] for k, c in self._candidates.items() if k in default and rank < len(c)
            }
            tried += len(choices)
            for key, nanoseconds in self._try_round(choices).items():
                if nanoseconds < best[key]:
                    best[key], winners[key] = nanoseconds, choices[key]
            self._store.save(names | winners)  # Each round, so that an interruption loses little.
        tuned = sum(best[key] if key in winners else default[key] for key in default)
        return Tuning(tried, self._rejected, len(winners), sum(default.values()) / 1e6, tuned / 1e6)

    def _try_default(self) -> tuple[dict[str, float], set[str]]:
        """Times each problem's first candidate that builds."""
        while True:
            try:
                return self._try({})
            except PlanRefused as error:
                refused = {kernel.schedule for kernel in error.kernels}
                if refused <= self._unbuilt:
                    raise
                self._unbuilt |= refused
                self._candidates.clear()

    def _try_round(self, choices: Mapping[str, str]) -> dict[str, float]:
        """Leaves out the candidates of any round that a process has died in."""
        labels = {key: f"{key} {name}" for key, name in choices.items()}
        safe = {k: name for k, name in choices.items() if not self._verdicts.crashes(labels[k])}
        self._rejected += len(choices) - len(safe)
        with self._verdicts.watching(labels[key] for key in safe):
            return self._try_surviving(safe) if safe else {}

    def _try_surviving(self, choices: Mapping[str, str]) -> dict[str, float]:
        """Halves the choices until those that fail to build or launch stand alone."""
        try:
            times, right = self._try(choices)
            return {key: times[key] for key in choices if key in right}
        except DeviceError:
            if len(choices) == 1:
                self._rejected += 1
                return {}
        items, middle = list(choices.items()), len(choices) // 2
        return self._try_surviving(dict(items[:middle])) | self._try_surviving(dict(items[middle:]))

    def _try(self, choices: Mapping[str, str]) -> tuple[dict[str, float], set[str]]:
        """Returns the nanoseconds spent on each problem, and the problems with right answers."""
        chosen: dict[int, tuple[str, Schedule]] = {}

        def chooser(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
            key, usable = self._store.key(problem), list(filter(self._is_usable, candidates))
            if not choices:  # The last list counts, since a built kernel's limits may shorten it.
                self._candidates[key] = [name_of(candidate) for candidate in usable]
            # A copy, since problems that are alike share their candidates.
            schedule = copy(named(choices.get(key), usable or candidates))
            chosen[id(schedule)] = key, schedule
            return schedule

        plan, executor = self._bind(replace(self._target, chooser=chooser))
        keys = [chosen[id(kernel.schedule)][0] for kernel in plan.kernels]
        verdicts = list(zip(keys, self._judge.verdicts(plan, executor), strict=True))
        self._rejected += len({key for key, right in verdicts if right is False} & choices.keys())
        runs = [executor.run_timed(self._inputs)[1] for _ in range(self._effort.runs)]
        times: defaultdict[str, float] = defaultdict(float)
        for key, spans in zip(keys, zip(*runs, strict=True), strict=True):
            times[key] += min(end - start for start, end in spans)
        return times, times.keys() - {key for key, right in verdicts if not right}

    def _is_usable(self, schedule: Schedule) -> bool:
        return schedule not in self._unbuilt and all(map(self._target.allows, schedule.fast_paths))
