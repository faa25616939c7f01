"""`gpuacc support`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpuacc.backends.policy import open_backends, planning_backends
from gpuacc.cli import options
from gpuacc.cli.job import Job, input_lines
from gpuacc.cli.terminal import in_units, print_json, print_table, say, shortened
from gpuacc.devices import DeviceProfile, device_profile
from gpuacc.errors import InputError, UnsupportedError
from gpuacc.runtime.placement import require_layers

if TYPE_CHECKING:
    from gpuacc.diagnose.support import SupportReport
    from gpuacc.diagnose.work import Estimate


def support(
    model: options.ModelPath,
    inputs: options.InputFiles = None,
    profile: options.Profile = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
    keep_float32: options.KeepFloat32 = None,
    shape: options.Shapes = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Measures the device's ceilings for the estimate.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Says where each layer would run, and why not elsewhere. Exits with 1 if one fits nowhere.

    \b
    Example: gpuacc support mobilenet.tflite --profile mali-g610
    """
    from gpuacc.backends.opencl.calibration import ceilings
    from gpuacc.diagnose.dissection import Traced
    from gpuacc.diagnose.support import support_report

    if profile is not None and device is not None:
        raise InputError("--profile stands for a device: give it or --device, not both")
    if profile is not None and measure:
        raise InputError("--measure needs the device itself: give it or --profile, not both")
    absent = None if profile is None else device_profile(profile)
    names, kept = options.parse_backends(backends), keep_float32 or ()
    try:
        job = Job.read(
            model, inputs, shape, needs_sizes=True, step=(256, 1792), bits=bits, precision=precision
        )
        traced = Traced.of(job.source, job.feeds.arrays)
    except UnsupportedError as error:
        if json:
            print_json({"supported": False, "error": str(error)})
        raise
    require_layers(kept, list(traced.all_layers))
    if absent:
        chosen = planning_backends(names, absent, precision, kept)
    else:
        chosen = open_backends(names, device, precision, kept)
    measured = {b.name: ceilings.measure(b.device) for b in chosen if measure and b.device}
    report = support_report(traced.network, chosen, measured)
    if json:
        fed = {"shapes": job.shapes, "inputs": job.inputs()}
        print_json(asdict(report) | fed | {"profile": absent and absent.to_dict()})
    else:
        if absent:
            _print_profile(absent)
        for line in input_lines(job.inputs()):
            say(line)
        _print(report)
        if any(info.is_dynamic for info in job.source.inputs.values()):
            say("This holds for the sizes above. Larger ones may not fit the device.")
    raise typer.Exit(0 if report.supported else 1)


def _print_profile(profile: DeviceProfile) -> None:
    say(f"Profile of {profile.name}, from {profile.source}")
    limits = {
        "max_allocation": ("largest allocation", in_units(profile.max_allocation)),
        "global_memory": ("memory", in_units(profile.global_memory)),
        "max_work_group_size": ("work-group", profile.max_work_group_size),
        "local_memory": ("local memory", in_units(profile.local_memory)),
    }
    for field, (label, value) in limits.items():
        say(f"  {label} {value}" + " (assumed)" * (field in profile.assumed))
    if others := [field for field in profile.assumed if field not in limits]:
        say(f"  also assumed: {', '.join(others)}")


def _print_estimate(estimate: Estimate) -> None:
    say(
        f"  Estimate, not a measurement: the ceilings allow {estimate.milliseconds:.2f} ms "
        f"(arithmetic {estimate.arithmetic_milliseconds:.2f}, "
        f"memory {estimate.memory_milliseconds:.2f}, launches {estimate.launch_milliseconds:.2f})"
    )
    say(f"  {'Measured' if estimate.is_measured else 'Assumed'} ceilings: {estimate.ceilings}")


def _print(report: SupportReport) -> None:
    say()
    rows = [(shortened(row.name), row.kind, row.backend or "none") for row in report.layers]
    print_table([("Layer", "Kind", "Backend"), *rows])
    say()
    for row in report.layers:
        for backend, reasons in row.refusals.items():
            for reason in reasons:
                say(f"{backend} refuses {row.kind} layer {row.name!r}: {reason}")
    for name in report.not_covered:
        say(f"Not covered: a part of {name!r}, which cannot be traced for these inputs")
    for share in report.backends:
        line = f"{share.name} on {share.device or 'NumPy'}: {share.layers} layers"
        line += f", {share.work:.1%} of the work"
        if share.device_bytes:
            line += f", {share.launches} kernels, {in_units(share.device_bytes)} of device memory"
        say(line)
        if share.estimate:
            moved = in_units(share.activation_bytes or 0)
            say(f"  Its kernels read and write {moved} of activations")
            _print_estimate(share.estimate)
    if not report.supported:
        say(f"Layers that fit no backend: {sum(not row.backend for row in report.layers)}")
        return
    say(f"Copies between backends: {len(report.copies)}")
    print_table(
        (
            (shortened(copy.layer), f"{copy.source} to {copy.target}", in_units(copy.bytes))
            for copy in report.copies
        ),
        indent=2,
    )
