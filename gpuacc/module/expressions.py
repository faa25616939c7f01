"""Integer expressions over a function's symbols, as plain data.

An expression is an `int`, `("s", n)` for symbol n, or an operator and its operands, such as
`("+", ("*", 3, ("s", 0)), 1)`. Division rounds down, and by 0 gives 0. A guard is an expression
that compares.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

Expression: TypeAlias = int | tuple[Any, ...]
Evaluator: TypeAlias = Callable[[Sequence[int]], Any]

_INFIX = {name: f" {name} " for name in ("+", "*", "//", "==", "!=", ">=")}


def floor_quotient(a: int, b: int) -> int:
    """Divides sizes. Only a kernel that is not launched has a divisor of 0."""
    return b and a // b


def float32_product(a: int, b: int) -> int:
    return int(np.float32(a) * np.float32(b))


_FUNCTIONS = {each.__name__: each for each in (min, max, floor_quotient, float32_product)}
_CALLS = {name: name for name in _FUNCTIONS} | {"tuple": ""}
"""A tuple serves whoever wants several values as one. No module holds one."""


def evaluator(expressions: Sequence[Expression]) -> Evaluator:
    """A function from the symbols' values to a tuple of the expressions' values."""
    return _compiled("({})", "".join(f"{text}, " for text in _texts(expressions)))


def checker(guards: Sequence[Expression]) -> Evaluator:
    """A function that tells whether all the guards hold. A guard may rely on those before it."""
    return _compiled("{}", " and ".join([*_texts(guards), "True"]))


def last_symbol(expression: Expression, order: Callable[[int], int] = int) -> int:
    """The highest `order` of a symbol that it uses, or -1."""
    if isinstance(expression, int):
        return -1
    if expression[0] == "s":
        return order(expression[1])
    return max(last_symbol(operand, order) for operand in expression[1:])


def _texts(expressions: Sequence[Expression]) -> list[str]:
    """Python for each. Only numbers and the operators above can reach the text."""
    names: dict[Expression, str] = {}

    def text(expression: Expression) -> str:
        if isinstance(expression, int):
            return str(operator.index(expression))
        if expression in names:
            return names[expression]
        kind, *operands = expression
        if kind == "s":
            return f"s[{operator.index(operands[0])}]"
        parts = [*map(text, operands)]
        if kind == "//" and not (isinstance(operands[1], int) and operands[1]):
            kind = "floor_quotient"
        listed = "".join(f"{part}, " for part in parts)
        body = f"{_CALLS[kind]}({listed})" if kind in _CALLS else _INFIX[kind].join(parts)
        names[expression] = name = f"v{len(names)}"
        return f"({name} := {body})"

    return [*map(text, expressions)]


def _compiled(frame: str, body: str) -> Evaluator:
    function: Evaluator = eval(f"lambda s: {frame.format(body)}", dict(_FUNCTIONS))
    return function
