"""Makes one kernel of those that differ only in their sizes, which spares a driver much compiling.

A kernel's body is rendered with each size between marks. Where bodies differ only in those, a size
on which they all agree becomes a plain number again, and any other becomes an argument.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

_MARKED = re.compile(r"«(\d+)»")
MOST_SIZES = 24

Sizes = list[int]


def marked(size: int) -> str:
    return f"«{size}»"


def shared(bodies: Sequence[str], kinds: Sequence[Hashable | None]) -> list[tuple[str, Sizes]]:
    """Returns each body with `size_n` for its nth new argument, and those arguments' values.

    Only bodies of one kind may share a kernel, and those of the kind `None` never do.
    """
    pieces = [_MARKED.split(body) for body in bodies]
    families: defaultdict[Hashable, list[list[str]]] = defaultdict(list)
    for own, kind in zip(pieces, kinds, strict=True):
        families[kind, *own[::2]].append(own[1::2])

    def settled(own: list[str], kind: Hashable | None) -> tuple[str, Sizes]:
        columns = list(zip(*families[kind, *own[::2]], strict=True))
        pairs = zip(columns, own[1::2], strict=True)
        values = {column: size for column, size in pairs if len({*column}) > 1}
        if kind is None or len(values) > MOST_SIZES:
            return "".join(own), []
        names = {column: f"size_{n}" for n, column in enumerate(values)}
        own[1::2] = [names.get(column, column[0]) for column in columns]
        return "".join(own), [*map(int, values.values())]

    return [*map(settled, pieces, kinds)]
