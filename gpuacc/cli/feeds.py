"""Gathers a model's inputs from the files on the command line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuacc.cli.arrays import read_arrays
from gpuacc.cli.scaling import PictureOptions
from gpuacc.errors import InputError
from gpuacc.graph import Array, Shape, TensorInfo
from gpuacc.runtime.inputs import conform, given_or_random, on_host, require_known


@dataclass
class Feeds:
    arrays: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Where each input came from, and what was done to it."""
    paths: list[Path] = field(default_factory=list)

    def add(self, name: str, array: Array, note: str) -> None:
        if name in self.arrays:
            raise InputError(f"input {name!r} is given twice")
        self.arrays[name], self.notes[name] = array, note


def gather(
    arguments: Sequence[str],
    inputs: Mapping[str, TensorInfo],
    usual_shapes: Mapping[str, Shape],
    pictures: PictureOptions,
    model: Path,
) -> Feeds:
    """Reads the input files that the arguments name, or makes random inputs if there are none.

    The arrays are checked against `inputs`, so that a mistake shows before anything is compiled.
    """
    named = [_split(argument, inputs) for argument in arguments]
    feeds = Feeds(paths=[path for _, path in named])
    for name, path in sorted(named, key=lambda pair: pair[0] is None):
        name_or_next = name or next((n for n in inputs if n not in feeds.arrays), None)
        if name_or_next is None:
            raise InputError(f"{path} is one input too many: the model has {len(inputs)}")
        stored = read_arrays(path)
        if stored is None:
            from gpuacc.cli.pictures import read_picture  # Pillow is slow to import.

            position = list(inputs).index(name_or_next)
            picture, how = read_picture(path, inputs[name_or_next], pictures, model, position)
            feeds.add(name_or_next, picture, f"{path}, {how}")
        elif len(stored) == 1 and (name or not stored.keys() <= inputs.keys()):
            feeds.add(name_or_next, next(iter(stored.values())), str(path))
        else:
            in_order = list(stored) == [f"arr_{i}" for i in range(len(inputs))]
            by_name = dict(zip(inputs, stored.values(), strict=True)) if in_order else stored
            require_known(by_name, inputs)
            for key, array in by_name.items():
                feeds.add(key, array, str(path))
    if not arguments:
        for name, array in given_or_random(None, inputs, usual_shapes, {}).items():
            assumed = ", at an assumed size: --shape sets its dynamic dimensions"
            feeds.add(name, array, "seeded random values" + assumed * inputs[name].is_dynamic)
    feeds.arrays = on_host(conform(feeds.arrays, inputs))
    return feeds


def _split(argument: str, inputs: Mapping[str, TensorInfo]) -> tuple[str | None, Path]:
    for name in inputs:
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    name, _, rest = argument.partition("=")
    if rest and not Path(argument).exists():
        require_known({name: rest}, inputs)
    return None, Path(argument)
