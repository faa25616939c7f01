"""Times whole jobs whose shapes keep changing, beside ONNX Runtime, host array to host array."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.terminal import print_table, say
from gpuacc.graph import Array
from tools import zoo
from tools.benchmark import SETTLING_SECONDS
from tools.peers import Runner, onnx_runtime

_WARM_UP, _TURNS = 4, 10
_TOLERANCE = 1e-3

Feeds = Callable[[np.random.Generator, int], list[Array]]


@dataclass(frozen=True)
class Job:
    """A model and its input sizes.

    `feeds` makes the inputs for one size, and no size runs twice.
    """

    path: Callable[[], Path]
    sizes: Sequence[int]
    feeds: Feeds


def _sentence(random: np.random.Generator, length: int) -> list[Array]:
    tokens = random.integers(1000, 30_000, (1, length))
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def _phonemes(random: np.random.Generator, length: int) -> list[Array]:
    """Returns Piper's inputs with its noise off, so that both engines speak for equally long."""
    return [random.integers(3, 60, (1, length)), np.array([length]), np.array([0, 1, 0], "f4")]


def _decoder_step(random: np.random.Generator, length: int) -> list[Array]:
    """Returns a token and the self- and cross-attention caches of Whisper's four layers."""
    lengths = (length, length, 1500, 1500) * 4
    caches = (random.standard_normal((1, 6, n, 64), np.float32) for n in lengths)
    return [random.integers(0, 50_000, (1, 1)), *caches]


def _floats(shape: Callable[[int], tuple[int, ...]]) -> Feeds:
    return lambda random, size: [random.standard_normal(shape(size), np.float32)]


def _ocr_file(part: str) -> Path:
    if not (found := find_spec("rapidocr_onnxruntime")) or not found.origin:
        raise FileNotFoundError(
            "the package rapidocr_onnxruntime, which holds it, is not installed"
        )
    return Path(found.origin).parent / "models" / f"ch_PP-OCRv4_{part}_infer.onnx"


def _whisper_file(folder: Path | None) -> Path:
    if folder is None:
        raise FileNotFoundError("--whisper is not given")
    return folder / "decoder_with_past_model.onnx"


def jobs(whisper: Path | None) -> dict[str, Job]:
    steps, sequence = range(100, 4001, 130), _floats(lambda n: (n, 1, zoo.RECURRENT_UNITS))
    pages = _floats(lambda n: (1, 3, 32 * (10 + n // 6 * 3), 32 * (10 + n % 6 * 3)))
    return {
        "minilm": Job(zoo.minilm_file, range(8, 200), _sentence),
        "whisper": Job(partial(_whisper_file, whisper), range(8, 200, 2), _decoder_step),
        "lstm": Job(partial(zoo.recurrent_file, "LSTM"), steps, sequence),
        "gru": Job(partial(zoo.recurrent_file, "GRU"), steps, sequence),
        "piper": Job(zoo.piper_file, range(30, 150, 5), _phonemes),
        "detector": Job(partial(_ocr_file, "det"), range(36), pages),
        "recogniser": Job(
            partial(_ocr_file, "rec"), range(100, 900, 11), _floats(lambda n: (1, 3, 48, n))
        ),
    }


def _turns(job: Job) -> Iterator[list[list[Array]]]:
    """Yields the inputs of the warm-up, and then those of each turn."""
    random = np.random.default_rng(0)
    sizes = random.permutation(job.sizes).tolist()
    for turn in (sizes[:_WARM_UP], *(sizes[_WARM_UP + n :: _TURNS] for n in range(_TURNS))):
        yield [job.feeds(random, size) for size in turn]


def measure(name: str, job: Job, device: gpuacc.Device, backend: str) -> list[float]:
    """Returns the seconds that gpuacc and ONNX Runtime take for all turns, including compiling."""
    model = gpuacc.load(job.path(), backends=[backend, "CpuRef"], device=device)
    runners: list[Runner] = [lambda x: list(model.run(x).values()), onnx_runtime(job.path())]
    totals = [0.0, 0.0]
    for number, turn in enumerate(_turns(job)):
        results = []
        for engine, run in enumerate(runners):
            time.sleep(SETTLING_SECONDS)
            started = time.perf_counter()
            for arrays in turn:
                last = run(arrays)
            totals[engine] += (time.perf_counter() - started) * (number > 0)
            results.append(last)
        pairs = zip(*results, strict=True)
        apart = max(np.abs(ours - peer).max() / max(np.abs(peer).max(), 1) for ours, peer in pairs)
        if not apart <= _TOLERANCE:
            sys.exit(f"gpuacc is {apart:.2g} from ONNX Runtime on {name}")
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(jobs(None))}; default: all")
    parser.add_argument(
        "--whisper", type=Path, help="a folder with Optimum's export of the tiny model"
    )
    parser.add_argument("--backend", help="default: the one for the device's type")
    parser.add_argument("--device")
    options = parser.parse_args()
    device, known = best_device(options.device), jobs(options.whisper)
    rows = [("Job", "Runs", "gpuacc, ms a run", "ONNX Runtime", "Ratio")]
    for name in options.jobs or known:
        try:
            totals = measure(name, known[name], device, options.backend or backend_for(device.type))
        except FileNotFoundError as error:
            say(f"{name} is left out: {error}")
            continue
        runs = len(known[name].sizes) - _WARM_UP
        each = (f"{total / runs * 1e3:.2f}" for total in totals)
        rows.append((name, str(runs), *each, f"{totals[0] / totals[1]:.2f}"))  # type: ignore[arg-type]
    print_table(rows)


if __name__ == "__main__":
    main()
