"""`gpuacc tune`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from gpuacc.cli import options
from gpuacc.cli.job import Job, print_summary
from gpuacc.cli.terminal import print_json, progress_bar, say


def tune(
    model: options.ModelPath,
    level: Annotated[str, typer.Option(help="rapid, normal or exhaustive.")] = "normal",
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Start no new round after this long.")
    ] = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
    keep_float32: options.KeepFloat32 = None,
    shape: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Searches for this device's fastest kernel schedules. Later loads use them.

    \b
    Example: gpuacc tune resnet50.onnx --level rapid --seconds 60
    """
    job = Job.read(
        model, None, shape, needs_sizes=True, step=(1, 512), bits=bits, precision=precision
    )
    with job.load(backends, device, precision, keep_float32) as loaded:
        with progress_bar("Trying schedules") as progress:
            found = loaded.tune(level, seconds=seconds, progress=progress)
        report = job.summary(loaded) | asdict(found)
    if json:
        return print_json(report)
    print_summary(report)
    say(f"Tried {found.tried} schedules: {found.improved} were faster, {found.rejected} failed")
    before, after = found.default_milliseconds, found.tuned_milliseconds
    say(f"Time in kernels: {before:.2f} ms by default, {after:.2f} ms tuned")
