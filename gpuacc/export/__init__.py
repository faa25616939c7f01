"""Writes a compiled model as a C library that needs only an OpenCL driver."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.errors import InputError
from gpuacc.export.all_sizes import CompiledForAllSizes
from gpuacc.export.decoder import CompiledDecoder
from gpuacc.export.generation import default_settings, language_names
from gpuacc.export.library import write_library
from gpuacc.export.weights import Weights
from gpuacc.frontends.source import Source
from gpuacc.graph import Array
from gpuacc.language.folder import Folder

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
        write_library(compiled, folder, name)
    return compiled


def export_language_model(
    model: Folder,
    backend: OpenClBackend,
    folder: Path,
    name: str,
    context: int | None = None,
    progress: Progress | None = None,
) -> CompiledDecoder:
    """Writes a library that reads and samples tokens. `context` lowers the model's own."""
    _require_usable(name)
    settings = default_settings(model.defaults)
    context = min(filter(None, (context, model.context)), default=None)
    with Weights.bound_for(folder) as weights:
        decoder = model.decoder(False, "fp16" if backend.target.half_storage else "fp32")
        compiled = CompiledDecoder(decoder, context, backend, weights, progress)
        write_library(compiled, folder, name, language_names(compiled, settings))
    return compiled


def _require_usable(name: str) -> None:
    if not _is_usable(name):
        raise InputError(f"{name!r} cannot name a C library; try {library_name(name)!r}")


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not _TAKEN_NAMES.fullmatch(name)
