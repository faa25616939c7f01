"""`gpuacc run`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuacc.cli import options
from gpuacc.cli.arrays import as_npz
from gpuacc.cli.job import Job, print_summary
from gpuacc.cli.labels import read_labels, top_five
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.scaling import PictureOptions
from gpuacc.cli.terminal import print_json, print_table, say
from gpuacc.files import write_whole
from gpuacc.graph import Array

_VALUES_SHOWN = 16


def run(
    model: options.ModelPath,
    inputs: options.InputFiles = None,
    labels: Annotated[
        Path | None, typer.Option(help="A label on each line. Prints the first output's top five.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Saves the outputs as .npz.")] = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    keep_float32: options.KeepFloat32 = None,
    shape: options.Shapes = None,
    scaling: options.Scaling = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    json: options.Json = False,
) -> None:
    """Runs a model, and prints or saves its outputs.

    \b
    Example: gpuacc run mobilenet.tflite cat.jpg --scaling signed --labels imagenet.txt
    """
    job = Job.read(model, inputs, shape, PictureOptions.parse(scaling, mean, std, bgr))
    require_safe_output(output, [*job.files, labels])
    names = read_labels(labels) if labels else None
    with job.load(backends, device, precision, keep_float32) as loaded:
        started = time.perf_counter()
        results = loaded.run(job.feeds.arrays)
        if loaded.launches:  # A first run may compile, in gpuacc or in the driver.
            loaded.reset_state()
            started = time.perf_counter()
            loaded.run(job.feeds.arrays)
        milliseconds = (time.perf_counter() - started) * 1e3
        times = {"load_seconds": started - job.started, "milliseconds": milliseconds}
        report = job.summary(loaded) | times
    if output:
        write_whole(output, as_npz(results))
    report["outputs"] = {
        name: {"type": str(loaded.outputs[name].with_shape(array.shape)), **_digest(array)}
        for name, array in results.items()
    }
    if names is not None:
        first = next(iter(results))
        guesses = top_five(results[first], loaded.outputs[first], names)
        report["top"] = [[asdict(guess) for guess in row] for row in guesses]
    print_json(report) if json else _print(report)


def _digest(array: Array) -> dict[str, Any]:
    if array.size <= _VALUES_SHOWN:
        return {"values": array.tolist()}
    return {"min": array.min().item(), "max": array.max().item(), "argmax": int(array.argmax())}


def _print(report: dict[str, Any]) -> None:
    print_summary(report)
    for name, digest in report["outputs"].items():
        facts = ", ".join(
            f"{key} {_short(value)}" for key, value in digest.items() if key != "type"
        )
        say(f"Output {name} {digest['type']}: {facts}")
    say(f"Loaded and compiled in {report['load_seconds']:.2f} s")
    say(f"Ran in {report['milliseconds']:.2f} ms")
    for guesses in report.get("top", ()):
        say()
        print_table((f"{g['score']:8.4f}", f"{g['label']} ({g['index']})") for g in guesses)


def _short(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
