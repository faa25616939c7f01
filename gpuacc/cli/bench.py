"""`gpuacc bench`."""

from __future__ import annotations

import time
from typing import Annotated, Any

import numpy as np
import typer

from gpuacc.cli import options
from gpuacc.cli.job import Job, print_summary
from gpuacc.cli.terminal import in_units, print_json, print_table

_WARM_UP_RUNS = 3


def bench(
    model: options.ModelPath,
    inputs: options.InputFiles = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to time.")] = 50,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    shape: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Measures load time, memory, and latency from host array to host array.

    \b
    Example: gpuacc bench resnet50.onnx --shape input=1,3,224,224
    """
    job = Job.read(model, inputs, shape)
    with job.load(backends, device, precision) as loaded:
        load_seconds = time.perf_counter() - job.started
        moments = []
        for _ in range(_WARM_UP_RUNS + runs):
            loaded.run(job.feeds.arrays)
            moments.append(time.perf_counter())
        times = np.diff(moments[_WARM_UP_RUNS - 1 :]) * 1e3
        latency = dict(
            zip(("min", "median", "p90"), np.percentile(times, (0, 50, 90)).tolist(), strict=True)
        )
        report: dict[str, Any] = job.summary(loaded) | {
            "load_seconds": load_seconds,
            "runs": runs,
            "milliseconds": latency,
            "launches": loaded.launches,
            "device_bytes": loaded.device_bytes,
        }
    if json:
        return print_json(report)
    print_summary(report)
    print_table(
        [
            ("Load", f"{load_seconds:.2f} s"),
            (
                "Latency",
                ", ".join(f"{name} {ms:.2f} ms" for name, ms in latency.items())
                + f" ({runs} runs)",
            ),
            ("Kernel launches", report["launches"]),
            ("Device memory", in_units(report["device_bytes"])),
        ]
    )
