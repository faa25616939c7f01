"""Times gpuacc beside every peer that is installed, host array to host array, in one run."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpuacc
from gpuacc.backends.opencl.tuning.tuner import LEVELS
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.terminal import print_table, say
from gpuacc.graph import Array
from gpuacc.runtime.inputs import random_input
from tools import zoo
from tools.peers import PEERS, Runner, cores

_TURN_SECONDS = 0.25
SETTLING_SECONDS = 0.1
"""The pause before each turn. Engines spin their threads after a run, which would slow the next."""
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
_PEER_TOLERANCES = {"f": 1e-3, "i": 0.1, "u": 0.1}
"""The relative L2 allowed in a peer, by kind of type. XNNPACK's integers are several steps off."""
_HALF_PEER_TOLERANCE = 5e-2
"""The relative L2 allowed in a float16 peer. PyTorch's MobileNetV2 is 3e-2 from its float32."""


def distance(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """Returns the relative L2 error over all outputs together."""
    a, e = (
        np.concatenate([x.ravel() for x in side], dtype=np.float64) for side in (actual, expected)
    )
    return float(np.linalg.norm(a - e) / np.linalg.norm(e))


def interleaved(
    runners: Mapping[str, Runner], arrays: list[Array], rounds: int, seconds: float = _TURN_SECONDS
) -> dict[str, float]:
    """Returns each engine's median milliseconds. Engines take turns, so drift affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(SETTLING_SECONDS)
            run(arrays)
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                run(arrays)
                times[name].append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure(path: Path, device: gpuacc.Device, options: argparse.Namespace) -> dict[str, Any]:
    reference = gpuacc.load(path, backends=["CpuRef"])
    shapes = {
        name: [
            n or (options.tokens if axis else options.batch) for axis, n in enumerate(info.shape)
        ]
        for name, info in reference.inputs.items()
    }
    arrays = [
        random_input(info.with_shape(shapes[name])) for name, info in reference.inputs.items()
    ]
    expected = list(reference.run(arrays).values())
    kind, backend = expected[0].dtype.kind, options.backend or backend_for(device.type)
    ours, first_result = f"gpuacc ({backend})", {}

    started = time.perf_counter()
    model = gpuacc.load(
        path, backends=[backend], device=device, precision=options.precision, shapes=shapes
    )
    runners: dict[str, Runner] = {ours: lambda given: list(model.run(given).values())}
    runners[ours](arrays)
    first_result[ours] = time.perf_counter() - started
    for peer in PEERS:
        is_wanted = peer.module not in options.without and peer.precision in (
            "fp32",
            options.precision,
        )
        if peer.takes(path, device) and is_wanted:
            started = time.perf_counter()
            try:
                runner = peer.start(path, device)
                runner(arrays)
            except Exception as error:  # A peer may fail on a model in any way.
                print(f"{peer.name} is left out of {path.name}: {error!r}", file=sys.stderr)
                continue
            runners[peer.name] = runner
            first_result[peer.name] = time.perf_counter() - started

    limits = {
        peer.name: _PEER_TOLERANCES[kind] if peer.precision == "fp32" else _HALF_PEER_TOLERANCE
        for peer in PEERS
    }
    limits[ours] = TOLERANCES[options.precision] if kind == "f" else 0
    if options.tune:
        model.tune(options.tune)

    distances = {}
    for name, run in runners.items():
        # tinygrad captures its kernels on the second run and replays them from the third.
        distances[name] = max(distance(run(arrays), expected) for _ in range(3))
        if not distances[name] <= limits[name]:
            sys.exit(
                f"{name} is {distances[name]:.2g} from CpuRef on {path.name}; nothing was timed"
            )
    times = interleaved(runners, arrays, options.rounds)
    engines = {
        name: {
            "milliseconds": times[name],
            "ratio": times[ours] / times[name],
            "first_result_seconds": first_result[name],
            "distance": distances[name],
        }
        for name in runners
    }
    return {"model": path.name, "launches": model.launches, "engines": engines}


def print_result(result: Mapping[str, Any]) -> None:
    say()
    say(f"{result['model']} ({result['launches']} kernel launches)")
    rows = [
        (
            name,
            f"{e['milliseconds']:.2f}",
            f"{e['ratio']:.2f}",
            f"{e['first_result_seconds']:.1f}",
            f"{e['distance']:.1e}",
        )
        for name, e in result["engines"].items()
    ]
    print_table(
        [("Engine", "ms", "gpuacc / engine", "First result, s", "From CpuRef"), *rows], indent=2
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, help="default: MobileNetV2, ResNet-50 and MiniLM"
    )
    parser.add_argument(
        "--random-weights", action="store_true", help="download nothing, and leave MiniLM out"
    )
    parser.add_argument(
        "--batch", type=int, default=1, help="for the default models, and a dynamic first axis"
    )
    parser.add_argument("--tokens", type=int, default=128, help="for any other dynamic axis")
    parser.add_argument("--backend", help="default: the one for the device's type")
    parser.add_argument("--device")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--tune", choices=LEVELS, help="tune first, and keep the results")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--without", action="append", default=[], choices=[p.module for p in PEERS])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    device = best_device(options.device)
    paths = options.models or [
        *(zoo.onnx_file(name, not options.random_weights, options.batch) for name in zoo.NETWORKS),
        *([] if options.random_weights else [zoo.minilm_file()]),
    ]
    hardware = (
        f"{device.name} ({device.type}), driver {device.profile.driver_version}, {cores()} cores"
    )
    if options.json:
        results = [measure(path, device, options) for path in paths]
        print(json.dumps({"hardware": hardware, "results": results}, indent=2))
        return
    say(hardware)
    for path in paths:
        print_result(measure(path, device, options))


if __name__ == "__main__":
    main()
