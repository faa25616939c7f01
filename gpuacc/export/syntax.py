"""Writes strings, initializers and a module's expressions in C."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce

from gpuacc.module.expressions import Expression

_FUNCTIONS = {
    "+": "sum_of",
    "*": "product",
    "//": "floor_quotient",
    "min": "minimum",
    "max": "maximum",
    "float32_product": "float32_product",
}
_PLAIN = set(range(32, 127)) - set(b'"\\?')
"""The bytes that need no escape in a literal. Two question marks may start a trigraph."""
_LONGEST_STRING = 4095
"""Every C99 compiler takes a literal of this many bytes. MSVC takes 65,535."""


def string(text: str) -> str:
    """Returns a string literal of the text in UTF-8, with a line of C for each line of text."""
    return _literal(text.encode(errors="backslashreplace"))


def string_pieces(text: str) -> Iterator[str]:
    """Yields literals that any compiler takes, and that together hold the text."""
    rest = text.encode(errors="backslashreplace")
    while rest:
        end = rest.rfind(b"\n", 0, _LONGEST_STRING) + 1 or _LONGEST_STRING
        yield _literal(rest[:end])
        rest = rest[end:]


def _literal(content: bytes) -> str:
    escaped = (
        chr(byte) if byte in _PLAIN else '\\n"\n"' if byte == 10 else f"\\{byte:03o}"
        for byte in content
    )
    return f'"{"".join(escaped)}"'


def quoted_in_comment(name: str) -> str:
    """Returns a name as a JSON string in ASCII that neither ends a C comment nor starts one."""
    return re.sub(r"(?<=\*)/|/(?=\*)", r"\\u002f", json.dumps(name))


def integer(number: int) -> str:
    """Returns a signed literal. Without a suffix, MSVC reads 2**31 to 2**32 - 1 as unsigned."""
    if number == -(2**63):
        return "INT64_MIN"
    return f"{number:d}" if abs(number) < 2**31 else f"{number:d}LL"


def braced(*parts: object, **fields: object) -> str:
    """Returns an initializer whose members are given by position or by name."""
    texts = [*map(str, parts), *(f".{name} = {value}" for name, value in fields.items())]
    return f"{{{', '.join(texts)}}}"


def evaluation(expressions: Sequence[Expression]) -> tuple[list[str], list[str]]:
    """Returns statements that read the symbols `s`, and a variable or literal for each value."""
    names: dict[Expression, str] = {}
    statements = ["(void)s;"]

    def text(expression: Expression) -> str:
        if isinstance(expression, int):
            return integer(expression)
        kind, *operands = expression
        if kind == "s":
            return f"s[{operands[0]:d}]"
        if expression not in names:
            parts = [*map(text, operands)]
            if name := _FUNCTIONS.get(kind):
                value = reduce(lambda a, b: f"{name}({a}, {b})", parts)
            else:
                value = f" {kind} ".join(parts)
            names[expression] = f"v{len(names)}"
            statements.append(f"const int64_t {names[expression]} = {value};")
        return names[expression]

    return statements, [*map(text, expressions)]
