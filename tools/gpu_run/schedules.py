"""Checks or times a model with every kernel on its n-th candidate schedule, for each given n.

Prints one JSON object for each n.
"""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.cli.job import Job
from gpuacc.devices import select_device
from gpuacc.diagnose.schedules import Ranked, kernel_times
from tools.benchmark import TOLERANCES, distance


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
    return {"ok": True, "kernels": kernel_times(job.source, job.feeds.arrays, backend)}


_ACTIONS = {"check": check, "time": time_kernels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=_ACTIONS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--ranks", type=int, nargs="+", default=[0], help="0 is the default")
    options = parser.parse_args()

    job, all_ok = Job.read(options.model, None, None), True
    for rank in options.ranks:
        # A new device object builds the same programs as a new process, so the cache has them.
        device, chooser = replace(select_device(options.device)), Ranked(rank)
        backend = chooser.backend("GpuAcc", device, options.precision)
        try:
            result = _ACTIONS[options.action](job, backend, options.precision)
        except gpuacc.GpuAccError as error:
            result = {"ok": False, "error": str(error)}
        choices = list(chooser.choices.values())
        print(json.dumps({"rank": rank, **result, "choices": choices}), flush=True)
        all_ok &= result["ok"]
    sys.exit(not all_ok)


if __name__ == "__main__":
    main()
