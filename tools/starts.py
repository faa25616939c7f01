"""Times starts in fresh processes: the first load of all, a later one, and `gpuacc run`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gpuacc.cli.terminal import print_table
from gpuacc.graph import Array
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
_SECOND_RESULT = """
import sys, time, numpy, {module}
from tools.peak import peak_bytes
image = numpy.zeros({shape}, numpy.float32)
started = time.perf_counter()
{run}
print(time.perf_counter() - started, peak_bytes() / 2**20)
"""
_SECOND_RUNS = {
    "gpuacc": "gpuacc.load(sys.argv[1]).run(image)",
    "onnxruntime": "onnxruntime.InferenceSession(sys.argv[1]).run(None, {'input': image})",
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
    """Times an engine's first result in a new process, with all caches empty."""
    with tempfile.TemporaryDirectory() as empty:
        script = _FIRST_RESULT.format(start=_STARTS[engine])
        return float(_python(["-c", script, str(path)], os.environ | dict.fromkeys(_CACHES, empty)))


def warm_figures(commands: Sequence[Sequence[str]], rounds: int, self_timed: bool) -> Array:
    """Returns a row of medians for each command, after one run that fills the caches.

    A row is the figures that the command prints if it is `self_timed`, or else its seconds.
    """
    figures: list[list[list[float]]] = [[] for _ in commands]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"GPUACC_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": folder}
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}
        environment.pop("POCL_CACHE_DIR", None)
        for _ in range(1 + rounds):
            for samples, command in zip(figures, commands, strict=True):
                started = time.perf_counter()
                printed = _python(command, environment)
                seconds = time.perf_counter() - started
                samples.append([*map(float, printed.split())] if self_timed else [seconds])
    return np.asarray(np.median(np.array(figures)[:, 1:], 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", nargs="*", help="the arguments of `gpuacc run`; default: MobileNetV2"
    )
    parser.add_argument("--rounds", type=int, default=15)
    options, path = parser.parse_args(), zoo.onnx_file("mobilenet_v2", trained=False)
    first = [first_result_seconds(engine, path) for engine in _STARTS]
    run = ["-m", "gpuacc", "run", *(options.run or [str(path)])]
    (command,) = warm_figures([run, ["-c", "import numpy, pyopencl"]], options.rounds, False).T
    large, shape = str(zoo.onnx_file("resnet_50", trained=False)), (1, *zoo.IMAGE_SHAPE)
    scripts = (_SECOND_RESULT.format(module=m, shape=shape, run=r) for m, r in _SECOND_RUNS.items())
    seconds, peaks = warm_figures([["-c", s, large] for s in scripts], options.rounds, True).T
    rows = [
        (start, f"{ours:.2f}", peer, f"{theirs:.2f}", f"{ours / theirs:.2f}")
        for start, peer, (ours, theirs) in (
            ("First result of MobileNetV2, s", "tinygrad", first),
            ("A second gpuacc run, s", "import numpy, pyopencl", command),
            ("ResNet-50 in a second process, s", "ONNX Runtime", seconds),
            ("Its peak memory, MiB", "ONNX Runtime", peaks),
        )
    ]
    print_table([("Start", "gpuacc", "Peer", "Peer's", "Ratio"), *rows])


if __name__ == "__main__":
    main()
