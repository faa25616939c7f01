"""`gpuacc check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.backends.policy import best_device
from gpuacc.cli import options
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.terminal import print_json, print_table, progress_bar, say, to_json
from gpuacc.devices.verdicts import PLAIN, is_trusted, verdicts_of
from gpuacc.files import write_whole


def check(
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also times kernels, and writes it all as JSON."),
    ] = None,
    retry_crashed: Annotated[
        bool, typer.Option("--retry-crashed", help="Forgets what has crashed the driver.")
    ] = False,
    device: options.DeviceName = None,
    json: options.Json = False,
) -> None:
    """Runs the device's self-test again, and says which fast paths passed.

    \b
    Example: gpuacc check --device gpu --report my-gpu.json
    """
    from gpuacc.diagnose.device_report import check_rows, device_report

    require_safe_output(report)
    # Accept a device that has failed the self-test before, since that most needs checking.
    chosen = best_device(device, lambda each: each.has_opencl_1_2)
    if retry_crashed:
        verdicts_of(chosen.profile).forget_crashes()
    test = SelfTest.of(chosen)
    failures = test.run_all()
    if json:
        summary = {"device": chosen.name, "trusted": is_trusted()}
        print_json(summary | {"self_test": check_rows(failures)})
    else:
        _describe(test, failures)
    if report:
        with progress_bar("Timing schedules") as progress:
            document = device_report(test, failures, progress)
        write_whole(report, to_json(document | {"trusted": is_trusted()}).encode() + b"\n")
    raise typer.Exit(any(failures.values()))


def _describe(test: SelfTest, failures: dict[str, str | None]) -> None:
    p, passed = test.profile, "built" if is_trusted() else "passed"
    say(f"{test.device.index}: {p.name}, {p.platform} {p.driver_version}")
    print_table([(name, f"FAILED: {why}" if why else passed) for name, why in failures.items()], 3)
    if is_trusted():
        say("No answer was checked, since GPUACC_TRUST_DEVICE is set.")
    if failures[PLAIN]:
        say("The device is not used. Update its driver, and check again.")
    elif any(failures.values()):
        say("The device is used without the fast paths that failed.")
