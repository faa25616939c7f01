"""Installs a wheel of gpuacc on each platform, uses it as a user would, and runs the tests.

It needs Debian on x86-64, and sets the platforms up in build/platforms on first use.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from functools import partial

from tools.platforms import steps
from tools.platforms.arm import PROCESSORS, Arm
from tools.platforms.base import Failure, built_wheel
from tools.platforms.pocl import Pocl
from tools.platforms.windows import Windows

_PLATFORMS = {platform.name: platform for platform in (Pocl(), Windows(), *map(Arm, PROCESSORS))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--platform", action="append", choices=_PLATFORMS, help="default: all")
    choices = (*steps.JOB, "tests")
    parser.add_argument("--step", action="append", choices=choices, help="default: all")
    options, rest = parser.parse_known_args()
    known = steps.JOB | {"tests": partial(steps.tests, arguments=rest)}
    wheel, results = built_wheel(), {}
    for name in options.platform or _PLATFORMS:
        platform = _PLATFORMS[name]
        try:
            platform.prepare(wheel)
            for step in options.step or known:
                print(f"== {name}: {step}", flush=True)
                try:
                    known[step](platform)
                    results[f"{name}: {step}"] = "passed"
                except (Failure, subprocess.CalledProcessError) as error:
                    print(error, flush=True)
                    results[f"{name}: {step}"] = "FAILED"
        finally:
            platform.stop()
    print(*(f"{label}: {result}" for label, result in results.items()), sep="\n")
    sys.exit("FAILED" in results.values())


if __name__ == "__main__":
    main()
