"""Gives sizes to the dynamic dimensions of a model's inputs, from `--shape`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gpuacc.cli.terminal import quoted
from gpuacc.errors import InputError
from gpuacc.frontends.source import Source
from gpuacc.graph import Shape, TensorInfo
from gpuacc.runtime.inputs import with_shapes

_LENGTH = re.compile(r"seq|len|time|step|frame|token|height|width|^[thw]$", re.IGNORECASE)


def sized_inputs(source: Source, given: Mapping[str, Shape]) -> dict[str, TensorInfo]:
    """Returns the model's inputs with the sizes from `--shape` filled in.

    `given` holds shapes of inputs and sizes of named dimensions. Dimensions with the same name
    share a size.
    """
    names = {name: _dimension_names(source, name) for name in source.inputs}
    dimensions = {label for labels in names.values() for label in labels} - source.inputs.keys()
    sizes = {key: shape[0] for key, shape in given.items() if key in dimensions and len(shape) == 1}
    inputs = with_shapes(source.inputs, {k: shape for k, shape in given.items() if k not in sizes})
    for name in given.keys() & inputs.keys():
        pairs = zip(names[name], inputs[name].shape, strict=False)
        sizes = {label: size for label, size in pairs if label} | sizes
    for name, info in inputs.items():
        if info.is_dynamic and any(names[name]):
            axes = zip(names[name], info.shape, strict=True)
            inputs[name] = info.with_shape(sizes.get(k or "") if n is None else n for k, n in axes)
    return inputs


def require_sizes(source: Source, inputs: Mapping[str, TensorInfo]) -> None:
    """Raises `InputError` if an input has a dynamic dimension, other than a batch, with no size.

    A batch of 1 is a fair default. A sentence of one token or a picture of one pixel is not.
    """
    lines, options = [], []
    for name, info in inputs.items():
        labels = _dimension_names(source, name)
        axes = [axis for axis, size in enumerate(info.shape) if size is None]
        wanted = [labels[axis] for axis in axes if not _is_batch(labels[axis], axis, info.rank)]
        if not wanted or name in source.usual_shapes:
            continue
        shown = [
            label or "?" if n is None else n for label, n in zip(labels, info.shape, strict=True)
        ]
        lines.append(f"  {name}: {info.type_name}[{', '.join(map(str, shown))}]")
        if all(label and label not in inputs for label in wanted):
            options += [f"{label}=SIZE" for label in wanted]
        else:
            options.append(f"{name}={','.join(str(n or 'SIZE') for n in info.shape)}")
    if lines:
        advice = " ".join(f"--shape {quoted(option)}" for option in dict.fromkeys(options))
        heading = "the answer depends on sizes that the model leaves open:"
        raise InputError("\n".join((heading, *lines, f"Give those that you will use: {advice}")))


def usual_shapes(source: Source, inputs: Mapping[str, TensorInfo], size: int) -> dict[str, Shape]:
    """Returns a default shape for each dynamic input.

    That is the shape in the file if it has one. Otherwise an open batch is 1, and any other open
    dimension is `size`.
    """

    def assumed(name: str, info: TensorInfo) -> Shape:
        axes = enumerate(zip(_dimension_names(source, name), info.shape, strict=True))
        defaults = (
            (n, 1 if _is_batch(label, axis, info.rank) else size) for axis, (label, n) in axes
        )
        return tuple(default if n is None else n for n, default in defaults)

    dynamic = ((name, info) for name, info in inputs.items() if info.is_dynamic)
    return {name: source.usual_shapes.get(name) or assumed(name, info) for name, info in dynamic}


def _dimension_names(source: Source, name: str) -> list[str | None]:
    return source.dimension_names.get(name) or [None] * source.inputs[name].rank


def _is_batch(label: str | None, axis: int, rank: int) -> bool:
    if label and "batch" in label.lower():
        return True
    return axis == 0 and rank > 1 and not _LENGTH.search(label or "")
