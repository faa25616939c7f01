"""Makes one kernel of those that differ only in their sizes, which spares a driver much compiling.

Sizes reach a kernel's body between marks. Those on which its kin agree become plain numbers again,
and the others arguments.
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
    """Each body with `size_n` for its nth new argument, and their values.

    Only bodies of one kind are kin, and `None` has no kin.
    """
    pieces = [_MARKED.split(body) for body in bodies]
    families: defaultdict[Hashable, list[list[str]]] = defaultdict(list)
    for own, kind in zip(pieces, kinds, strict=True):
        families[kind, *own[::2]].append(own[1::2])

    def settled(own: list[str], kind: Hashable | None) -> tuple[str, Sizes]:
        columns = list(zip(*families[kind, *own[::2]], strict=True))
        values = {
            column: n for column, n in zip(columns, own[1::2], strict=True) if len({*column}) > 1
        }
        if kind is None or len(values) > MOST_SIZES:
            return "".join(own), []
        names = {column: f"size_{n}" for n, column in enumerate(values)}
        own[1::2] = [names.get(column, column[0]) for column in columns]
        return "".join(own), [*map(int, values.values())]

    return [*map(settled, pieces, kinds)]
