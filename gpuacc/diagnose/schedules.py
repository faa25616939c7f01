"""Times a model with every kernel on its n-th candidate schedule.

The tuner runs the same rounds, but keeps only the winners.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.target import Problem, Schedule
from gpuacc.devices import Device
from gpuacc.diagnose.dissection import Traced
from gpuacc.diagnose.timing import Timeline
from gpuacc.frontends.source import Source
from gpuacc.graph import Array

_RUNS = 10


@dataclass(eq=False)
class Ranked:
    """A `Chooser` that picks the candidate at `rank`, or the last if there are fewer."""

    rank: int
    choices: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The schedule chosen for each problem, for fitting the cost model. Some of these never run."""

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        schedule = candidates[min(self.rank, len(candidates) - 1)]
        fields = {"kind": schedule.kind, **vars(schedule)}
        self.choices[repr(problem)] = {"problem": dict(problem), "schedule": fields}
        return schedule

    def backend(self, name: str, device: Device, precision: str) -> OpenClBackend:
        """Returns a backend that uses this chooser. Fallbacks are off, so refusals are errors."""
        backend = OpenClBackend(name, device.profile, device, precision)
        backend.target = replace(backend.target, chooser=self)
        backend.fallbacks.enabled = False
        return backend


def kernel_times(
    source: Source, arrays: Mapping[str, Array], backend: OpenClBackend
) -> list[dict[str, Any]]:
    """Returns each kernel's description, with its minimum and median time."""
    timeline = Timeline(Traced.of(source, arrays), [backend])
    spans = np.array([timeline.run() for _ in range(1 + _RUNS)][1:])
    times = (spans[..., 1] - spans[..., 0]).T * 1e3
    return [
        asdict(step) | {"milliseconds": {"min": taken.min(), "median": np.median(taken)}}
        for step, taken in zip(timeline.steps, times, strict=True)
    ]
