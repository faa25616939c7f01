"""Searches for the fastest schedules on the device.

Each round runs the whole network with every kernel on its next candidate, so that kernels are
timed with the caches as a real run leaves them. Before those, a few rounds
find out which kernels are better merged, and which apart.
"""

from __future__ import annotations

import math
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import TypeAlias

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Problem, Schedule, Target
from gpuacc.backends.opencl.fallbacks import PlanRefused
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.backends.opencl.tuning.fusions import Fusions, Timed, saving, timed_kernels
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


@dataclass(frozen=True)
class _Trial:
    """One timed plan."""

    times: dict[str, float]
    """The nanoseconds spent on each problem."""
    right: set[str]
    """The problems whose kernels gave right answers."""
    kernels: list[Timed]


_Score: TypeAlias = Callable[[_Trial, Iterable[str]], dict[str, float]]
"""Gives a figure to each of the problems whose choice in a trial is acceptable."""


def _times_of(trial: _Trial, keys: Iterable[str]) -> dict[str, float]:
    return {key: trial.times[key] for key in keys if key in trial.right}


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
        self._fusions = Fusions()

    def search(self) -> Tuning:
        trial, fusing = self._settle_fusions(self._try_default())
        default, right = trial.times, trial.right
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
            for key, nanoseconds in self._try_round(choices, _times_of).items():
                if nanoseconds < best[key]:
                    best[key], winners[key] = nanoseconds, choices[key]
            self._store.save(names | winners)  # Each round, so that an interruption loses little.
        if winners and time.monotonic() <= self._effort.deadline:
            winners = self._confirmed(winners, trial)
            self._store.save(names | winners)
        tuned = sum(best[key] if key in winners else default[key] for key in default)
        milliseconds = sum(default.values()) / 1e6, tuned / 1e6
        return fusing + Tuning(tried, self._rejected, len(winners), *milliseconds)

    def _confirmed(self, winners: Mapping[str, str], default: _Trial) -> dict[str, str]:
        """Times the winners and the defaults again, since the best of many timings may be luck."""
        again = self._try_round(winners, _times_of)
        rival = self._try_default().times
        least = {key: min(first, rival.get(key, first)) for key, first in default.times.items()}
        return {
            key: name
            for key, name in winners.items()
            if key not in default.right or again.get(key, math.inf) < least[key]
        }

    def _settle_fusions(self, default: _Trial) -> tuple[_Trial, Tuning]:
        """Tries each fusion the other way. Returns the better plan, and what it saves."""
        tried, winners, saved = 0, dict[str, str](), 0.0
        for rivals in self._fusions.rivals():
            if time.monotonic() > self._effort.deadline:
                break
            tried += len(rivals)
            savings = self._try_round(rivals, partial(self._savings, default))
            if savings:  # Either timing may have been luck, so both plans are timed again.
                leaders = {key: rivals[key] for key in savings}
                savings = self._try_round(leaders, partial(self._savings, self._try_default()))
            winners |= {key: rivals[key] for key in savings}
            saved += sum(savings.values())
        if settled := self._fusions.settle(winners):
            self._store.save(settled)
        if winners:
            default = self._try_default()
        self._candidates = {key: self._fusions.kept(key, c) for key, c in self._candidates.items()}
        return default, Tuning(tried, 0, len(winners), saved / 1e6)

    def _savings(self, default: _Trial, trial: _Trial, keys: Iterable[str]) -> dict[str, float]:
        """Returns the nanoseconds saved, for each fusion that is better the other way."""
        layers = {key: self._fusions.layers(key) for key in keys}
        found = {
            k: saving(default.kernels, trial.kernels, n, _LEAST_GAIN) for k, n in layers.items()
        }
        return {key: saved for key, saved in found.items() if saved is not None}

    def _try_default(self) -> _Trial:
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

    def _try_round(self, choices: Mapping[str, str], score: _Score) -> dict[str, float]:
        """Leaves out the candidates of any round that a process has died in."""
        labels = {key: f"{key} {name}" for key, name in choices.items()}
        safe = {k: name for k, name in choices.items() if not self._verdicts.crashes(labels[k])}
        self._rejected += len(choices) - len(safe)
        with self._verdicts.watching(labels[key] for key in safe):
            return self._try_surviving(safe, score) if safe else {}

    def _try_surviving(self, choices: Mapping[str, str], score: _Score) -> dict[str, float]:
        """Halves the choices until those that fail to build or launch stand alone."""
        try:
            return score(self._try(choices), choices)
        except DeviceError:
            if len(choices) == 1:
                self._rejected += 1
                return {}
        items, middle = list(choices.items()), len(choices) // 2
        first, second = (
            self._try_surviving(dict(h), score) for h in (items[:middle], items[middle:])
        )
        return first | second

    def _try(self, choices: Mapping[str, str]) -> _Trial:
        chosen: dict[int, tuple[str, Schedule]] = {}

        def chooser(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
            key, usable = self._store.key(problem), list(filter(self._is_usable, candidates))
            usable = self._fusions.offered(key, usable, candidates, is_default=not choices)
            if not choices:  # The last list counts, since a built kernel's limits may shorten it.
                self._candidates[key] = [name_of(candidate) for candidate in usable]
            # A copy, since problems that are alike share their candidates.
            schedule = copy(named(choices.get(key), usable or candidates))
            chosen[id(schedule)] = key, schedule
            return schedule

        plan, executor = self._bind(replace(self._target, chooser=chooser))
        keys = [chosen[id(kernel.schedule)][0] for kernel in plan.kernels]
        judged = self._judge.verdicts(plan, executor)
        verdicts = list(zip(keys, judged, strict=True))
        self._rejected += len({key for key, right in verdicts if right is False} & choices.keys())
        runs = [executor.run_timed(self._inputs)[1] for _ in range(self._effort.runs)]
        times: defaultdict[str, float] = defaultdict(float)
        for key, spans in zip(keys, zip(*runs, strict=True), strict=True):
            times[key] += min(end - start for start, end in spans)
        right = times.keys() - {key for key, right in verdicts if not right}
        return _Trial(times, right, timed_kernels(plan.kernels, runs, judged))

    def _is_usable(self, schedule: Schedule) -> bool:
        return schedule not in self._unbuilt and all(map(self._target.allows, schedule.fast_paths))
