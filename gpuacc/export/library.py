"""Renders a compiled model's C files, and writes them with its weights."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from gpuacc.backends.opencl.compiler.codegen.templates import render_text
from gpuacc.export.compiling import Compiled
from gpuacc.export.folder import write_folder
from gpuacc.export.printing import Tables
from gpuacc.version import VERSION


def write_library(
    compiled: Compiled, folder: Path, name: str, language: Mapping[str, object] | None = None
) -> None:
    """Writes the library's folder. `language` has the names for a language model's templates."""
    tables, own = Tables(compiled), "export/language" if language else "export"
    names = {"name": name, "version": VERSION, "t": tables, "needs_math": bool(language)}
    names |= {"inputs": compiled.inputs, "outputs": compiled.outputs, **(language or {})}
    names["description"], names["module"] = tables.whole(f"{name}_description")
    templates = {
        f"{name}.h": f"{own}/model.h",
        f"{name}.c": f"{own}/model.c",
        "run.c": f"{own}/run.c",
        "Makefile": "export/Makefile",
        "CMakeLists.txt": "export/CMakeLists.txt",
    }
    texts = {file: render_text(template, **names).encode() for file, template in templates.items()}
    for place in dict.fromkeys(("export", own)):
        entries = (files("gpuacc.templates") / place).iterdir()
        texts |= {entry.name: entry.read_bytes() for entry in entries if entry.name.endswith(".h")}
    contents = {file: [memoryview(text)] for file, text in texts.items()}
    write_folder(folder, {**contents, f"{name}.weights": compiled.weights})
