"""`gpuacc calibrate`."""

from __future__ import annotations

from typing import Annotated

import typer

from gpuacc.backends.opencl import calibration
from gpuacc.backends.policy import best_device
from gpuacc.cli import options
from gpuacc.cli.terminal import print_json, print_table, progress_bar, say
from gpuacc.devices.ceilings import Ceilings
from gpuacc.errors import DeviceError


def calibrate(
    seconds: Annotated[
        float, typer.Option(min=1, help="A longer calibration times more kernels.")
    ] = calibration.SECONDS,
    device: options.DeviceName = None,
    json: options.Json = False,
) -> None:
    """Times small kernels again, by which GpuAcc chooses this device's default schedules.

    \b
    Example: gpuacc calibrate --device gpu --seconds 30
    """
    chosen = best_device(device)
    with progress_bar("Calibrating") as progress:
        outcome = calibration.calibrate(chosen, seconds, progress)
    if not (found := outcome.calibration):
        advice = "Try again when the device is idle, or with more --seconds."
        raise DeviceError(f"cannot calibrate {chosen.name}: {outcome.failure}. {advice}")
    if json:
        return print_json({"device": chosen.name, "calibration": found.to_dict()})
    say(f"{chosen.index}: {chosen.name}: {Ceilings.of(found)}")
    say("Factors on the cost model's estimates:")
    print_table([(name, f"{factor:.2f}") for name, factor in found.factors], 3)
