"""Times GpuAcc's default kernels, from the vendor table and calibrated, against tuned ones.

It starts from an empty cache, as a new user does. Calibration never sees these networks.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import gpuacc
from gpuacc.backends.opencl import calibration
from gpuacc.backends.policy import best_device
from gpuacc.cli.terminal import print_table
from gpuacc.runtime.inputs import random_input
from tools import traffic, zoo

_TURNS, _TURN_SECONDS = 15, 0.1


def least_seconds(models: Sequence[gpuacc.Model]) -> list[float]:
    """Times the models in turns, so that the machine's other work falls on all alike."""
    inputs = [random_input(info, seed) for seed, info in enumerate(models[0].inputs.values())]
    times: list[list[float]] = [[] for _ in models]
    for _ in range(_TURNS):
        for model, own in zip(models, times, strict=True):
            end = time.perf_counter() + _TURN_SECONDS
            while (started := time.perf_counter()) < end:
                model.run(inputs)
                own.append(time.perf_counter() - started)
    return [*map(min, times)]


def load(path: Path, device: str | None, precision: str, calibrates: bool) -> gpuacc.Model:
    os.environ["GPUACC_CALIBRATE"] = str(int(calibrates))
    return gpuacc.load(path, backends=["GpuAcc"], device=device, precision=precision)


def measure(path: Path, device: str | None, precision: str) -> list[float]:
    """Returns the seconds of a run from the table, calibrated, and tuned."""
    with tempfile.TemporaryDirectory() as folder:
        own = Path(os.environ["GPUACC_CACHE_DIR"], "tuning")
        models = [load(path, device, precision, calibrates) for calibrates in (False, True, True)]
        models[-1].tune("exhaustive")
        own.rename(Path(folder, "tuning"))  # The next network may have some of these problems.
    return least_seconds(models)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, help="of fixed shapes; default: seeded ones"
    )
    parser.add_argument("--device")
    parser.add_argument("--precision", default="fp32")
    options = parser.parse_args()
    seeded = options.models or [
        *traffic.seeded_models().values(),
        zoo.onnx_file("resnet_50", False),
    ]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GPUACC_CACHE_DIR"] = cache
        device, started = best_device(options.device), time.perf_counter()
        failure = calibration.calibrate(device, calibration.SECONDS).failure
        print(f"{device.name}: {failure or 'calibrated'} in {time.perf_counter() - started:.1f} s")
        found = {path.stem: measure(path, str(device.index), options.precision) for path in seeded}
    ratios = {name: (table / tuned, own / tuned) for name, (table, own, tuned) in found.items()}
    means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    rows = [(n, f"{1e3 * found[n][2]:.2f}", *(f"{r:.2f}" for r in ratios[n])) for n in found]
    header = "Model", "Tuned, ms", "Table / tuned", "Calibrated / tuned"
    print_table([header, *rows, ("Geometric mean", "", *(f"{mean:.2f}" for mean in means))])


if __name__ == "__main__":
    main()
