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

from tools.gpu_run import bundle, driver
from tools.gpu_run.report import Report
from tools.gpu_run.runner import Runner, Step
from tools.gpu_run.steps import Steps, module_step

_SECONDS = 465
_CHECKS_SHARE = 0.38
"""The checks' share of the time, so that slow compiling leaves time for the measurements."""
_VERSIONED = ("numpy", "onnx", "torch", *bundle.PACKAGES)


def environment(scratch: Path) -> dict[str, str]:
    """Returns the steps' environment, with empty caches so that no earlier tuning is used."""
    return os.environ | {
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
    found = {
        name: next(iter(metadata.distributions(name=name, path=path)), None) for name in _VERSIONED
    }
    return {name: package.version for name, package in found.items() if package}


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
    started, site = time.monotonic(), scratch / "site"
    deadline = started + options.seconds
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

    def chosen(steps: Iterable[Step]) -> list[Step]:
        stretch = max(options.seconds / _SECONDS, 1)
        return [
            replace(s, seconds=s.seconds * stretch) for s in steps if options.only.search(s.name)
        ]

    steps = Steps(options.bundle / "models", scratch, str(device["index"]))
    checks, measurements = chosen(steps.checks()), chosen(steps.measurements())
    for step in (*checks, *measurements):
        report.record(step.name, "not run")
    runner.run(steps.preparations(), deadline)
    # With a step on each core, NumPy's threads would only get in each other's way.
    crowded = replace(runner, environment=runner.environment | {"OPENBLAS_NUM_THREADS": "1"})
    share = _CHECKS_SHARE if measurements else 1
    crowded.run(checks, started + share * options.seconds, options.jobs)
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
    parser.add_argument("--only", default="", metavar="REGEX", help="the steps to run, by name")
    options = parser.parse_args()
    if not any(options.bundle.glob("wheels/*.whl")):
        parser.error(f"{options.bundle} has no wheels: run `python -m tools.gpu_run.pack` first")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        options.only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    steps = Steps(options.bundle, options.bundle, options.device)
    if not any(options.only.search(s.name) for s in (*steps.checks(), *steps.measurements())):
        parser.error("--only matches no step")
    return options


def main() -> None:
    options = parse()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    report = Report(options.output)
    report.note(python=platform.python_version(), system=platform.platform(), cores=os.cpu_count())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpuacc-", ignore_cleanup_errors=True) as scratch:
        try:
            status = run(options, report, Path(scratch))
        except KeyboardInterrupt:
            status = 130
    print(f"{options.output}:", ", ".join(f"{n} {kind}" for kind, n in report.counts.items()))
    sys.exit(status)


if __name__ == "__main__":
    main()
