"""Calibrates a device as its first use would, and prints the result and its duration as JSON."""

from __future__ import annotations

import json
import sys
import time

from gpuacc.backends.opencl import calibration
from gpuacc.devices import select_device


def main() -> None:
    device, started = select_device(sys.argv[1]), time.perf_counter()
    outcome = calibration.calibrate(device, calibration.SECONDS)
    seconds = time.perf_counter() - started
    found = outcome.calibration and outcome.calibration.to_dict()
    print(json.dumps({"seconds": seconds, "failure": outcome.failure, "calibration": found}))
    sys.exit(outcome.failure)


if __name__ == "__main__":
    main()
