"""`gpuacc bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gpuacc.cli import options
from gpuacc.cli.job import Job, print_summary
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.terminal import in_units, print_json, print_table
from gpuacc.files import write_whole
from gpuacc.runtime import Model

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
    bits: options.Bits = None,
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

    job = Job.read(
        model, inputs, shape, needs_sizes=True, step=(1, 128), bits=bits, precision=precision
    )
    require_safe_output(trace, job.files)
    with job.load(backends, device, precision, keep_float32) as loaded:
        load_seconds = time.perf_counter() - job.started
        measured = (
            _language_times(job, loaded, runs) if job.source.adapted else _times(job, loaded, runs)
        )
        latency = np.percentile(measured.pop("seconds"), (0, 50, 90)) * 1e3
        report: dict[str, Any] = (
            job.summary(loaded)
            | measured
            | {
                "load_seconds": load_seconds,
                "runs": runs,
                "milliseconds": dict(zip(("min", "median", "p90"), latency.tolist(), strict=True)),
                "launches": loaded.launches,
                "device_bytes": loaded.device_bytes,
            }
        )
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
    spread = ", ".join(f"{name} {ms:.2f} ms" for name, ms in report["milliseconds"].items())
    first = f"{report['first_run_seconds']:.2f} s, with any compiling that was left"
    rows = [
        ("Load", f"{load_seconds:.2f} s"),
        ("First run", first),
        ("Latency", f"{spread} ({runs} runs)"),
    ]
    for work, speed in report.get("tokens_per_second", {}).items():
        rows.append((work.capitalize(), f"{speed:,.1f} tokens per second"))
    rows += [
        ("Kernel launches", report["launches"]),
        ("Device memory", in_units(report["device_bytes"])),
    ]
    print_table(rows)
    if layers:
        print_kernels(report)


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _times(job: Job, model: Model, runs: int) -> dict[str, Any]:
    seconds = [_seconds(lambda: model.run(job.feeds.arrays)) for _ in range(_WARM_UP_RUNS + runs)]
    return {"first_run_seconds": seconds[0], "seconds": seconds[_WARM_UP_RUNS:]}


def _language_times(job: Job, model: Model, runs: int) -> dict[str, Any]:
    """Times a language model on a prompt as long as `context`, and on each token after it."""
    from gpuacc.language import LanguageModel
    from gpuacc.language.decoder import Decoder
    from gpuacc.language.folder import Folder
    from gpuacc.language.settings import Defaults

    assert isinstance(job.source, Decoder)
    # The time of a token does not depend on the model's sampling, or on where it would stop.
    folder = replace(Folder.read(job.path), defaults=Defaults())
    language = LanguageModel.of(folder, job.source, model)
    prompt, prompts = [1] * max([*job.shapes.values()][1][job.source.protocol.time_axis], 1), []
    for _ in range(_WARM_UP_RUNS):
        language.reset()
        prompts.append(_seconds(lambda: language.logits(prompt)))
    # A model with a short context starts again from the prompt.
    room = min(_WARM_UP_RUNS + runs, (language.context or 2**31) - len(prompt))
    seconds: list[float] = []
    while len(seconds) < runs:
        language.logits(prompt)  # Without this, a repeated prompt's first token would take no run.
        tokens = language.generate_tokens(
            prompt, max_tokens=room + 1, temperature=0, stop_tokens=()
        )
        seconds += [_seconds(partial(next, tokens)) for _ in range(room + 1)][
            min(room, _WARM_UP_RUNS) :
        ]
    speeds = {"prompt": len(prompt) / min(prompts[1:]), "answer": 1 / statistics.median(seconds)}
    return {"first_run_seconds": prompts[0], "seconds": seconds[:runs], "tokens_per_second": speeds}
