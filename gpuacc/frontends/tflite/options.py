"""An operator's options, with a record of which were read, so that none is silently ignored."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import tflite

from gpuacc.errors import UnsupportedError

_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)


def items(table: Any, field: str) -> list[Any]:
    element: Callable[[int], Any] = getattr(table, field)
    return [element(i) for i in range(getattr(table, f"{field}Length")())]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode("utf-8", "replace")


def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def fields_of(table_class: type) -> dict[int, str]:
    """Returns the names of a table's fields by slot, found from the schema's writer functions."""
    return _fields_of(table_class.__name__)


def unknown_slots(table: Any) -> list[int]:
    """Returns the slots of fields that are set, but that only a newer schema has."""
    raw = table._tab
    vtable = raw.Pos - struct.unpack_from("<i", raw.Bytes, raw.Pos)[0]
    slots = (struct.unpack_from("<H", raw.Bytes, vtable)[0] - 4) // 2
    first_unknown = max(fields_of(type(table)), default=-1) + 1
    return [slot for slot in range(first_unknown, slots) if raw.Offset(4 + 2 * slot)]


class Options:
    def __init__(self, operator: Any) -> None:
        self._read: set[str] = set()
        self._table = None
        self.custom = bytes(items(operator, "CustomOptions"))
        """The options of a custom operator, in a format of its own."""
        for kind, raw, enum in (
            (operator.BuiltinOptionsType(), operator.BuiltinOptions(), tflite.BuiltinOptions),
            (operator.BuiltinOptions2Type(), operator.BuiltinOptions2(), tflite.BuiltinOptions2),
        ):
            if kind and raw:
                if kind not in enum_names(enum):
                    raise UnsupportedError(f"its options, of type {kind}, are unknown")
                self._table = getattr(tflite, enum_names(enum)[kind])()
                self._table.Init(raw.Bytes, raw.Pos)

    def get(self, field: str, default: Any = 0) -> Any:
        """Returns an option and marks it read. `default` is for an operator with no options."""
        self._read.add(field)
        return default if self._table is None else _value(self._table, field)

    def ignore(self, *fields: str) -> None:
        """Marks fields as read, for those that cannot change the result."""
        self._read.update(fields)

    def refuse_unread(self) -> None:
        if self._table is None:
            return
        defaults = type(self._table).GetRootAs(_EMPTY_TABLE)
        unread = [
            f"{field} = {_value(self._table, field)}"
            for field in fields_of(type(self._table)).values()
            if field not in self._read and _value(self._table, field) != _value(defaults, field)
        ] + [f"field {slot} of a newer schema" for slot in unknown_slots(self._table)]
        if unread:
            raise UnsupportedError(f"unsupported option {', '.join(unread)}")


def _value(table: Any, field: str) -> Any:
    if field not in fields_of(type(table)).values():
        raise ValueError(f"{type(table).__name__} have no {field}")
    if hasattr(table, f"{field}Length"):
        return tuple(items(table, field))
    return getattr(table, field)()


@cache
def _fields_of(name: str) -> dict[int, str]:
    class SlotFinder:
        slot = 0

        def __getattr__(self, _: str) -> Any:
            return lambda slot, *_: setattr(self, "slot", slot)

    finder, prefix, fields = SlotFinder(), f"{name}Add", {}
    for function_name, function in vars(sys.modules[f"tflite.{name}"]).items():
        if function_name.startswith(prefix):
            function(finder, 0)
            fields[finder.slot] = function_name.removeprefix(prefix)
    return fields
