"""Writes a compiled model as a C library that needs only an OpenCL driver."""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.codegen.templates import render_text
from gpuacc.errors import InputError
from gpuacc.export.all_sizes import CompiledForAllSizes
from gpuacc.export.compiling import Compiled
from gpuacc.export.folder import write_folder
from gpuacc.export.printing import Tables
from gpuacc.export.weights import Weights
from gpuacc.frontends.source import Source
from gpuacc.graph import Array
from gpuacc.version import VERSION

_TAKEN_NAMES = re.compile(
    "run|all|clean|install|test|gpuacc(_.*)?|"
    "std.*|errno|fcntl|strings?|time|unistd|dlfcn|features|math|limits|assert|windows",
    re.IGNORECASE,
)
"""The names of make's targets, and of system headers that the model's header would hide."""


def library_name(stem: str) -> str:
    """Returns a name for a C library, made from the name of the model's file."""
    name = re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")[:48]
    return name if _is_usable(name) else f"model_{name}".rstrip("_")


def export(
    source: Source,
    arrays: Mapping[str, Array],
    backend: OpenClBackend,
    folder: Path,
    name: str,
    progress: Progress | None = None,
) -> CompiledForAllSizes:
    """Writes the library into `folder`.

    `arrays` are usual inputs. Other sizes of their dynamic dimensions are compiled too.
    """
    _require_usable(name)
    with Weights.bound_for(folder) as weights:
        compiled = CompiledForAllSizes(source, arrays, backend, weights, progress)
        _write(compiled, folder, name)
    return compiled


def _write(compiled: Compiled, folder: Path, name: str) -> None:
    tables = Tables(compiled)
    names = {"name": name, "version": VERSION, "t": tables}
    names |= {"inputs": compiled.inputs, "outputs": compiled.outputs}
    names["description"], names["module"] = tables.whole(f"{name}_description")
    texts = {
        file.replace("model", name): render_text(f"export/{file}", **names)
        for file in ("model.h", "model.c", "run.c", "Makefile", "CMakeLists.txt")
    }
    shared = (
        file
        for file in (files("gpuacc.templates") / "export").iterdir()
        if file.name.endswith(".h")
    )
    contents = {file: [memoryview(text.encode())] for file, text in texts.items()}
    contents |= {file.name: [memoryview(file.read_bytes())] for file in shared}
    write_folder(folder, {**contents, f"{name}.weights": compiled.weights})


def _require_usable(name: str) -> None:
    if not _is_usable(name):
        raise InputError(f"{name!r} cannot name a C library; try {library_name(name)!r}")


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not _TAKEN_NAMES.fullmatch(name)
