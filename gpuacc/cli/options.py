"""The options that commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpuacc.cli.scaling import NAMED
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.errors import InputError
from gpuacc.graph import Shape

LANGUAGE_MODEL = "A .gguf file, a model's folder, or hf://OWNER/NAME."
ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A .tflite, .onnx or .gguf file, a folder, or hf://OWNER/NAME."
    ),
]
InputFiles = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help=".npy, .npz or picture files, in order or as NAME=FILE. Default: random values.",
    ),
]
Backends = Annotated[
    str | None,
    typer.Option(
        "--backends",
        metavar="A,B",
        help="GpuAcc, CpuAcc, NpuAcc or CpuRef, in order of preference. Default: the best.",
    ),
]
DeviceName = Annotated[
    str | None,
    typer.Option("--device", help="An index, gpu, cpu, accelerator, or part of a device's name."),
]
Profile = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="FILE_OR_NAME",
        help=f"Stands for an absent device: a saved profile, or {', '.join(BUILT_IN)}.",
    ),
]
Precision = Annotated[str, typer.Option("--precision", help="fp32 or fp16.")]
Bits = Annotated[
    int | None, typer.Option("--bits", help="Quantizes a language model's floats to 4 or 8 bits.")
]
Context = Annotated[
    int | None,
    typer.Option(
        "--context", min=1, help="Limits a text's tokens, and so memory. Default: the model's own."
    ),
]
KeepFloat32 = Annotated[
    list[str] | None,
    typer.Option(
        "--keep-float32", metavar="LAYER", help="A layer that fp16 leaves alone. May be repeated."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=1,128",
        help="The shape of an input, or the size of a named dimension. May be repeated.",
    ),
]
Scaling = Annotated[
    str | None,
    typer.Option(
        "--scaling", metavar="NAME", help=f"A usual --mean and --std: {', '.join(NAMED)}."
    ),
]
Mean = Annotated[
    str | None,
    typer.Option("--mean", metavar="R,G,B", help="Subtracted from a picture's pixels, 0 to 255."),
]
Std = Annotated[
    str | None, typer.Option("--std", metavar="R,G,B", help="Divides the pixels, after --mean.")
]
Bgr = Annotated[bool, typer.Option("--bgr", help="Feed a picture as blue, green, red.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def parse_backends(text: str | None) -> list[str] | None:
    return None if text is None else text.split(",")


def parse_shapes(texts: list[str] | None) -> dict[str, Shape]:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not (name and all(size.strip().isdecimal() for size in sizes.split(","))):
            raise InputError(f"--shape {text!r} is not of the form NAME=1,128")
        shapes[name] = tuple(map(int, sizes.split(",")))
    return shapes
