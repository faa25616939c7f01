"""Searches for the fastest schedules on the device.

Each round runs the whole network with every kernel on its next candidate, so that kernels are
timed with the caches as a real run leaves them.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.codegen.writer import Kernel
from gpuacc.backends.opencl.executor import Executor, Memory
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.target import Problem, Schedule, Target
from gpuacc.backends.opencl.tuned import TunedSchedules, name_of, named
from gpuacc.errors import DeviceError, InputError
from gpuacc.graph import Array

LEVELS = {"rapid": (3, 5), "normal": (6, 10), "exhaustive": (10**6, 25)}
"""The most candidates for each kernel, and the timed runs of each."""
_LEAST_GAIN = 0.03
"""A smaller one may be noise."""
_TOLERANCES = {2: 2e-3, 4: 1e-4, 8: 1e-10}
"""By bytes of a float: the largest difference, over the tensor's largest value."""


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
    """Candidates that failed to build or launch, or gave another answer."""
    improved: int = 0
    default_milliseconds: float = 0
    tuned_milliseconds: float = 0

    def __add__(self, other: Tuning) -> Tuning:
        return Tuning(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Tuner:
    def __init__(
        self,
        bind: Callable[[Target], tuple[Plan, Executor]],
        target: Target,
        store: TunedSchedules,
        inputs: Sequence[Array],
        effort: Effort,
    ) -> None:
        self._bind, self._target, self._store = bind, target, store
        self._inputs, self._effort = inputs, effort
        self._candidates: dict[str, list[str]] = {}
        self._expected: dict[Hashable, Array] = {}
        self._rejected = 0

    def search(self) -> Tuning:
        default = self._try({})
        names = {
            key: candidates[0] for key, candidates in self._candidates.items() if key in default
        }
        best, tried = (
            {key: (1 - _LEAST_GAIN) * nanoseconds for key, nanoseconds in default.items()},
            0,
        )
        rounds = min(max(map(len, self._candidates.values()), default=1), self._effort.candidates)
        winners: dict[str, str] = {}
        for rank in range(1, rounds):
            if self._effort.progress:
                self._effort.progress(rank, rounds)
            if time.monotonic() > self._effort.deadline:
                break
            choices = {
                k: c[rank] for k, c in self._candidates.items() if k in names and rank < len(c)
            }
            tried += len(choices)
            for key, nanoseconds in self._try_surviving(choices).items():
                if nanoseconds < best[key]:
                    best[key], winners[key] = nanoseconds, choices[key]
            self._store.save(names | winners)  # Each round, so that an interruption loses little.
        tuned = sum(best[key] if key in winners else default[key] for key in default)
        return Tuning(tried, self._rejected, len(winners), sum(default.values()) / 1e6, tuned / 1e6)

    def _try_surviving(self, choices: Mapping[str, str]) -> dict[str, float]:
        """Halves the choices until those that fail to build or launch stand alone."""
        try:
            return {key: value for key, value in self._try(choices).items() if key in choices}
        except DeviceError:
            if len(choices) == 1:
                self._rejected += 1
                return {}
        items, middle = list(choices.items()), len(choices) // 2
        return self._try_surviving(dict(items[:middle])) | self._try_surviving(dict(items[middle:]))

    def _try(self, choices: Mapping[str, str]) -> dict[str, float]:
        """The nanoseconds spent on each problem whose kernels gave the right answer."""
        chosen: dict[int, tuple[str, Schedule]] = {}

        def chooser(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
            key = self._store.key(problem)
            self._candidates.setdefault(key, [name_of(candidate) for candidate in candidates])
            schedule = named(choices.get(key), candidates)
            chosen[id(schedule)] = key, schedule
            return schedule

        plan, executor = self._bind(replace(self._target, chooser=chooser))
        keys = [chosen[id(kernel.schedule)][0] for kernel in plan.kernels]
        wrong = {keys[position] for position in self._wrong_kernels(plan, executor)}
        self._rejected += len(wrong & choices.keys())
        runs = [executor.run_timed(self._inputs)[1] for _ in range(self._effort.runs)]
        times: Counter[str] = Counter()
        for key, spans in zip(keys, zip(*runs, strict=True), strict=True):
            times[key] += min(end - start for start, end in spans)
        return {key: nanoseconds for key, nanoseconds in times.items() if key not in wrong}

    def _wrong_kernels(self, plan: Plan, executor: Executor) -> list[int]:
        """The first run sets what is expected. Later ones start each kernel from those values."""
        wrong = []
        repeats: Counter[Hashable] = Counter()

        def watch(position: int, memory: Memory) -> None:
            kernel: Kernel = plan.kernels[position]
            output = kernel.tensors[0]
            repeats[place := (kernel.origins, output.info)] += 1
            actual = memory.read(output.info.size, plan.lowered.storage(output))
            expected = self._expected.setdefault((place, repeats[place]), actual)
            if not _agree(actual, expected):
                wrong.append(position)
            memory.write(expected)

        executor.run_watched(self._inputs, watch)
        return wrong


def _agree(actual: Array, expected: Array) -> bool:
    if expected.dtype.kind in "iub":
        return np.array_equal(actual, expected)
    wanted = expected.astype(np.float64)
    allowed = _TOLERANCES[expected.itemsize] * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(actual.astype(np.float64), wanted, 0, allowed, equal_nan=True)
