"""Times the transcription of a clip by Whisper beside ONNX Runtime, from spectrogram to tokens."""

from __future__ import annotations

import argparse
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.terminal import print_table, say
from gpuacc.language.text import Text
from tools.benchmark import SETTLING_SECONDS
from tools.peers import onnx_runtime_session

_EXAMPLE = Path(__file__).parents[1] / "examples" / "transcribe.py"


def _with_onnx_runtime(path: Path) -> Callable[[dict[str, Any]], dict[str, Any]]:
    session = onnx_runtime_session(path)
    inputs, outputs = (
        [x.name for x in ends] for ends in (session.get_inputs(), session.get_outputs())
    )
    return lambda fed: dict(
        zip(outputs, session.run(None, {n: fed[n] for n in inputs}), strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Optimum's export")
    parser.add_argument("clip", type=Path, help="a WAV file of up to 30 seconds")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--device")
    options, example = parser.parse_args(), runpy.run_path(str(_EXAMPLE))
    device = best_device(options.device)
    ours = partial(example["on_device"], backends=[backend_for(device.type)], device=device)
    engines = [example["Whisper"](options.folder, load) for load in (ours, _with_onnx_runtime)]
    sound = example["read_sound"](options.clip)[: example["CLIP"]]
    features = example["spectrogram"](sound, engines[0].bands)
    tokens, expected = ([*engine.tokens(features)] for engine in engines)
    if tokens != expected:
        sys.exit("gpuacc's transcript differs from ONNX Runtime's")
    times: list[list[float]] = [[], []]
    for _ in range(options.turns):
        for engine, samples in zip(engines, times, strict=True):
            time.sleep(SETTLING_SECONDS)
            started = time.perf_counter()
            list(engine.tokens(features))
            samples.append((time.perf_counter() - started) * 1e3)
    own, peer = map(statistics.median, times)
    say("".join(Text(options.folder).decode(tokens)).strip())
    row = (len(tokens), f"{own:.0f}", f"{peer:.0f}", f"{own / peer:.2f}")
    print_table([("Tokens", "gpuacc, ms", "ONNX Runtime", "Ratio"), row])


if __name__ == "__main__":
    main()
