"""`gpuacc export`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.policy import backend_for, best_device, open_backends, planning_backends
from gpuacc.cli import options
from gpuacc.cli.job import Job, input_lines
from gpuacc.cli.terminal import print_json, progress_bar, quoted, say
from gpuacc.devices import device_profile
from gpuacc.errors import GpuAccWarning, InputError, ModelError, UnsupportedError
from gpuacc.frontends.hub import local_path

if TYPE_CHECKING:
    from gpuacc.language.folder import Folder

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
    bits: options.Bits = None,
    context: options.Context = None,
    json: options.Json = False,
) -> None:
    """Writes a model as a C library that needs only an OpenCL driver.

    \b
    Example: gpuacc export mobilenet.tflite --profile mali-g610 --output mobilenet
    Example: gpuacc export model-Q4_0.gguf --context 4096 --output chat
    """
    from gpuacc import export as exporting

    if profile is not None and device is not None:
        raise InputError("--profile stands for a device: give it or --device, not both")
    name = name or exporting.library_name(_stem(model))
    path = local_path(model, takes_weights=True)
    open_backend = partial(_backend, backends, device, profile, precision, keep_float32 or ())
    if language := _language_model(path, bits, context, has_sizes=bool(inputs or shape)):
        backend = open_backend()
        summary, lines = _export_language_model(language, backend, output, name, context)
    else:
        job = Job.read(path, inputs, shape, usual_size=_USUAL_SIZE, bits=bits)
        backend = open_backend()
        summary, lines = _export_tensor_model(job, backend, output, name)
    target = backend.target.profile.name
    if json:
        return print_json({"name": name, "device": target, **summary})
    for line in lines:
        say(line)
    say(f"Wrote {name}.h and its library for {backend.name} on {target}.")
    _say_how_to_build(output)


def _stem(model: Path) -> str:
    """Returns a file's name without its suffix. A dot in the name of a folder starts none."""
    is_file = model.is_file() or model.suffix in (".gguf", ".onnx", ".safetensors", ".tflite")
    return model.stem if is_file else model.absolute().name


def _backend(
    backends: str | None,
    device: str | None,
    profile: str | None,
    precision: str,
    kept: Collection[str],
) -> OpenClBackend:
    names = options.parse_backends(backends)
    if profile is None:
        names = names or [backend_for(best_device(device).type)]
        backend, *_ = open_backends(names, device, precision, kept)
    else:
        backend, *_ = planning_backends(names, device_profile(profile), precision, kept)
    if not isinstance(backend, OpenClBackend):
        raise InputError("CpuRef is NumPy, and cannot be exported; list an OpenCL backend first")
    return backend


def _language_model(
    path: Path, bits: int | None, context: int | None, has_sizes: bool
) -> Folder | None:
    """Reads a language model, or returns `None` for any other.

    An ONNX file is one if it is a decoder with a config, and the user gave no inputs or sizes.
    """
    from gpuacc.language.folder import Folder, is_language_model

    if is_language_model(path):
        if has_sizes:
            raise InputError(
                f"{path} is a language model, which takes no inputs or --shape; "
                "--context limits its length"
            )
        return Folder.read(path, bits)
    reason = f"{path} is not read as one"
    if path.suffix == ".onnx" and not has_sizes:
        try:
            Folder.read(path).decoder()
        except (ModelError, UnsupportedError) as error:
            reason = str(error)
        else:
            return Folder.read(path, bits)
    if context is not None:
        raise InputError(f"--context is for language models, and {reason}")
    return None


def _export_language_model(
    model: Folder, backend: OpenClBackend, output: Path, name: str, context: int | None
) -> tuple[dict[str, Any], list[str]]:
    """Returns what to say of the export, as JSON's fields and as lines."""
    from gpuacc.export import export_language_model

    with progress_bar("Compiling kernels") as progress:
        compiled = export_language_model(model, backend, output, name, context, progress)
    sizes = {"vocabulary": compiled.vocabulary, "context": compiled.context}
    line = f"It has {compiled.vocabulary:,} token ids, and a context of {compiled.context:,}."
    return {"variants": len(compiled.main.variants), **sizes}, [line]


def _export_tensor_model(
    job: Job, backend: OpenClBackend, output: Path, name: str
) -> tuple[dict[str, Any], list[str]]:
    """Returns what to say of the export, as JSON's fields and as lines."""
    from gpuacc import export as exporting

    with progress_bar("Compiling kernels") as progress:
        compiled = exporting.export(job.source, job.feeds.arrays, backend, output, name, progress)
    for shapes in [shapes for shapes in compiled.unserved if any(map(all, shapes))][:1]:
        example = ", ".join(str(list(shape)) for shape in shapes)
        message = f"the model needs kernels for each size, so the export does not run {example}"
        warnings.warn(message, GpuAccWarning, stacklevel=1)
    count = len(compiled.main.variants)
    lines = [
        *input_lines(job.inputs()),
        f"It has {count} variants, for these sizes and for others.",
    ]
    return {"variants": count, "inputs": job.inputs()}, lines if count > 1 else []


def _say_how_to_build(folder: Path) -> None:
    source, build = quoted(str(folder)), quoted(str(folder / "build"))
    if sys.platform == "win32":
        say(f"Build it with: cmake -S {source} -B {build}")
        say(f"     and then: cmake --build {build} --config Release")
    else:
        say(f"Build it with: make -C {source}")
