"""Checks that an exported language model writes Python's tokens, and times both in turns."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpuacc
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.terminal import print_table, say
from gpuacc.language import LanguageModel

_QUESTION = [{"role": "user", "content": "Why is the sky blue? Explain it at length."}]
_SETTINGS: tuple[dict[str, float], ...] = (
    {"temperature": 0},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "seed": 1},
)


class Answer(NamedTuple):
    tokens: list[int]
    prompt_ms: float
    token_ms: float


def from_python(model: LanguageModel, prompt: list[int], settings: dict[str, float]) -> Answer:
    model.reset()
    tokens, times = [], [time.perf_counter()]
    for token in model.generate_tokens(prompt, **settings):
        tokens.append(token)
        times.append(time.perf_counter())
    if len(tokens) < 2:
        sys.exit("the answer is too short to be timed")
    return Answer(tokens, 1e3 * (times[1] - times[0]), 1e3 * float(np.diff(times[1:]).mean()))


def from_library(program: list[str], prompt: list[int], settings: dict[str, float]) -> Answer:
    options = (f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    command = [*program, *" ".join(options).split(), *map(str, prompt)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    prompt_ms, token_ms = map(float, re.findall(r"([\d.]+) ms", done.stderr))
    return Answer([*map(int, done.stdout.split())], prompt_ms, token_ms)


def compare(model: LanguageModel, program: list[str], count: int, turns: int) -> None:
    prompt, times = model.tokenize(_QUESTION), []
    for turn in range(1 + turns):
        settings = {**_SETTINGS[turn % len(_SETTINGS)], "max_tokens": count}
        expected = from_python(model, prompt, settings)
        actual = from_library(program, prompt, settings)
        if actual.tokens != expected.tokens:
            sys.exit(f"with {settings} Python wrote\n{expected.tokens}\nand C\n{actual.tokens}")
        times.append([actual[1:], expected[1:]])
    rows: list[list[object]] = [["Work", "Export, ms", "Python, ms", "Ratio"]]
    medians = np.median(times[1:], 0).T  # The first turn fills the caches of programs.
    works = f"A prompt of {len(prompt)}", "A token"
    for work, (ours, python) in zip(works, medians, strict=True):
        rows.append([work, *(f"{figure:.2f}" for figure in (ours, python, ours / python))])
    print_table(rows)
    say("The tokens are the same, greedy and sampled.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a chat model: a GGUF file, a folder or a Hub name")
    parser.add_argument("--library", type=Path, help="the export's folder; made if it is missing")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--backend", help="default: the one for the device's type")
    parser.add_argument("--device")
    options = parser.parse_args()
    device = best_device(options.device)
    backend = options.backend or backend_for(device.type)
    with tempfile.TemporaryDirectory() as scratch:
        library = options.library or Path(scratch, "library")
        if not library.exists():
            export = [sys.executable, "-m", "gpuacc", "export", options.model, "--output", library]
            where = ["--backends", backend, "--device", str(device.index)]
            subprocess.run([*export, *where], check=True)
        subprocess.run(["make", "-s", "-C", library], check=True)
        program = [str(library.absolute() / "run"), "--device", device.profile.name]
        with gpuacc.load_language_model(options.model, backends=[backend], device=device) as model:
            compare(model, [*program, "--cache", str(library)], options.tokens, options.turns)


if __name__ == "__main__":
    main()
