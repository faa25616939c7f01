"""`gpuacc bench`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gpuacc.cli import options
from gpuacc.cli.job import Job, print_summary
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.terminal import in_units, print_json, print_table
from gpuacc.files import write_whole

_WARM_UP_RUNS = 3


def bench(
    model: options.ModelPath,
    inputs: options.InputFiles = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to time.")] = 50,
    layers: Annotated[
        bool, typer.Option("--layers", help="Times each kernel, against the device's ceilings.")
    ] = False,
    trace: Annotated[Path | None, typer.Option(help="Writes one run as a Perfetto trace.")] = None,
    dump_kernels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Writes each kernel's OpenCL C.")
    ] = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    keep_float32: options.KeepFloat32 = None,
    shape: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Measures load time, memory, and latency from host array to host array.

    \b
    Example: gpuacc bench resnet50.onnx --shape input=1,3,224,224 --layers
    """
    from gpuacc.cli.kernel_times import kernel_report, print_kernels
    from gpuacc.diagnose.dissection import Traced
    from gpuacc.diagnose.timing import Timeline

    job = Job.read(model, inputs, shape, needs_sizes=True)
    require_safe_output(trace, job.files)
    with job.load(backends, device, precision, keep_float32) as loaded:
        load_seconds = time.perf_counter() - job.started
        moments = []
        for _ in range(_WARM_UP_RUNS + runs):
            loaded.run(job.feeds.arrays)
            moments.append(time.perf_counter())
        times = np.diff(moments[_WARM_UP_RUNS - 1 :]) * 1e3
        latency = dict(
            zip(("min", "median", "p90"), np.percentile(times, (0, 50, 90)).tolist(), strict=True)
        )
        first_run_seconds = moments[0] - job.started - load_seconds
        report: dict[str, Any] = job.summary(loaded) | {
            "load_seconds": load_seconds,
            "first_run_seconds": first_run_seconds,
            "runs": runs,
            "milliseconds": latency,
            "launches": loaded.launches,
            "device_bytes": loaded.device_bytes,
        }
    if layers or trace or dump_kernels:
        timeline = Timeline(Traced.of(job.source, job.feeds.arrays), loaded.backends)
        if dump_kernels:
            timeline.dump_kernels(dump_kernels)
    if layers or trace:
        spans = np.array([timeline.run() for _ in range(1 + runs)][1:])
        if trace:
            write_whole(trace, timeline.trace(spans[-1]).encode())
        if layers:
            seconds = np.median(spans[..., 1] - spans[..., 0], axis=0).tolist()
            report |= kernel_report(timeline.steps, seconds, loaded.backends)
    if json:
        return print_json(report)
    print_summary(report)
    print_table(
        [
            ("Load", f"{load_seconds:.2f} s"),
            ("First run", f"{first_run_seconds:.2f} s, with any compiling that was left"),
            (
                "Latency",
                ", ".join(f"{name} {ms:.2f} ms" for name, ms in latency.items())
                + f" ({runs} runs)",
            ),
            ("Kernel launches", report["launches"]),
            ("Device memory", in_units(report["device_bytes"])),
        ]
    )
    if layers:
        print_kernels(report)
