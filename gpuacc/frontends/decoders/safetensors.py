"""Maps the tensors of a folder's safetensors files."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders.weights import MappedFile, Stored
from gpuacc.frontends.file_kinds import refuse_other_kinds
from gpuacc.frontends.hub import WEIGHT_FILES
from gpuacc.frontends.source import reading
from gpuacc.graph import Array

SINGLE, INDEX = WEIGHT_FILES
_TYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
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
            dtype = np.dtype(_TYPES[entry["dtype"]])
            if start < 0 or end - start != math.prod(shape) * dtype.itemsize:
                raise ModelError(f"the bytes of {name} do not fit its shape")
            values = file.span(8 + length + start, end - start, name).view(dtype).reshape(shape)
            yield name, _stored(values)


def _stored(values: Array) -> Stored:
    return Stored(values.shape, lambda: np.require(values, requirements="A"))
