"""Times many kinds of model on the CPU beside the fastest native engine, worst first."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc import nnapi
from gpuacc.backends.opencl.calibration import ceilings
from gpuacc.cli.terminal import print_table, say
from gpuacc.compat import InferenceSession, Interpreter
from gpuacc.devices import select_device
from gpuacc.frontends import open_model
from gpuacc.graph import Array, Network
from tools import networks, nnapi_models, peers
from tools.benchmark import distance, interleaved
from tools.feeds import sample_feeds
from tools.starts import warm_figures

_BACKENDS = ["CpuAcc", "CpuRef"]
_TINY_MILLISECONDS = 1
_DOT_FEATURES = {"AVX512VNNI", "AVXVNNI", "ASIMDDP"}
_TOLERANCES = {"float": 5e-3, "8-bit": 0.25}
"""The relative L2 allowed from the format's own runtime.

Float16 files come near the float limit. With random 8-bit weights, one different rounding spreads
far: ONNX Runtime with its optimizer is 0.15 from itself without.
"""
_PEER_COMMANDS = {
    ".onnx": "import onnxruntime as r; r.InferenceSession(sys.argv[1]).run(None, dict(feeds))",
    ".tflite": "from ai_edge_litert.interpreter import Interpreter\n"
    "i = Interpreter(sys.argv[1]); i.allocate_tensors()\n"
    "for x, name in zip(i.get_input_details(), feeds): i.set_tensor(x['index'], feeds[name])\n"
    "i.invoke()",
}


@dataclass(frozen=True)
class Result:
    name: str
    kind: str
    first_seconds: float
    ours: dict[str, float]
    """gpuacc's milliseconds through each interface."""
    peer: str
    theirs: float
    floor: float
    apart: float
    command_ratio: float | None

    @property
    def ratio(self) -> float:
        return self.ours["run"] / self.theirs


def _floor(network: Network, gflops: float, bytes_at_once: int) -> float:
    """Returns the milliseconds of a network's multiply-adds at the processor's best rate."""
    counts = (
        node.layer.multiply_adds(node.infos)
        / (bytes_at_once if node.infos[0].dtype.itemsize == 1 else 1)
        for node in network.live_nodes()
        if node.inputs
    )
    return 2 * sum(counts) / gflops / 1e6


def _engines(path: Path, arrays: list[Array]) -> dict[str, peers.Runner]:
    if path.suffix != ".onnx":
        return {"XNNPACK": peers.litert(path)}
    engines = {"ONNX Runtime": peers.onnx_runtime(path)}
    try:
        (openvino := peers.openvino(path))(arrays)
        engines["OpenVINO"] = openvino
    except RuntimeError as error:
        print(f"OpenVINO is left out of {path.name}: {str(error)[:80]!r}", file=sys.stderr)
    return engines


def _other_interfaces(path: Path, network: Network) -> dict[str, peers.Runner]:
    if path.suffix == ".onnx":
        return {"stand-in": peers.session_runner(InferenceSession(path, backends=_BACKENDS))}
    runners = {"stand-in": peers.interpreter_runner(Interpreter(path, backends=_BACKENDS))}
    if described := nnapi_models.translated(network):
        runners["NNAPI"] = nnapi.Driver(_BACKENDS).prepare_model(described).execute
    return runners


def _command_ratio(path: Path, feeds: dict[str, Array]) -> float:
    """Returns the time of a warm `gpuacc run` over that of a script for the format's runtime."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(saved := f"{folder}/inputs.npz", allow_pickle=False, **feeds)
        script = (
            f"import sys, numpy; feeds = numpy.load(sys.argv[2])\n{_PEER_COMMANDS[path.suffix]}"
        )
        ours = ["-m", "gpuacc", "run", str(path), saved, "--backends", ",".join(_BACKENDS)]
        (seconds,) = warm_figures([ours, ["-c", script, str(path), saved]], 3, False).T
    return float(seconds[0] / seconds[1])


def measure(path: Path, gflops: float, options: argparse.Namespace) -> Result:
    feeds, started = sample_feeds(path), time.perf_counter()
    model, arrays = gpuacc.load(path, backends=_BACKENDS), list(feeds.values())
    results = list(model.run(arrays).values())
    first_seconds = time.perf_counter() - started
    network = open_model(path).build({name: x.shape for name, x in feeds.items()}, feeds)
    ours = {"run": lambda given: [*model.run(given).values()], **_other_interfaces(path, network)}
    engines = _engines(path, arrays)
    kind = "8-bit" if any(word in path.stem for word in ("int8", "int16", "hybrid")) else "float"
    if path.suffix == ".onnx":
        judge = peers.session_runner(peers.onnx_runtime_session(path, optimizes=kind == "float"))
    else:  # XNNPACK rounds differently from the reference, which can change a detector's choices.
        judge = peers.litert(path, reference=kind == "8-bit")
    expected = judge(arrays)
    apart = 0 if all(map(np.array_equal, results, expected)) else distance(results, expected)
    times = interleaved(ours | engines, arrays, options.rounds)
    peer = min(engines, key=times.__getitem__)
    print(f"{path.stem}: {times['run'] / times[peer]:.2f}", file=sys.stderr)
    has_dots = not _DOT_FEATURES.isdisjoint(select_device("cpu").profile.cpu_features)
    return Result(
        path.stem,
        kind,
        first_seconds,
        {name: times[name] for name in ours},
        peer,
        times[peer],
        _floor(network, gflops, 4 if has_dots else 2),
        apart,
        _command_ratio(path, feeds) if options.commands else None,
    )


def _row(r: Result) -> list[str]:
    others = (r.ours.get(name, 0) / r.theirs for name in ("stand-in", "NNAPI"))
    over_floor = r.ours["run"] / r.floor if r.floor else 0
    figures = r.ours["run"], r.theirs, r.ratio, *others, r.command_ratio, over_floor
    cells = (f"{figure:.2f}" if figure else "" for figure in figures)
    return [r.name, r.peer, *cells, f"{r.first_seconds:.1f}", f"{r.apart:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="more files, or folders of them")
    parser.add_argument("--only", default="", help="a part of the names that are timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--commands", action="store_true", help="also time `gpuacc run`")
    options = parser.parse_args()
    given = (file for path in options.models for file in sorted(path.glob("*")) or [path])
    paths = [
        path
        for path in (*networks.every_file(), *given)
        if options.only in path.name and path.suffix in _PEER_COMMANDS
    ]
    gflops = max(ceilings.measure(select_device("cpu")).gflops for _ in range(3))
    results = sorted((measure(path, gflops, options) for path in paths), key=lambda r: -r.ratio)
    heading = "Model", "Fastest peer", "ms", "Peer, ms", "Ratio", "Stand-in", "NNAPI", "Command"
    print_table([(*heading, "Over floor", "Load, s", "Apart"), *map(_row, results)])
    say(f"The floor is at {gflops:.0f} GFLOP/s in float32.")
    tiny = [r for r in results if r.theirs < _TINY_MILLISECONDS]
    for kind in _TOLERANCES:
        if ratios := [r.ratio for r in results if r.kind == kind and r not in tiny]:
            mean = statistics.geometric_mean(ratios)
            say(f"{kind}: geometric mean {mean:.2f}, worst {ratios[0]:.2f}")
    if lags := [r.ours["run"] - r.theirs for r in tiny if r.ratio > 1.3]:
        say(f"Under {_TINY_MILLISECONDS} ms and over 1.3: at most {max(lags):.2f} ms behind")
    if wrong := [r.name for r in results if not r.apart <= _TOLERANCES[r.kind]]:
        sys.exit(f"too far from the format's own runtime: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
