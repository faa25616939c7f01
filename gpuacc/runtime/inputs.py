"""Checks what the caller feeds a model, and brings it into the model's exact types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.backends.base import DeviceArray, Value
from gpuacc.errors import InputError
from gpuacc.graph import Array, Shape, TensorInfo
from gpuacc.graph.types import Unranked

Inputs: TypeAlias = Mapping[str, ArrayLike] | Sequence[ArrayLike] | ArrayLike


def conform(inputs: Inputs, declared: Mapping[str, TensorInfo]) -> dict[str, Value]:
    """Checks the inputs, and returns them as contiguous arrays by name, in the model's order."""
    if isinstance(inputs, Mapping):
        require_known(inputs, declared)
        if missing := [name for name in declared if name not in inputs]:
            raise InputError(f"no value was given for input {', '.join(map(repr, missing))}")
        given: list[object] = [inputs[name] for name in declared]
    else:
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != len(declared):
            raise InputError(
                f"{len(given)} inputs were given, but the model has {_listed(declared)}"
            )
    pairs = zip(declared.items(), given, strict=True)
    return {name: _fitted(name, value, info) for (name, info), value in pairs}


def accepted_shapes(
    shapes: Sequence[Sequence[int]], declared: Mapping[str, TensorInfo]
) -> list[Shape]:
    """Checks a shape for each input, as `conform` checks arrays."""
    checked = [tuple(map(int, shape)) for shape in shapes]
    for (name, info), shape in zip(declared.items(), checked, strict=True):
        _require_shape(name, shape, info)
    return checked


def on_host(values: Mapping[str, Value]) -> dict[str, Array]:
    return {name: np.asarray(value) for name, value in values.items()}


def with_shapes(
    declared: Mapping[str, TensorInfo], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TensorInfo]:
    """The inputs, with the shapes that the caller asked for in place of the file's."""
    require_known(shapes, declared)
    inputs = dict(declared)
    for name, shape in shapes.items():
        if not declared[name].has_rank(len(shape)) or any(size < 0 for size in shape):
            raise InputError(
                f"shape {list(shape)} cannot stand for input {name!r}, {declared[name]}"
            )
        inputs[name] = declared[name].with_shape(shape)
    return inputs


def reopened(chosen: TensorInfo, declared: TensorInfo) -> TensorInfo:
    """Returns the info that a run accepts: `chosen`, but open wherever `declared` is open."""
    if isinstance(declared, Unranked):
        return declared
    sizes = zip(chosen.shape, declared.shape, strict=True)
    return chosen.with_shape(None if stated is None else size for size, stated in sizes)


def random_input(info: TensorInfo, seed: int = 0) -> Array:
    """Returns seeded random values for an input.

    Floats lie in -1..1, and quantized and 8-bit values cover their whole range. Other integers,
    which may be indices, are 0 or 1.
    """
    generator = np.random.default_rng(seed)
    if info.is_float:
        return generator.uniform(-1, 1, info.shape).astype(info.dtype)
    if info.quantization or (info.dtype.kind in "iu" and info.dtype.itemsize == 1):
        limits = np.iinfo(info.dtype)
        return generator.integers(limits.min, limits.max + 1, info.shape).astype(info.dtype)
    return generator.integers(0, 2, info.shape).astype(info.dtype)


def given_or_random(
    inputs: Inputs | None,
    declared: Mapping[str, TensorInfo],
    usual_shapes: Mapping[str, Sequence[int]],
    shapes: Mapping[str, Sequence[int]],
) -> dict[str, Array]:
    """Returns the checked `inputs`, or seeded random inputs if that is `None`.

    A random input takes its shape from `shapes`, or else from `usual_shapes`, or else has 1 for
    each dynamic dimension.
    """
    infos = with_shapes(declared, shapes)
    if inputs is not None:
        return on_host(conform(inputs, infos))
    known = {name: [1 if n is None else n for n in info.shape] for name, info in infos.items()}
    sizes = {**known, **usual_shapes, **shapes}
    return {
        name: random_input(info.with_shape(sizes[name]), seed)
        for seed, (name, info) in enumerate(infos.items())
    }


def require_known(given: Mapping[str, object], declared: Mapping[str, TensorInfo]) -> None:
    if unknown := [name for name in given if name not in declared]:
        raise InputError(f"no input is named {unknown[0]!r}; the model has {_listed(declared)}")


def _listed(declared: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"{name!r} ({info})" for name, info in declared.items()) or "none"


@lru_cache(64)
def _has_shape(wanted: tuple[int | None, ...], is_unranked: bool, shape: Shape) -> bool:
    """Whether `shape` fits `wanted`. Memoized, since a language model's caches share one shape."""
    sizes = zip(wanted, shape, strict=False)
    return is_unranked or (len(wanted) == len(shape) and all(w in (None, n) for w, n in sizes))


def _require_shape(name: str, shape: Shape, info: TensorInfo) -> None:
    if not _has_shape(info.shape, isinstance(info, Unranked), shape):
        raise InputError(f"input {name!r} has shape {list(shape)}, but the model takes {info}")


def _fitted(name: str, value: object, info: TensorInfo) -> Value:
    if type(value) is np.ndarray and value.shape == info.shape and value.dtype == info.dtype:
        return np.asarray(value, order="C")
    try:
        array = value if isinstance(value, DeviceArray) else np.asarray(value)
    except ValueError as error:
        raise InputError(f"input {name!r} is not an array: {error}") from None
    _require_shape(name, array.shape, info)
    if isinstance(array, DeviceArray) and array.dtype == info.dtype:
        return array
    given, wanted = array.dtype.newbyteorder("="), info.dtype
    array = np.asarray(array)
    if given != wanted:
        if given.kind in "iu" and wanted.kind in "iu":
            limits = np.iinfo(wanted)
            if array.size and not limits.min <= array.min() <= array.max() <= limits.max:
                raise InputError(
                    f"input {name!r} has values from {array.min()} to {array.max()}, "
                    f"which do not fit its type, {wanted}"
                )
        elif not (given == np.float64 and info.is_float):
            raise InputError(f"input {name!r} has type {given}, but the model takes {wanted}")
    return np.asarray(array, wanted, order="C")
