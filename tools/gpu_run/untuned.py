"""Times a model's kernels from the vendor table, and calibrated, against tuned ones.

Tuning is mostly compiling, so it is an action of its own, which may share the device. Its results
go into a second cache folder, where no other step finds them. Prints one JSON object.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import gpuacc
from gpuacc.backends.opencl import calibration
from gpuacc.backends.opencl.tuning.results import TunedSchedules
from gpuacc.devices import select_device
from gpuacc.devices.cache import private_folder
from gpuacc.runtime.inputs import random_input
from tools import calibrated
from tools.benchmark import TOLERANCES, distance

_PRECISION = "fp32"


def _move_cache(folder: Path) -> None:
    """Has gpuacc use another cache folder from now on, with the same calibration."""
    old, new = private_folder("calibration"), private_folder("calibration", folder)
    assert old and new
    shutil.copytree(old, new, dirs_exist_ok=True)
    os.environ["GPUACC_CACHE_DIR"] = str(folder)


def _distance(model: gpuacc.Model, reference: gpuacc.Model) -> float:
    inputs = [random_input(info, seed) for seed, info in enumerate(model.inputs.values())]
    return distance(*(list(each.run(inputs).values()) for each in (model, reference)))


def run(action: str, path: Path, folder: Path, choice: str) -> dict[str, Any]:
    device = select_device(choice)
    # No load may start a calibration, which would time the other steps' kernels too.
    is_calibrated = bool(calibration.with_stored(device).calibration)
    load = partial(calibrated.load, path, choice, _PRECISION)
    result = {"model": path.name, "is_calibrated": is_calibrated}
    if action == "tune":
        _move_cache(folder)
        return result | asdict(load(is_calibrated).tune("exhaustive"))

    models = {"table": load(False), "calibrated": load(is_calibrated)}
    reference = gpuacc.load(path, backends=["CpuRef"])
    if action == "time":
        _move_cache(folder)
        if not TunedSchedules(device.profile, "GpuAcc", _PRECISION).results:
            sys.exit(f"{path.name} was not tuned; nothing was timed")
        models["tuned"] = load(is_calibrated)
    rows = {}
    for name, model in models.items():
        if not (found := _distance(model, reference)) <= TOLERANCES[_PRECISION]:
            sys.exit(f"the {name} kernels are {found:.2g} from CpuRef; nothing was timed")
        rows[name] = {"distance": found, "launches": model.launches}
    if action == "time":
        times = calibrated.least_seconds([*models.values()])
        for row, seconds in zip(rows.values(), times, strict=True):
            row |= {"milliseconds": 1e3 * seconds, "ratio": seconds / times[-1]}
    return result | rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("tune", "check", "time"))
    parser.add_argument("model", type=Path, help="of fixed shapes")
    parser.add_argument("folder", type=Path, help="the cache folder of the tuned model")
    parser.add_argument("--device", default="gpu")
    options = parser.parse_args()
    print(json.dumps(run(options.action, options.model, options.folder, options.device)))


if __name__ == "__main__":
    main()
