"""Checks or times a model with every kernel on its n-th candidate schedule, for each given n.

Prints one JSON object for each n. The tuner runs the same rounds, but keeps only the winners.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.target import Problem, Schedule
from gpuacc.cli.job import Job
from gpuacc.devices import select_device
from gpuacc.diagnose.dissection import Traced
from gpuacc.diagnose.timing import Timeline
from tools.benchmark import TOLERANCES, distance

_RUNS = 10


@dataclass(eq=False)
class Ranked:
    """A `Chooser` of the candidate at `rank`, or of the last where there are fewer."""

    rank: int
    choices: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each problem's schedule, to fit the cost model to. Placement adds some that never run."""

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        schedule = candidates[min(self.rank, len(candidates) - 1)]
        fields = {"kind": schedule.kind, **vars(schedule)}
        self.choices[repr(problem)] = {"problem": dict(problem), "schedule": fields}
        return schedule


def check(job: Job, backend: OpenClBackend, precision: str) -> dict[str, Any]:
    arrays = job.feeds.arrays
    with gpuacc.Model(job.source, [backend], job.shapes) as model:
        actual = list(model.run(arrays).values())
    with gpuacc.load(job.source, backends=["CpuRef"]) as reference:
        expected = list(reference.run(arrays).values())
    found = distance(actual, expected)
    limit = TOLERANCES[precision] if expected[0].dtype.kind == "f" else 0
    # JSON has no NaN.
    return {"ok": found <= limit, "distance": found if np.isfinite(found) else str(found)}


def time_kernels(job: Job, backend: OpenClBackend, precision: str) -> dict[str, Any]:
    timeline = Timeline(Traced.of(job.source, job.feeds.arrays), [backend])
    spans = np.array([timeline.run() for _ in range(1 + _RUNS)][1:])
    times = (spans[..., 1] - spans[..., 0]).T * 1e3
    kernels = [
        asdict(step) | {"milliseconds": {"min": taken.min(), "median": np.median(taken)}}
        for step, taken in zip(timeline.steps, times, strict=True)
    ]
    return {"ok": True, "kernels": kernels}


_ACTIONS = {"check": check, "time": time_kernels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=_ACTIONS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--ranks", type=int, nargs="+", default=[0], help="0 is the default")
    options = parser.parse_args()

    # A fall back to simpler kernels would hide that the driver refused these.
    warnings.simplefilter("error", gpuacc.GpuAccWarning)
    job, all_ok = Job.read(options.model, None, None), True
    for rank in options.ranks:
        # A new device object builds the same programs as a new process, so the cache has them.
        device, chooser = replace(select_device(options.device)), Ranked(rank)
        backend = OpenClBackend("GpuAcc", device.profile, device, options.precision)
        backend.target = replace(backend.target, chooser=chooser)
        try:
            result = _ACTIONS[options.action](job, backend, options.precision)
        except (gpuacc.GpuAccError, gpuacc.GpuAccWarning) as error:
            result = {"ok": False, "error": str(error)}
        choices = list(chooser.choices.values())
        print(json.dumps({"rank": rank, **result, "choices": choices}), flush=True)
        all_ok &= result["ok"]
    sys.exit(not all_ok)


if __name__ == "__main__":
    main()
