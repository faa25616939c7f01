"""Sorts a graph's nodes. ONNX requires it, but tools such as float16 converters do not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gpuacc.errors import ModelError


def topological_order(reads: Sequence[Iterable[str]], writers: Mapping[str, int]) -> list[int]:
    """Returns the nodes' positions in topological order.

    Nodes that are in order keep their order.
    """
    placed: dict[int, None] = {}
    for first in range(len(reads)):
        # A depth-first stack of nodes, each with the input names that it has yet to visit.
        waiting = {} if first in placed else {first: iter(reads[first])}
        while waiting:
            node, names = next(reversed(waiting.items()))
            name = next((n for n in names if n in writers and writers[n] not in placed), None)
            if name is None:
                placed[node] = None
                waiting.popitem()
            elif writers[name] in waiting:
                raise ModelError(f"the graph has a cycle: tensor {name!r} depends on itself")
            else:
                waiting[writers[name]] = iter(reads[writers[name]])
    return list(placed)
