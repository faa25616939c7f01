"""Turns plain data into JSON and back. Reading it runs no code, whatever the bytes say.

The document is a list of entries, each a tag and a payload, and the last is the value itself. A
container's payload lists the positions of earlier entries, so what was shared stays shared.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import sys
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from gpuacc.dtypes import dtype_named
from gpuacc.module.constants import Constant

_SCALARS = (type(None), bool, int, float, str)
_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, frozenset)}

ConstantKey = Callable[[Constant], object]
"""Returns the plain data that is written in place of a constant."""


class Undecodable(ValueError):
    """The bytes are not a document that `encode` wrote, or name a class that is not allowed."""


def encode(value: object, constant_key: ConstantKey | None = None) -> bytes:
    """Raises `TypeError` for anything but numbers, text, arrays, enums and dataclasses of those."""
    entries: list[tuple[str, Any]] = []
    positions: dict[object, int] = {}
    # An object's `id` names it only while it lives.
    alive: list[object] = []

    def position(item: Any) -> int:
        key = (type(item), item) if type(item) in (int, str) else id(item)
        if key not in positions:
            entries.append(entry(item))
            alive.append(item)
            positions[key] = len(entries) - 1
        return positions[key]

    def entry(item: Any) -> tuple[str, Any]:
        kind = type(item)
        if kind in _SCALARS:
            return "scalar", item
        if kind in _CONTAINERS.values():
            return kind.__name__, [*map(position, item)]
        tag, parts = _taken_apart(item, constant_key)
        return tag, [*map(position, parts)]

    position(value)
    alive.clear()  # The two functions refer to each other, and would keep it alive.
    return json.dumps(entries, separators=(",", ":")).encode()


def decode(
    content: bytes, packages: Collection[str], constant: Callable[[Any], Constant] | None = None
) -> Any:
    """Only dataclasses and enums from `packages` are made. `constant` takes a constant's key."""
    builders: dict[str, Any] = {
        **_CONTAINERS,
        "dict": lambda parts: dict(zip(parts[::2], parts[1::2], strict=True)),
        "bytes": lambda parts: base64.b64decode(*parts),
        "dtype": lambda parts: dtype_named(*parts),
        "array": lambda parts: np.frombuffer(*parts[:2]).reshape(parts[2]).copy(),
        "number": lambda parts: np.frombuffer(*parts)[0],
        "constant": lambda parts: constant and constant(*parts),
    }
    values: list[Any] = []
    try:
        for tag, payload in json.loads(content):
            if tag == "scalar":
                values.append(payload)
                continue
            if tag not in builders:
                builders[tag] = _builder(tag, packages)
            values.append(builders[tag]([values[position] for position in payload]))
        return values[-1]
    except (ValueError, TypeError, LookupError, ImportError, RecursionError) as error:
        raise Undecodable(str(error)) from error


def _taken_apart(item: Any, constant_key: ConstantKey | None) -> tuple[str, list[Any]]:
    """Returns the tag of a value, and the values that it is built from."""
    class_tag = f"{type(item).__module__}:{type(item).__qualname__}"
    match item:
        case Constant() if constant_key:
            return "constant", [constant_key(item)]
        case Mapping():
            return "dict", [part for pair in item.items() for part in pair]
        case np.dtype():
            return "dtype", [item.name]
        case np.ndarray():
            return "array", [item.tobytes(), item.dtype, item.shape]
        case np.generic():
            return "number", [item.tobytes(), item.dtype]
        case bytes():
            return "bytes", [base64.b64encode(item).decode()]
        case enum.Enum():
            return class_tag, [item.value]
        case _ if dataclasses.is_dataclass(type(item)):
            return class_tag, [getattr(item, field.name) for field in dataclasses.fields(item)]
    raise TypeError(f"{class_tag} is not plain data")


def _builder(tag: str, packages: Collection[str]) -> Callable[[list[Any]], object]:
    """Returns a function that makes an instance of the class that `tag` names."""
    module, name = tag.split(":")
    if not any(module == package or module.startswith(f"{package}.") for package in packages):
        raise ValueError(f"{tag} is not allowed")
    kind = vars(sys.modules.get(module) or import_module(module))[name]
    if not isinstance(kind, type) or kind.__module__ != module:
        raise ValueError(f"{tag} is not a class of that module")
    if issubclass(kind, enum.Enum):
        return lambda parts: kind(*parts)
    if not dataclasses.is_dataclass(kind):
        raise ValueError(f"{tag} is no dataclass")
    names = [field.name for field in dataclasses.fields(kind)]

    def build(parts: list[Any]) -> object:
        instance: object = object.__new__(kind)
        vars(instance).update(zip(names, parts, strict=True))
        return instance

    return build
