"""Checks a seeded language model against NumPy, and then times its prompts and tokens.

The model and NumPy's logits are written into the folder on first use. Prints one JSON object.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpuacc
from gpuacc.backends.opencl.calibration import ceilings
from gpuacc.devices import select_device
from gpuacc.graph import Array
from gpuacc.language import LanguageModel
from tools import seeded_llama
from tools.benchmark import TOLERANCES, distance
from tools.numpy_llama import Llama

_MIX = "Q4_0"
_LAYER_DISTANCE = 0.04
"""The relative L2 that one layer may add to the logits, as GEMMs may round their input to 8 bits.

The layers' errors are independent, so they grow as the square root of their count.
"""
_MOST_SHORTFALL = 0.5
"""How far a greedy token's logit may lie below the best, in deviations. A random one's is 4."""


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file unless it exists. Steps that run side by side wait for the first to do so."""
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(partial := path.with_name(f"partial_{path.name}"))
            partial.rename(path)
    return path


def greedy(model: LanguageModel, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
    """Generates a first token and `count` more. Returns them, and the seconds until each came."""
    model.reset()
    tokens, times, started = [], [], time.perf_counter()
    for token in model.generate_tokens(prompt, max_tokens=1 + count, stop_tokens=()):
        times.append(time.perf_counter() - started)
        tokens.append(token)
    return tokens, times


def logits_along(model: LanguageModel, prompt: list[int], more: Sequence[int]) -> list[Array]:
    """Returns the logits after the prompt, and after each further token, which is read alone."""
    model.reset()
    return [model.logits([*prompt, *more[:count]]).copy() for count in range(1 + len(more))]


def check(
    model: LanguageModel, text: list[int], length: int, expected: Array, limit: float
) -> dict[str, Any]:
    """Compares the logits from `length` tokens on. Greedy tokens must then follow those logits."""
    prompt, count = text[:length], len(expected) - 1
    actual = logits_along(model, prompt, text[length : length + count])
    worst = np.max([distance([a], [e]) for a, e in zip(actual, expected, strict=True)])
    if not worst <= limit:
        sys.exit(f"after {length} tokens, logits are {worst:.2g} from NumPy's; nothing was timed")
    tokens, _ = greedy(model, prompt, count)
    for token, logits in zip(tokens, logits_along(model, prompt, tokens[:-1]), strict=True):
        if not logits.max() - logits[token] <= _MOST_SHORTFALL * logits.std():
            sys.exit(f"after {length} tokens, {token} is no likely token; nothing was timed")
    return {"prompt": length, "distance": float(worst)}


def median_seconds(model: LanguageModel, prompt: list[int], count: int, turns: int) -> Array:
    """Returns the seconds until the first token, and for each token after it."""
    times = [greedy(model, prompt, count)[1] for _ in range(turns)]
    return np.asarray(np.median([(each[0], (each[-1] - each[0]) / count) for each in times], 0))


def run(options: argparse.Namespace) -> dict[str, Any]:
    sizes, count, lengths = seeded_llama.SIZES[options.size], options.tokens, options.prompts
    path = options.folder / f"{options.size}.gguf"
    made_once(path, lambda file: seeded_llama.write(file, _MIX, sizes))
    device, reference = select_device(options.device), Llama(path)

    started = time.perf_counter()
    model = gpuacc.load_language_model(
        path, backends=["GpuAcc"], device=device, precision=options.precision
    )
    result = {"model": path.name, "mix": _MIX, "load_seconds": time.perf_counter() - started}

    text = np.random.default_rng(0).integers(0, sizes.vocabulary, max(lengths) + count).tolist()
    positions = [length - 1 + n for length in lengths for n in range(1 + count)]
    saved = path.with_name("_".join(map(str, (options.size, count, *lengths))) + ".npy")
    made_once(saved, lambda file: np.save(file, reference.logits(text, positions)))
    expected = np.split(np.load(saved), len(lengths))
    limit = _LAYER_DISTANCE * sizes.layers**0.5
    rows = [check(model, text, *pair, limit) for pair in zip(lengths, expected, strict=True)]

    if options.action == "time":
        bandwidth = ceilings.measure(device).gigabytes_per_second
        result |= {"token_bytes": reference.token_bytes, "gigabytes_per_second": bandwidth}
        for row in rows:
            prompt, token = median_seconds(model, text[: row["prompt"]], count, options.turns)
            row |= {"prompt_milliseconds": 1e3 * prompt, "token_milliseconds": 1e3 * token}
            row["bandwidth_share"] = reference.token_bytes / token / (1e9 * bandwidth)
    return result | {"launches": model.model.launches, "prompts": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("check", "time"))
    parser.add_argument("size", choices=seeded_llama.SIZES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--prompts", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--tokens", type=int, default=32, help="after each prompt")
    parser.add_argument("--turns", type=int, default=5)
    print(json.dumps(run(parser.parse_args())))


if __name__ == "__main__":
    main()
