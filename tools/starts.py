"""Times starts in fresh processes: the first load of all, and a second `gpuacc run`."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuacc.cli.terminal import print_table
from tools import zoo

_FIRST_RESULT = """
import pathlib, sys, time, gpuacc, numpy
from gpuacc.backends.policy import best_device
from tools import peers, zoo
path, image = pathlib.Path(sys.argv[1]), numpy.zeros((1, *zoo.IMAGE_SHAPE), numpy.float32)
started = time.perf_counter()
{start}([image])
print(time.perf_counter() - started)
"""
_STARTS = {
    "gpuacc": "gpuacc.load(path).run",
    "tinygrad": "peers.tinygrad_opencl(path, best_device())",
}
_CACHES = (
    "GPUACC_CACHE_DIR",
    "XDG_CACHE_HOME",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NEO_CACHE_DIR",
)


def _python(arguments: Sequence[str], environment: Mapping[str, str]) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def first_result_seconds(engine: str, path: Path) -> float:
    """With every cache empty, the drivers' too."""
    with tempfile.TemporaryDirectory() as empty:
        script = _FIRST_RESULT.format(start=_STARTS[engine])
        return float(_python(["-c", script, str(path)], os.environ | dict.fromkeys(_CACHES, empty)))


def warm_seconds(commands: Sequence[Sequence[str]], rounds: int) -> list[float]:
    """Medians, after one run of each that fills the caches, Python's own too."""
    times: list[list[float]] = [[] for _ in commands]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"GPUACC_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": folder}
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}
        environment.pop("POCL_CACHE_DIR", None)
        for _ in range(1 + rounds):
            for samples, command in zip(times, commands, strict=True):
                started = time.perf_counter()
                _python(command, environment)
                samples.append(time.perf_counter() - started)
    return [statistics.median(samples[1:]) for samples in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", nargs="*", help="the arguments of `gpuacc run`; default: MobileNetV2"
    )
    parser.add_argument("--rounds", type=int, default=15)
    options, path = parser.parse_args(), zoo.onnx_file("mobilenet_v2", trained=False)
    first = [first_result_seconds(engine, path) for engine in _STARTS]
    run = ["-m", "gpuacc", "run", *(options.run or [str(path)])]
    second = warm_seconds([run, ["-c", "import numpy, pyopencl"]], options.rounds)
    rows = [
        (start, f"{ours:.2f}", peer, f"{theirs:.2f}", f"{ours / theirs:.2f}")
        for start, peer, (ours, theirs) in (
            ("First result of MobileNetV2", "tinygrad", first),
            ("A second gpuacc run", "import numpy, pyopencl", second),
        )
    ]
    print_table([("Start", "s", "Peer", "s", "Ratio"), *rows])


if __name__ == "__main__":
    main()
