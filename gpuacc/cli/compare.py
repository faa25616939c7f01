"""`gpuacc compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuacc.cli import options
from gpuacc.cli.job import Job, input_lines
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.scaling import PictureOptions
from gpuacc.cli.terminal import (
    complain,
    plain,
    print_json,
    print_table,
    progress_bar,
    quoted,
    say,
    shortened,
)
from gpuacc.files import write_whole

if TYPE_CHECKING:
    from gpuacc.diagnose.results import Comparison


def compare(
    model: options.ModelPath,
    inputs: options.InputFiles = None,
    backends: Annotated[
        str, typer.Option(metavar="A,B", help="The backend to test, and the reference.")
    ] = "GpuAcc,CpuRef",
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
    keep_float32: options.KeepFloat32 = None,
    tolerance: Annotated[
        float | None, typer.Option(help="How far a float may be off, relatively. Default: by type.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="How far an integer may be off. Default: 0.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Writes the report as one web page.")] = None,
    repro: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Saves the culprit, with a script that replays it."),
    ] = None,
    shape: options.Shapes = None,
    scaling: options.Scaling = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    json: options.Json = False,
) -> None:
    """Checks one backend against another, layer by layer. Exits with 1 if they differ.

    \b
    Example: gpuacc compare mobilenet.tflite cat.jpg --precision fp16 --html report.html
    """
    from gpuacc.diagnose import comparison, page
    from gpuacc.diagnose.repro import repro_paths

    pictures = PictureOptions.parse(scaling, mean, std, bgr, may_guess=True)
    # A language model has kernels for a token, and others for a prompt.
    for step in ((1, 150), (20, 30)):
        job = Job.read(model, inputs, shape, pictures, step=step, bits=bits, precision=precision)
        for path in (html, *(repro_paths(repro) if repro else ())):
            require_safe_output(path, job.files)
        with progress_bar("Compiling kernels") as progress:
            result = comparison.compare(
                job.source,
                job.feeds.arrays,
                backends=backends.split(","),
                device=device,
                precision=precision,
                shapes=job.shapes,
                keep_float32=keep_float32 or (),
                tolerance=tolerance,
                steps=steps,
                progress=progress,
            )
        if not (result.ok and job.source.adapted) or shape or inputs:
            break
    fed = job.inputs()
    if step[0] > 1 and not json:
        say("One token after 150 agrees. This is the check of a prompt.")
    advice = [f"--keep-float32={quoted(name)}" for name in result.keep_float32]
    if html:
        text = page.render_page(result, plain(model.name), input_lines(fed), advice)
        write_whole(html, text.encode(errors="backslashreplace"))
    if repro and result.culprit_source:
        result.save_repro(repro)
    elif repro:
        complain("note", f"no single kernel is at fault, so {repro} was not written")
    if json:
        print_json(result.to_dict() | {"inputs": fed})
    else:
        _print(result, input_lines(fed), advice)
    raise typer.Exit(0 if result.ok else 1)


def _print(result: Comparison, notes: list[str], advice: list[str]) -> None:
    from gpuacc.diagnose.page import figure

    for note in notes:
        say(note)
    say()
    heading = ("Layer", "Kind", "Max error", "Rel. L2", "Steps", "End to end", "Result")
    rows = [
        (
            shortened(row.name) + f" +{len(row.layers) - 1}" * (len(row.layers) > 1),
            row.kind,
            figure(row.alone.max_abs),
            figure(row.alone.relative_l2),
            "-" if row.alone.steps is None else row.alone.steps,
            figure(row.end_to_end.relative_l2),
            row.status,
        )
        for row in result.layers
    ]
    print_table([heading, *rows])
    say()
    for name, d in result.outputs.items():
        say(
            f"Output {name}: relative L2 {figure(d.relative_l2)} "
            f"(limit {figure(result.output_limit)}), cosine {d.cosine:.6f}, "
            f"{d.nans} NaN, {d.infinities} infinite"
        )
    say(result.verdict)
    if result.culprit:
        say(f"First culprit: {result.culprit.describe()}")
    if advice:
        say(f"It passes with: {' '.join(advice)}")
