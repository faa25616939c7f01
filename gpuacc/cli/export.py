"""`gpuacc export`."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.policy import backend_for, best_device, open_backends, planning_backends
from gpuacc.cli import options
from gpuacc.cli.job import Job, input_lines
from gpuacc.cli.terminal import print_json, progress_bar, quoted, say
from gpuacc.devices import device_profile
from gpuacc.errors import GpuAccWarning, InputError

_USUAL_SIZE = 64


def export(
    model: options.ModelPath,
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    inputs: options.InputFiles = None,
    name: Annotated[
        str | None, typer.Option(help="The prefix of the C names. Default: from the model's file.")
    ] = None,
    profile: options.Profile = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    keep_float32: options.KeepFloat32 = None,
    shape: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Writes a model as a C library that needs only an OpenCL driver.

    \b
    Example: gpuacc export mobilenet.tflite --profile mali-g610 --output mobilenet
    """
    from gpuacc import export as exporting

    if profile is not None and device is not None:
        raise InputError("--profile stands for a device: give it or --device, not both")
    job = Job.read(model, inputs, shape, usual_size=_USUAL_SIZE)
    names, kept = options.parse_backends(backends), keep_float32 or ()
    if profile is None:
        names = names or [backend_for(best_device(device).type)]
        backend, *_ = open_backends(names, device, precision, kept)
    else:
        backend, *_ = planning_backends(names, device_profile(profile), precision, kept)
    if not isinstance(backend, OpenClBackend):
        raise InputError("CpuRef is NumPy, and cannot be exported; list an OpenCL backend first")
    name = name or exporting.library_name(model.stem)
    with progress_bar("Compiling kernels") as progress:
        compiled = exporting.export(job.source, job.feeds.arrays, backend, output, name, progress)
    target, count = backend.target.profile.name, len(compiled.main.variants)
    for shapes in [shapes for shapes in compiled.unserved if any(map(all, shapes))][:1]:
        example = ", ".join(str(list(shape)) for shape in shapes)
        message = f"the model needs kernels for each size, so the export does not run {example}"
        warnings.warn(message, GpuAccWarning, stacklevel=1)
    if json:
        return print_json(
            {"name": name, "device": target, "variants": count, "inputs": job.inputs()}
        )
    if count > 1:
        for line in input_lines(job.inputs()):
            say(line)
        say(f"It has {count} variants, for these sizes and for others.")
    say(f"Wrote {name}.h and its library for {backend.name} on {target}.")
    _say_how_to_build(output)


def _say_how_to_build(folder: Path) -> None:
    source, build = quoted(str(folder)), quoted(str(folder / "build"))
    if sys.platform == "win32":
        say(f"Build it with: cmake -S {source} -B {build}")
        say(f"     and then: cmake --build {build} --config Release")
    else:
        say(f"Build it with: make -C {source}")
