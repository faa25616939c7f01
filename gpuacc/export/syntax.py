"""C for strings, initializers and a module's expressions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from gpuacc.module.expressions import Expression

_FUNCTIONS = {
    "+": "sum_of",
    "*": "product",
    "//": "floor_quotient",
    "min": "minimum",
    "max": "maximum",
}
_PLAIN = set(range(32, 127)) - set(b'"\\?')
"""Two question marks may start a trigraph."""


def string(text: str) -> str:
    """A literal of its UTF-8, with a line of source for each of its own."""
    escaped = (
        chr(byte) if byte in _PLAIN else '\\n"\n"' if byte == 10 else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(escaped)}"'


def braced(*parts: object, **fields: object) -> str:
    """An initializer, by position or by name."""
    texts = [*map(str, parts), *(f".{name} = {value}" for name, value in fields.items())]
    return f"{{{', '.join(texts)}}}"


def evaluation(expressions: Sequence[Expression]) -> tuple[list[str], list[str]]:
    """Statements over the symbols `s`, and then the name or the literal of each value."""
    names: dict[Expression, str] = {}
    statements = ["(void)s;"]

    def text(expression: Expression) -> str:
        if isinstance(expression, int):
            return f"{expression:d}" if expression > -(2**63) else "INT64_MIN"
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
