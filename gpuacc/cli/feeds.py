"""Gathers a model's inputs from the files on the command line."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gpuacc.cli.pictures import PixelScaling, read_picture
from gpuacc.errors import InputError
from gpuacc.graph import Array, Shape, TensorInfo
from gpuacc.runtime.inputs import conform, given_or_random, require_known

_ARRAY_MARKS = (b"\x93NUM", b"PK\x03\x04")


@dataclass
class Feeds:
    arrays: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Where each input came from, and what was done to it."""

    def add(self, name: str, array: Array, note: str) -> None:
        if name in self.arrays:
            raise InputError(f"input {name!r} is given twice")
        self.arrays[name], self.notes[name] = array, note


def gather(
    arguments: Sequence[str],
    inputs: Mapping[str, TensorInfo],
    usual_shapes: Mapping[str, Shape],
    scaling: PixelScaling,
) -> Feeds:
    """Checks the files against `inputs`, so that a mistake shows before anything is compiled."""
    feeds = Feeds()
    named = [_split(argument, inputs) for argument in arguments]
    for name, path in sorted(named, key=lambda pair: pair[0] is None):
        name_or_next = name or next((n for n in inputs if n not in feeds.arrays), None)
        if name_or_next is None:
            raise InputError(f"{path} is one input too many: the model has {len(inputs)}")
        stored = _arrays_in(path)
        if stored is None:
            picture, how = read_picture(path, inputs[name_or_next], scaling)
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
    feeds.arrays = conform(feeds.arrays, inputs)
    return feeds


def _split(argument: str, inputs: Mapping[str, TensorInfo]) -> tuple[str | None, Path]:
    for name in inputs:
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    name, _, rest = argument.partition("=")
    if rest and not Path(argument).exists():
        require_known({name: rest}, inputs)
    return None, Path(argument)


def _arrays_in(path: Path) -> dict[str, Array] | None:
    """`None` for a file that is neither .npy nor .npz."""
    try:
        with path.open("rb") as file:
            if file.read(4) not in _ARRAY_MARKS:
                return None
            file.seek(0)
            stored = np.load(file, allow_pickle=False)
            return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read the arrays in {path}: {error}") from None
