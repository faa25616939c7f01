"""Installs the bundle of `tools.gpu_run.pack`, then checks and times gpuacc on a GPU.

Exits with 0 if every step passed, 1 if not, and 2 if there is no device to run on.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tools.gpu_run import bars, bundle, driver
from tools.gpu_run.report import Report
from tools.gpu_run.runner import Runner
from tools.gpu_run.steps import CALIBRATION, PARTS, Step, Steps, module_step

_SECONDS = 560
_MEASUREMENTS_SHARE = 0.45
"""At most this share of the time is kept from the checks, whose compiling might take it all."""
_VERSIONED = ("numpy", "onnx", "torch")
_SWITCHES = ("GPUACC_CALIBRATE", "GPUACC_TRUST_DEVICE")
"""The steps are to get a new user's kernels, whatever the shell has turned off."""


def environment(scratch: Path) -> dict[str, str]:
    """Returns the steps' environment, with empty caches so that no earlier tuning is used."""
    inherited = {name: value for name, value in os.environ.items() if name not in _SWITCHES}
    return inherited | {
        "PYTHONPATH": str(scratch / "site"),
        "PYTHONFAULTHANDLER": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "CI": "true",  # A test that lacks its device fails, and does not skip.
        "GPUACC_CACHE_DIR": str(scratch / "cache"),
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "CUDA_CACHE_PATH": str(scratch / "cache" / "nvidia"),
        "CUDA_CACHE_MAXSIZE": str(2**32 - 1),
    }


def versions(site: Path) -> dict[str, str]:
    path = [str(site), *sys.path]
    own = (next(iter(metadata.distributions(name=name, path=path)), None) for name in _VERSIONED)
    brought = metadata.distributions(path=[str(site)])
    return {package.name: package.version for package in (*own, *brought) if package}


def find_device(runner: Runner, choice: str, scratch: Path, deadline: float) -> Any:
    """Returns the device as `gpuacc devices` describes it, or `None`."""

    def probe(name: str) -> Any:
        step = module_step(name, 60, "gpuacc", "devices", f"--device={choice}", "--json")
        runner.run([step], deadline)
        done = runner.report.steps[name]
        return done["results"][0][0] if done["status"] == "passed" else None

    if device := probe("find device"):
        return device
    libraries = driver.nvidia_libraries()
    added = driver.nvidia_environment(libraries, scratch / "vendors", runner.environment)
    runner.report.note(nvidia={"libraries": list(map(str, libraries)), "environment": added})
    if not added:
        return None
    # The second try decides. The first one's log stays, since it says what the loader lacked.
    runner.report.note(before_icd_file=runner.report.steps.pop("find device"))
    runner.environment |= added
    return probe("find device")


def run(options: argparse.Namespace, report: Report, scratch: Path) -> int:
    deadline, site = time.monotonic() + options.seconds, scratch / "site"
    runner = Runner(report, site, environment(scratch))
    bundle.copy_sources(site)
    runner.run([Step("install", bundle.install_command(options.bundle, site), 60)], deadline)
    report.note(versions=versions(site))
    if not (device := find_device(runner, options.device, scratch, deadline)):
        print(*(step.get("log", "") for step in report.steps.values()), sep="", file=sys.stderr)
        return 2
    report.note(is_gpu=device["type"] == "GPU", device=device)
    print(f"{device['name']} ({device['type']}), driver {device['driver_version']}", flush=True)
    runner.environment["GPUACC_DEVICE"] = str(device["index"])

    def stretched(steps: Iterable[Step]) -> list[Step]:
        return [replace(s, seconds=s.seconds * max(options.seconds / _SECONDS, 1)) for s in steps]

    steps = Steps(options.bundle / "models", scratch, str(device["index"]), options.small)
    checks, measurements = map(stretched, steps.chosen(options.part, options.only))
    for step in (*checks, *measurements):
        report.record(step.name, "not run")
    runner.run(stretched(steps.preparations()), deadline)
    if report.steps[CALIBRATION]["status"] != "passed":
        # Otherwise each step might try again, on a busy device.
        runner.environment["GPUACC_CALIBRATE"] = "0"
    # With a step on each core, NumPy's threads would only get in each other's way.
    crowded = replace(runner, environment=runner.environment | {"OPENBLAS_NUM_THREADS": "1"})
    kept = min(_MEASUREMENTS_SHARE * options.seconds, sum(s.seconds for s in measurements) / 2)
    crowded.run(checks, deadline - kept, options.jobs)
    runner.run(measurements, deadline)
    return int(set(report.counts) != {"passed"})


def parse() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="python -m tools.gpu_run", description=__doc__)
    parser.add_argument("output", type=absolute, help="the JSON file to write")
    parser.add_argument("--bundle", type=absolute, default=bundle.DEFAULT_FOLDER)
    parser.add_argument("--device", default="gpu", help="name a CPU driver to rehearse")
    parser.add_argument(
        "--seconds",
        type=float,
        default=_SECONDS,
        help="the deadline; more stretches each step's too",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="checks at a time")
    parser.add_argument("--small", action="store_true", help="tiny models, for a rehearsal")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--part", choices=PARTS, default=PARTS[0], help="each fills one run")
    choice.add_argument("--only", metavar="REGEX", help="the steps of any part to run, by name")
    options = parser.parse_args()
    if not bundle.wheels(options.bundle):
        parser.error(f"{options.bundle} has no wheels: run `python -m tools.gpu_run.pack` first")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        options.only = None if options.only is None else re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    steps = Steps(options.bundle, options.bundle, options.device, options.small)
    if not any(steps.chosen(options.part, options.only)):
        parser.error("--only matches no step")
    return options


def main() -> None:
    options = parse()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    report = Report(options.output)
    report.note(python=platform.python_version(), system=platform.platform(), cores=os.cpu_count())
    report.note(is_small=options.small)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpuacc-", ignore_cleanup_errors=True) as scratch:
        try:
            status = run(options, report, Path(scratch))
        except KeyboardInterrupt:
            status = 130
    for bar in report.bars:
        print(bars.line(bar))
    print(f"{options.output}:", ", ".join(f"{n} {kind}" for kind, n in report.counts.items()))
    sys.exit(status)


if __name__ == "__main__":
    main()
