"""Times whole jobs from an empty cache and from a warm one, beside ONNX Runtime."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.cli.terminal import print_table, say
from tools import zoo
from tools.jobs import worker

_HEADINGS = (
    *("Job", "Engine", "First result, s", "Later results, s", "Steady, s", "Waits / steady"),
    *("Longest pause, s", "Own peak, MiB", "Resident, MiB"),
)


def _paths(options: argparse.Namespace) -> dict[str, Path | None]:
    package = find_spec("rapidocr_onnxruntime")
    ocr = Path(package.origin).parent / "models" if package and package.origin else None
    kokoro = zoo.kokoro_file() if "kokoro" in (options.jobs or worker.JOBS) else None
    paths = {"t5": options.t5, "t5 with beams": options.t5, "kokoro": kokoro}
    return paths | {"ocr": ocr, "chat": options.chat}


def _measured(python: str, job: str, engine: str, path: Path, cache: str) -> Any:
    settings = os.environ | {"GPUACC_CACHE_DIR": cache}
    settings.pop("POCL_CACHE_DIR", None)
    command = [python, "-P", worker.__file__, job, engine, str(path)]
    done = subprocess.run(command, env=settings, stdout=subprocess.PIPE)
    return None if done.returncode else json.loads(done.stdout)


def _runs(job: str, path: Path, other: str | None) -> Iterator[tuple[str, Any]]:
    for name, python in {"gpuacc": sys.executable, "--other": other}.items():
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty cache", "warm") if python else ():
                yield f"{name}, {state}", _measured(str(python), job, "gpuacc", path, cache)
    if job != "chat":
        yield "ONNX Runtime", _measured(sys.executable, job, "onnxruntime", path, "")


def _figures(run: Any) -> list[str]:
    """A pause is how much longer a result took the first time. The first result is left out."""
    first, again = (np.array(run[name]) for name in ("first", "again"))
    later, steady = first[1:].sum(), again[1:].sum()
    times = first[0], later, steady, (later - steady) / steady, (first - again)[1:].max()
    sizes = run["own_peak"], run["resident"]
    return [*(f"{each:.2f}" for each in times), *(str(size >> 20) for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(worker.JOBS)}; default: all")
    parser.add_argument("--t5", type=Path, help="a folder with Optimum's export of flan-t5-small")
    parser.add_argument("--chat", type=Path, help="a language model")
    parser.add_argument("--other", help="the Python of another gpuacc, to time beside this one")
    options, rows = parser.parse_args(), [tuple[str, ...](_HEADINGS)]
    for job, path in _paths(options).items():
        if options.jobs and job not in options.jobs:
            continue
        if path is None:
            say(f"{job} is left out, since its model is not given or not installed")
            continue
        runs = dict(_runs(job, path, options.other))
        summaries = {json.dumps(run["summaries"]) for run in runs.values() if run}
        if len(summaries) > 1 or not runs["gpuacc, warm"]:
            sys.exit(f"the engines' results differ on {job}, or gpuacc failed")
        failed = ["failed"] * (len(_HEADINGS) - 2)
        rows += [(job, name, *(_figures(run) if run else failed)) for name, run in runs.items()]
    print_table(rows)


if __name__ == "__main__":
    main()
