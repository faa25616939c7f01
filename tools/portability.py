"""Runs the kernel tests on four OpenCL drivers, and with division as some GPUs do it.

`make portability` installs the drivers first.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

_TESTS = ("tests/backends/opencl", "tests/runtime/test_shapes.py")
_COMPILER_CHATTER = re.compile(r"\d+ (warning|error)s? generated\.|\s*")
"""Compiler output to ignore, since some tests build invalid kernels on purpose."""


@dataclass(frozen=True)
class Driver:
    library: str
    device: str
    environment: dict[str, str] = field(default_factory=dict)
    is_simulator: bool = False
    """A simulator is too slow for the largest tests, and reports faults only on standard error."""
    options: tuple[str, ...] = ()
    """Extra options for pytest."""


def drivers() -> dict[str, Driver]:
    oclgrind = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"), "liboclgrind-rt-icd.so")
    small_device = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_MAX_WGSIZE": "64"}
    as_gpu = {"RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}
    pocl = Driver("libpocl.so.2", "Portable Computing Language")
    return {
        "pocl": pocl,
        "rough-division": replace(pocl, options=("--rough-division",)),
        "intel": Driver(str(Path(sys.prefix) / "lib" / "libintelocl.so"), "Intel(R) OpenCL"),
        "rusticl": Driver("libRusticlOpenCL.so.1", "rusticl", as_gpu),
        "oclgrind": Driver(str(oclgrind), "Oclgrind", small_device, is_simulator=True),
    }


def passes(driver: Driver, pytest_arguments: list[str]) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *driver.options]
    command += pytest_arguments or _TESTS
    if driver.is_simulator:
        command += ["--capture=sys", "-m", "not large and not exhaustive"]
    with tempfile.TemporaryDirectory() as vendors:
        (Path(vendors) / "driver.icd").write_text(f"{driver.library}\n")
        chosen = {"OCL_ICD_VENDORS": vendors, "GPUACC_DEVICE": driver.device, "CI": "true"}
        environment = os.environ | driver.environment | chosen
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    reports = [line for line in done.stderr.splitlines() if not _COMPILER_CHATTER.fullmatch(line)]
    print(*reports[:60], sep="\n", file=sys.stderr)
    return done.returncode == 0 and not (driver.is_simulator and reports)


def main() -> None:
    known = drivers()
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--driver", action="append", choices=known, help="default: all")
    options, rest = parser.parse_known_args()
    results = {}
    for name in options.driver or known:
        print(f"== {name}", flush=True)
        results[name] = passes(known[name], rest)
    print(*(f"{name}: {'passed' if ok else 'FAILED'}" for name, ok in results.items()), sep="\n")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
