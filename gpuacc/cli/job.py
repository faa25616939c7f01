"""The start of every command that runs a model: read it, gather its inputs, compile it."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuacc.cli import options
from gpuacc.cli.feeds import Feeds, gather
from gpuacc.cli.preprocessor import Preprocessor
from gpuacc.cli.scaling import PictureOptions
from gpuacc.cli.sizes import require_sizes, sized_inputs, usual_shapes
from gpuacc.cli.terminal import progress_bar, say
from gpuacc.errors import InputError
from gpuacc.frontends.hub import local_path
from gpuacc.frontends.source import Source
from gpuacc.graph import Shape
from gpuacc.runtime import Model, load
from gpuacc.runtime.model_file import open_cached

_ANY_SCALING = PictureOptions(may_guess=True)


@dataclass(frozen=True)
class Job:
    """A model and what to feed it."""

    path: Path
    source: Source
    feeds: Feeds
    started: float

    @staticmethod
    def read(
        path: Path,
        files: list[str] | None,
        shapes: list[str] | None,
        pictures: PictureOptions = _ANY_SCALING,
        needs_sizes: bool = False,
        step: tuple[int, int] | None = None,
        usual_size: int = 1,
        bits: int | None = None,
        precision: str = "fp32",
    ) -> Job:
        """Opens a model, and gathers its inputs from `files` and the `--shape` options.

        With `needs_sizes`, a dynamic dimension other than the batch must get its size from the user
        or the model's file. For a language model's folder, `step` is the default count of new
        tokens and of cached tokens.
        """
        started, given = time.perf_counter(), options.parse_shapes(shapes)
        path = local_path(path, takes_weights=step is not None)
        if _is_language_model(path):
            source, given = _decoder(path, given, step, bits, precision)
        elif bits:
            raise InputError("--bits is for language models in safetensors or GGUF files")
        else:
            source = open_cached(path)
        inputs = sized_inputs(source, given)
        if needs_sizes and not files:
            require_sizes(source, inputs)
        usual = usual_shapes(source, inputs, usual_size)
        return Job(path, source, gather(files or (), inputs, usual, pictures, path), started)

    @property
    def files(self) -> list[Path | None]:
        """The files that the command reads, which no output may replace."""
        config = Preprocessor.find(self.path)
        return [self.path, *self.source.external_files, config, *self.feeds.paths]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: array.shape for name, array in self.feeds.arrays.items()}

    def load(
        self, backends: str | None, device: str | None, precision: str, kept: list[str] | None
    ) -> Model:
        with progress_bar("Compiling kernels") as progress:
            return load(
                self.source,
                backends=options.parse_backends(backends),
                device=device,
                precision=precision,
                shapes=self.shapes,
                keep_float32=kept or (),
                progress=progress,
            )

    def summary(self, model: Model) -> dict[str, Any]:
        layers = Counter(row.backend for row in model.placement)
        return {
            "backends": [
                {"name": b.name, "device": b.device and b.device.name, "layers": layers[b.name]}
                for b in model.backends
                if layers[b.name]
            ],
            "inputs": self.inputs(),
        }

    def inputs(self) -> dict[str, dict[str, str]]:
        return {
            name: {
                "type": str(self.source.inputs[name].with_shape(shape)),
                "declared": str(self.source.inputs[name]),
                "from": self.feeds.notes[name],
            }
            # A decoder's caches are all alike, so list only the tokens and the first cache.
            for name, shape in [*self.shapes.items()][: 2 if self.source.adapted else None]
        }


def _is_language_model(path: Path) -> bool:
    if path.suffix in (".onnx", ".tflite"):  # These spare a command the import.
        return False
    from gpuacc.language.folder import is_language_model

    return is_language_model(path)


def _decoder(
    path: Path,
    given: dict[str, Shape],
    step: tuple[int, int] | None,
    bits: int | None,
    precision: str,
) -> tuple[Source, dict[str, Shape]]:
    from gpuacc.language.folder import Folder

    if step is None:
        raise InputError(f"{path} is a language model, which `gpuacc chat` runs")
    folder, (tokens, context) = Folder.read(path, bits), step
    room = max((folder.context or tokens + context) - tokens, 0)
    usual = {"tokens": (min(tokens, folder.context or tokens),), "context": (min(context, room),)}
    return folder.decoder(precision=precision), usual | given


def input_lines(inputs: dict[str, dict[str, str]]) -> list[str]:
    lines = []
    for name, given in inputs.items():
        declared = f" (the model says {given['declared']})" * (given["declared"] != given["type"])
        lines.append(f"Input {name} {given['type']}{declared}: {given['from']}")
    return lines


def print_summary(summary: dict[str, Any]) -> None:
    for backend in summary["backends"]:
        say(f"{backend['name']} on {backend['device'] or 'NumPy'}: {backend['layers']} layers")
    for line in input_lines(summary["inputs"]):
        say(line)
