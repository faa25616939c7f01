"""Maps the tensors of a folder's safetensors files."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders.weights import MappedFile, Stored, as_floats
from gpuacc.frontends.file_kinds import refuse_other_kinds
from gpuacc.frontends.hub import WEIGHT_FILES
from gpuacc.frontends.source import reading

SINGLE, INDEX = WEIGHT_FILES
_TYPES = {"F32": ("float32", "<u4"), "F16": ("float16", "<u2"), "BF16": ("bfloat16", "<u2")}
"""The name of each type, and the integer that holds its bits until they are read."""
_LONGEST_HEADER = 2**27


def mapped_files(folder: Path, index: Mapping[str, Any]) -> list[MappedFile]:
    """Returns the folder's one file, or else the shards that its index names."""
    if not (index or (folder / SINGLE).exists()):
        raise ModelError(f"{folder} has neither {SINGLE} nor {INDEX}")
    with reading(str(folder / INDEX)):
        names = [SINGLE] if (folder / SINGLE).exists() else sorted({*index["weight_map"].values()})
        if outside := [name for name in names if Path(name).name != name]:
            raise ModelError(f"the shard {outside[0]!r} lies outside the folder")
    return [MappedFile(folder / name) for name in names]


def tensors_of(file: MappedFile) -> Iterator[tuple[str, Stored]]:
    if bytes(file.bytes[8:9]) != b"{":
        with file.path.open("rb") as other:
            refuse_other_kinds(other, str(file.path))
    length = int.from_bytes(file.span(0, 8, "its header").tobytes(), "little")
    header = file.span(8, min(length, _LONGEST_HEADER), "its header").tobytes()
    with reading(str(file.path)):
        entries = dict(json.loads(header))
        entries.pop("__metadata__", None)
        for name, entry in entries.items():
            if entry["dtype"] not in _TYPES:
                raise UnsupportedError(f"{name} is of the unsupported type {entry['dtype']}")
            (start, end), shape = entry["data_offsets"], tuple(entry["shape"])
            floats, bits = _TYPES[entry["dtype"]]
            if start < 0 or end - start != math.prod(shape) * np.dtype(bits).itemsize:
                raise ModelError(f"the bytes of {name} do not fit its shape")
            values = file.span(8 + length + start, end - start, name).view(bits).reshape(shape)
            yield name, Stored(values.shape, partial(as_floats, values, floats))
