"""`gpuacc devices`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuacc.backends.opencl import calibration
from gpuacc.backends.opencl.selftest import is_usable, try_apart
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli import options
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.terminal import complain, in_units, print_json, print_table, progress_bar, say
from gpuacc.devices import Device, DeviceProfile, DeviceType, select_device
from gpuacc.devices.discovery import discover
from gpuacc.devices.selection import explain_absence, missing_gpu_advice
from gpuacc.errors import DeviceError
from gpuacc.files import write_whole

if TYPE_CHECKING:
    from gpuacc.devices.ceilings import Ceilings


def devices(
    device: options.DeviceName = None,
    save: Annotated[
        Path | None, typer.Option(help="Writes the chosen device's profile, as JSON.")
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Measures arithmetic, memory and launch cost.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Lists OpenCL devices and what they can do.

    \b
    Example: gpuacc devices --device gpu --measure --save my-gpu.json
    """
    from gpuacc.backends.opencl.calibration import ceilings

    require_safe_output(save)
    found = discover()
    listed = found.devices if device is None else (select_device(device),)
    for each in listed if len(listed) > 1 else ():  # One bad driver must not hide the others.
        try_apart(each)
    usable = list(filter(is_usable, listed))
    measured = {each: ceilings.measure(each) for each in usable if measure}
    if json:
        print_json([_entry(each, measured.get(each)) for each in listed])
    else:
        for each in listed:
            _describe(each, measured.get(each))
    if not usable:
        raise DeviceError(explain_absence("of any type", listed))
    for problem in found.problems:
        complain("warning", problem)
    if advice := missing_gpu_advice():
        complain("warning", f"no driver offers this system's GPU. {advice}")
    if save:
        write_whole(save, _profile_to_save(best_device(device)).to_json().encode())


def _profile_to_save(device: Device) -> DeviceProfile:
    """Calibrates a GPU first, so that plans for the saved profile are those of the device."""
    if device.type == DeviceType.CPU:
        return calibration.with_stored(device)
    with progress_bar("Calibrating") as progress:
        return calibration.calibrated(device, progress)


def _entry(device: Device, measured: Ceilings | None) -> dict[str, Any]:
    p = calibration.with_stored(device)
    return {
        "index": device.index,
        "backend": backend_for(p.type),
        "problem": device.problem,
        **p.to_dict(),
        "integer_dot_product": p.integer_dot_product,
        "sub_groups": p.sub_groups,
        "measured": measured and asdict(measured),
    }


def _describe(device: Device, measured: Ceilings | None) -> None:
    p = device.profile
    features = {
        "float16": p.float16,
        "float64": p.float64,
        "int64": p.int64,
        "images": p.images,
        "integer dot product": p.integer_dot_product,
        "sub-groups": p.sub_groups,
    }
    shared = ", shared with the host" if p.shares_host_memory else ""
    axes = " x ".join(map(str, p.max_work_item_sizes))
    say(f"{device.index}: {p.name}")
    rows = [
        ("Type", f"{p.type}, used by {backend_for(p.type)}"),
        ("Driver", f"{p.platform} {p.driver_version}, {' '.join(p.opencl_version.split()[:2])}"),
        ("Compute units", f"{p.compute_units} at {p.clock_mhz} MHz"),
        ("Memory", f"{in_units(p.global_memory)}{shared}; {in_units(p.max_allocation)} at once"),
        (
            "Work-group",
            f"{p.max_work_group_size} ({axes}), {in_units(p.local_memory)} local memory",
        ),
        ("Has", ", ".join(name for name, has in features.items() if has) or "-"),
        ("Lacks", ", ".join(name for name, has in features.items() if not has) or "-"),
    ]
    if measured:
        rows.append(("Measured", str(measured)))
    if device.problem:
        rows.append(("Unusable", device.problem))
    print_table(rows, indent=3)
