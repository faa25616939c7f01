"""Saves one faulty kernel so that it can be replayed with nothing but pyopencl and NumPy."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.arguments import (
    Argument,
    FaultBuffer,
    FaultNumber,
    Image,
    SizeArgument,
    Viewed,
    Written,
)
from gpuacc.backends.opencl.runtime.images import CHANNEL_TYPES
from gpuacc.backends.opencl.runtime.programs import build_options
from gpuacc.devices import Device
from gpuacc.diagnose.results import LayerComparison
from gpuacc.diagnose.units import Unit
from gpuacc.errors import InputError
from gpuacc.files import make_folder, write_whole
from gpuacc.graph import Array, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import current
from gpuacc.passes.caches import TIME_AXIS

_NAMES = ("kernel.cl", "case.json", "device.json", "inputs.npz", "expected.npy", "replay.py")


def save_repro(
    unit: Unit,
    row: LayerComparison,
    source: str,
    expected: Mapping[Tensor, Array],
    device: Device,
    folder: Path,
) -> None:
    assert unit.part is not None
    lowered = unit.part.plan.lowered
    fed = dict(zip(lowered.network.inputs.values(), unit.part.partition.inputs, strict=True))
    place = next(p for g in lowered.groups for p in g.destinations if p.held is unit.result)
    names: dict[Tensor, str] = {place.whole: "output"}
    faults = Tensor.of(np.zeros(1, np.int32))

    def described(argument: Argument) -> dict[str, Any]:
        if isinstance(argument, FaultBuffer):
            return described(faults)
        if isinstance(argument, FaultNumber):
            return described(np.int32(0))
        if isinstance(argument, SizeArgument):
            return described(np.int32(int(argument.size)))
        if isinstance(argument, Written):
            offset = {} if argument.offset is None else {"offset": current(argument.offset)}
            return described(argument.tensor) | offset
        if isinstance(argument, Image):
            return described(argument.tensor) | {
                "image": CHANNEL_TYPES[argument.tensor.info.dtype.name]
            }
        if isinstance(argument, Viewed):
            view = argument.view
            sides = [view.width, view.height] if view.height else [view.width]
            image = {"image": CHANNEL_TYPES[view.channel], "view": sides, "pitch": view.row_bytes}
            return described(argument.tensor) | image
        if not isinstance(argument, Tensor):
            return {"type": argument.dtype.name, "value": argument.item()}
        return {"buffer": names.setdefault(lowered.owner(argument), f"buffer{len(names)}")}

    def contents(tensor: Tensor) -> Array:
        if tensor.is_static:
            return static_value(tensor)
        if maker := unit.sources.get(tensor):
            return maker.as_stored(expected[maker.tensor])
        if tensor in fed:
            return expected[fed[tensor]]
        values = np.zeros(tensor.info.size, lowered.storage(tensor))
        if tensor in lowered.states:
            (past,) = (expected[fed[t]] for t in fed if lowered.owner(t) is tensor)
            values[: past.size] = np.moveaxis(past, TIME_AXIS, 0).ravel()
        for part in lowered.parts_of(tensor):
            part.fill(values, contents(part.held))
        return values

    launches = [
        {
            "kernel": kernel.name,
            "global_size": [*map(int, kernel.grid)],
            "local_size": kernel.schedule.work_group,
            "arguments": [described(argument) for argument in kernel.arguments],
        }
        for kernel in unit.kernels
    ]
    fast_paths = (path for kernel in unit.kernels for path in kernel.fast_paths)
    case = {
        "fault": row.describe(),
        "build_options": build_options(device.profile, fast_paths),
        "output_type": unit.storage.name,
        "output_runs": {
            "offset": current(place.offset or 0),
            "length": current(place.length),
            "pitch": current(place.pitch),
        },
        "tolerance": asdict(row.tolerance),
        "launches": launches,
    }
    inputs, answer = io.BytesIO(), io.BytesIO()
    buffers: dict[str, Any] = {name: _portable(contents(t)) for t, name in names.items()}
    np.savez_compressed(inputs, **buffers)
    held = unit.provenance.as_held(expected[unit.tensor])
    np.save(answer, held.astype(np.float32) if unit.tensor.info.is_bfloat16 else held)
    parts = (
        source.encode(),
        json.dumps(case, indent=2).encode(),
        device.profile.to_json().encode(),
        inputs.getvalue(),
        answer.getvalue(),
        files(__package__).joinpath("standalone.py").read_bytes(),
    )
    make_folder(folder)
    for path, content in zip(repro_paths(folder), parts, strict=True):
        write_whole(path, content)


def repro_paths(folder: Path) -> list[Path]:
    """Returns the paths of a reproducer's files in `folder`.

    Raises `InputError` if that would replace files that are not from an earlier reproducer.
    """
    paths = [folder / name for name in _NAMES]
    taken = [path for path in paths if os.path.lexists(path)]
    if taken and not set(paths[:2]) <= set(taken):
        raise InputError(f"cannot save into {folder}: that would replace {taken[0]}")
    return paths


def _portable(values: Array) -> Array:
    """Returns an array that .npz and OpenCL can hold: never empty, and bfloat16 as its bits."""
    values = np.ascontiguousarray(values) if values.size else np.zeros(1, values.dtype)
    return values.view(np.uint16) if values.dtype.name == "bfloat16" else values
