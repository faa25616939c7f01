"""Times many kinds of model on the CPU beside the fastest native engine, worst first."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.cli.terminal import print_table, say
from gpuacc.compat import InferenceSession, Interpreter
from gpuacc.frontends import open_model
from gpuacc.graph import Array
from gpuacc.runtime.inputs import given_or_random
from tools import networks, peers
from tools.benchmark import distance, interleaved

_OPTIONS = {"backends": ["CpuAcc", "CpuRef"]}
_TINY_MILLISECONDS = 1
_TOLERANCES = {"float": 1e-3, "8-bit": 0.25}
"""From the format's own runtime. With random weights, one rounding that differs spreads far."""


@dataclass(frozen=True)
class Result:
    name: str
    kind: str
    first_seconds: float
    ours: float
    stand_in: float
    peer: str
    theirs: float
    apart: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def _feeds(path: Path) -> dict[str, Array]:
    source = open_model(path)
    feeds = given_or_random(None, source.inputs, source.usual_shapes, {})
    if "sr" in feeds:  # A voice detector's sampling rate, and 32 ms of sound with its context.
        feeds |= {"sr": np.array(16_000), "input": np.sin(np.arange(576, dtype="f"))[None]}
    if "transpose_conv" in path.name:  # Its first input is its output's shape.
        feeds[next(iter(feeds))] = np.int32(next(iter(source.outputs.values())).shape)  # type: ignore
    return feeds


def measure(path: Path, rounds: int) -> Result:
    feeds, started = _feeds(path), time.perf_counter()
    model, arrays = gpuacc.load(path, **_OPTIONS), list(feeds.values())  # type: ignore[arg-type]
    results = list(model.run(arrays).values())
    first_seconds = time.perf_counter() - started
    if path.suffix == ".onnx":
        stand_in = peers.session_runner(InferenceSession(path, **_OPTIONS))
        others = {"ONNX Runtime": peers.onnx_runtime(path)}
        try:
            (openvino := peers.openvino(path))(arrays)
            others["OpenVINO"] = openvino
        except RuntimeError as error:
            print(f"OpenVINO is left out of {path.name}: {str(error)[:80]!r}", file=sys.stderr)
    else:
        stand_in = peers.interpreter_runner(Interpreter(path, **_OPTIONS))  # type: ignore[arg-type]
        others = {"XNNPACK": peers.litert(path)}
    kind = "8-bit" if any(word in path.stem for word in ("int8", "int16", "hybrid")) else "float"
    expected = next(iter(others.values()))(arrays)
    apart = 0 if all(map(np.array_equal, results, expected)) else distance(results, expected)
    runners = {"": lambda given: list(model.run(given).values()), "stand-in": stand_in, **others}
    times = interleaved(runners, arrays, rounds)
    peer = min(others, key=times.__getitem__)
    print(f"{path.stem}: {times[''] / times[peer]:.2f}", file=sys.stderr)
    ours = times[""], times["stand-in"]
    return Result(path.stem, kind, first_seconds, *ours, peer, times[peer], apart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="more files, such as the samples")
    parser.add_argument("--only", default="", help="a part of the names that are timed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = [
        path for path in (*networks.every_file(), *options.models) if options.only in path.name
    ]
    results = sorted((measure(path, options.rounds) for path in paths), key=lambda r: -r.ratio)
    rows = [("Model", "ms", "Stand-in", "Fastest peer", "ms", "Ratio", "First result, s", "Apart")]
    for r in results:
        ours = f"{r.ours:.2f}", f"{r.stand_in:.2f}"
        rest = f"{r.theirs:.2f}", f"{r.ratio:.2f}", f"{r.first_seconds:.1f}", f"{r.apart:.0e}"
        rows.append((r.name, *ours, r.peer, *rest))
    print_table(rows)
    for group in (*_TOLERANCES, "tiny"):
        ratios = [
            r.ratio
            for r in results
            if group == (r.kind if r.theirs >= _TINY_MILLISECONDS else "tiny")
        ]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            say(f"{group}: geometric mean {mean:.2f}, worst {ratios[0]:.2f}")
    if wrong := [r.name for r in results if not r.apart <= _TOLERANCES[r.kind]]:
        sys.exit(f"too far from the format's own runtime: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
