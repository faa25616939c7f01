"""Gives each layer to the first backend that supports it."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Sequence

from gpuacc.backends.base import Backend
from gpuacc.errors import InputError, UnsupportedError
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import as_key, current
from gpuacc.layers.size_tensors import FromSizes
from gpuacc.module.format import Placed


def is_copied(node: Node) -> bool:
    """Whether a node depends only on constants and sizes, so partitions can each have a copy."""
    return node.is_static or isinstance(node.layer, FromSizes)


def place(network: Network, backends: Sequence[Backend]) -> dict[Node, Placed]:
    nodes, unread = network.live_nodes(), network.use_counts()
    known: dict[object, list[str]] = {}

    def refusals_of(backend: Backend, node: Node) -> list[str]:
        key = backend, as_key((node.layer, node.infos))
        if key not in known:
            known[key] = [] if node.layer.is_control else backend.refusals(node.layer, node.infos)
        return known[key]

    placed: dict[Node, Placed] = {}
    weights: dict[Backend, set[Tensor]] = {backend: set() for backend in backends}
    weight_bytes: Counter[Backend] = Counter()
    peaks = dict.fromkeys(backends, 0)
    live_bytes = sum(tensor.info.nbytes for tensor in network.inputs.values())

    for node in (node for node in nodes if not is_copied(node)):
        live_bytes += sum(tensor.info.nbytes for tensor in node.outputs)
        refusals: dict[str, list[str]] = {}
        chosen = None
        for backend in backends:
            added = {t for t in node.inputs if t.is_static and t not in weights[backend]}
            held = weight_bytes[backend] + sum(tensor.info.nbytes for tensor in added)
            reasons = refusals_of(backend, node)
            if reasons := reasons + backend.memory_refusals(current(held + live_bytes)):
                refusals[backend.name] = reasons
                continue
            chosen, weight_bytes[backend] = backend.name, held
            weights[backend] |= added
            peaks[backend] = max(peaks[backend], held + live_bytes, key=current)
            break
        placed[node] = Placed(node.name, node.layer.kind, chosen, refusals)
        unread.subtract(node.inputs)
        done = {t for t in (*node.inputs, *node.outputs) if not (unread[t] or t.is_static)}
        live_bytes -= sum(t.info.nbytes for t in done if not (t.producer and is_copied(t.producer)))
    for backend, peak in peaks.items():
        backend.memory_refusals(peak)  # Adds one guard, so that a far larger shape is placed again.

    # A layer on constants is evaluated once, at load, for the backend that reads its result.
    readers: dict[Tensor, str | None] = {}
    for node in reversed(nodes):
        if is_copied(node):
            reader = next((readers[t] for t in node.outputs if readers.get(t)), backends[0].name)
            placed[node] = Placed(node.name, node.layer.kind, reader, {})
        readers.update(dict.fromkeys(node.inputs, placed[node].backend))
    return {node: placed[node] for node in nodes}


def require_placed(rows: Sequence[Placed]) -> None:
    lines = [
        f"{row.kind} layer {row.name!r} on {backend}: {reason}"
        for row in rows
        if row.backend is None
        for backend, reasons in row.refusals.items()
        for reason in reasons
    ]
    if lines:
        raise UnsupportedError("\n  ".join(["some layers fit none of the backends:", *lines]))


def layer_names(names: Collection[str]) -> tuple[str, ...]:
    """Accepts one name as well as a collection of names."""
    return (names,) if isinstance(names, str) else tuple(names)


def require_layers(names: Collection[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            hint = "".join(f"; is it {n!r}?" for n in difflib.get_close_matches(name, known, 1))
            raise InputError(f"the model has no layer named {name!r}{hint}")
