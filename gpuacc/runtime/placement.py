"""Gives each layer to the first backend that supports it."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Sequence

from gpuacc.backends.base import Backend
from gpuacc.devices.resources import total_memory
from gpuacc.errors import DeviceError, InputError, UnsupportedError
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import as_key, current
from gpuacc.layers.size_tensors import FromSizes
from gpuacc.module.format import Placed


def is_copied(node: Node) -> bool:
    """Whether a node depends only on constants and sizes, so partitions can each have a copy."""
    return node.is_static or isinstance(node.layer, FromSizes)


def place(network: Network, backends: Sequence[Backend]) -> dict[Node, Placed]:
    from gpuacc.passes.large_weights import has_constant_weights  # A cached start needs no pass.

    nodes, unread = network.live_nodes(), network.use_counts()
    known: dict[object, list[str]] = {}

    def refusals_of(backend: Backend, node: Node) -> list[str]:
        layer, infos = node.layer, node.infos
        if has_constant_weights(node):
            infos = tuple(backend.weights_to_plan(layer, infos))
        key = backend, as_key((layer, infos))
        if key not in known:
            known[key] = [] if layer.is_control else backend.refusals(layer, infos)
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


def require_room(network: Network, backends: Sequence[Backend]) -> None:
    """Refuses weights that the host and the devices cannot hold together, before any is read."""
    devices = {backend.device for backend in backends if backend.device}
    apart = (d.profile.global_memory for d in devices if not d.profile.shares_host_memory)
    if (room := total_memory()) is None:
        return
    room += sum(apart)
    read = (tensor for node in network.live_nodes() for tensor in node.inputs)
    needed = sum(tensor.info.nbytes for tensor in set(read) if tensor.is_constant)
    if needed > room:
        raise DeviceError(
            f"the model's weights take {needed:,} bytes, but this machine has {room:,} bytes of "
            "memory; try a smaller or a quantized model"
        )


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
