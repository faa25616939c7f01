"""Gives each layer to the first backend that supports it."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from gpuacc.backends.base import Backend
from gpuacc.errors import InputError, UnsupportedError
from gpuacc.graph import Layer, Network, Node, Tensor, TensorInfo, limits


@dataclass(frozen=True, slots=True)
class Placed:
    """Where one layer runs, and why not on the backends that were preferred."""

    name: str
    kind: str
    backend: str | None
    """`None` if every backend refused. Such a model does not load."""
    refusals: dict[str, list[str]]


def place(network: Network, backends: Sequence[Backend]) -> dict[Node, Placed]:
    nodes, unread = network.live_nodes(), network.use_counts()
    examine = cache(_examine)
    placed: dict[Node, Placed] = {}
    weights: dict[Backend, set[Tensor]] = {backend: set() for backend in backends}
    weight_bytes: Counter[Backend] = Counter()
    unrolled: Counter[Backend] = Counter()
    live_bytes = sum(tensor.info.nbytes for tensor in network.inputs.values())

    for node in (node for node in nodes if not node.is_static):
        live_bytes += sum(tensor.info.nbytes for tensor in node.outputs)
        refusals: dict[str, list[str]] = {}
        chosen = None
        for backend in backends:
            added = {t for t in node.inputs if t.is_static and t not in weights[backend]}
            held = weight_bytes[backend] + sum(tensor.info.nbytes for tensor in added)
            reasons, layers = examine(backend, node.layer, node.infos)
            # The other half is room for what the backend makes of the remaining layers.
            if layers and unrolled[backend] + layers > (most := limits.MOST_STEPS // 2):
                reasons = [f"the model's recurrent layers would unroll to over {most:,} layers"]
            if reasons := reasons + backend.memory_refusals(held + live_bytes):
                refusals[backend.name] = reasons
                continue
            chosen, weight_bytes[backend] = backend.name, held
            weights[backend] |= added
            unrolled[backend] += layers
            break
        placed[node] = Placed(node.name, node.layer.kind, chosen, refusals)
        unread.subtract(node.inputs)
        done = {t for t in (*node.inputs, *node.outputs) if not (unread[t] or t.is_static)}
        live_bytes -= sum(tensor.info.nbytes for tensor in done)

    # A layer on constants is evaluated once, at load, for the backend that reads its result.
    readers: dict[Tensor, str | None] = {}
    for node in reversed(nodes):
        if node.is_static:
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
    """One bare name is not its letters."""
    return (names,) if isinstance(names, str) else tuple(names)


def require_layers(names: Collection[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            hint = "".join(f"; is it {n!r}?" for n in difflib.get_close_matches(name, known, 1))
            raise InputError(f"the model has no layer named {name!r}{hint}")


def _examine(backend: Backend, layer: Layer, inputs: Sequence[TensorInfo]) -> tuple[list[str], int]:
    reasons = backend.refusals(layer, inputs)
    return reasons, 0 if reasons else backend.unrolled_layers(layer, inputs)
