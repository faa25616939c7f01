"""Recognises key-value caches: inputs that a model only extends, attends to, and gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Layer, Network, Node, Tensor
from gpuacc.graph.sizes import same
from gpuacc.layers import Attention, Cast, Concat
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite

TIME_AXIS = 2
"""The axis along which a cache of [batch, group, time, channel] grows."""


@dataclass(frozen=True)
class Cache:
    """The keys or the values of one attention layer."""

    past: str
    """The name of the network's input that holds the cache."""
    present: str
    """The name of the network's output that holds the extended cache."""
    reader: Node
    is_one_token: bool
    """Whether the reader has one query, which sees the one new row of both of its caches."""


def keep_caches_narrow(network: Rewritten) -> Rewritten:
    """Extends a float16 cache as it is, where a model widens it to add float32 rows.

    Attention then sees the new rows in float16 too, as later runs will.
    """

    def narrow(x: Tensor) -> Tensor | None:
        is_widened = (
            x.producer and isinstance(x.producer.layer, Cast) and x.info.dtype == np.float32
        )
        source = x.producer.inputs[0] if x.producer and is_widened else None
        return source if source and source.info.dtype == np.float16 else None

    def is_extension(layer: Layer, inputs: Sequence[Tensor]) -> bool:
        past = narrow(inputs[0]) if isinstance(layer, Concat) and len(inputs) == 2 else None
        return past is not None and past.producer is None and not past.is_static

    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        if is_extension(layer, inputs) and (past := narrow(inputs[0])):
            return graph.cast(graph.add(layer, past, graph.cast(inputs[1], np.float16)), np.float32)
        if isinstance(layer, Cast) and layer.infer([inputs[0].info]).dtype == np.float16:
            return narrow(inputs[0])
        if isinstance(layer, Attention):
            keys, values = map(narrow, inputs[1:3])
            return keys and values and graph.add(layer, inputs[0], keys, values, *inputs[3:])
        return None

    has_any = any(n.inputs and is_extension(n.layer, n.inputs) for n in network.live_nodes())
    return rewrite(network, rule) if has_any else network


def growing_caches(network: Network) -> list[Cache]:
    """Returns the caches that can grow in place, since nothing else reads the past."""
    uses = network.use_counts()
    inputs = {tensor: name for name, tensor in network.inputs.items()}
    outputs = {tensor: name for name, tensor in network.outputs.items()}

    def extension(present: Tensor) -> Node | None:
        node = present.producer
        if not (node and isinstance(node.layer, Concat) and node.layer.axis % 4 == TIME_AXIS):
            return None
        is_past = len(node.inputs) == 2 and node.inputs[0] in inputs and uses[node.inputs[0]] == 1
        return node if is_past and present in outputs and uses[present] == 2 else None

    caches = []
    for reader in network.live_nodes():
        if not isinstance(reader.layer, Attention):
            continue
        keys, values = map(extension, reader.inputs[1:3])
        if not (keys and values):
            continue
        counts = (x.shape[TIME_AXIS] for x in (reader.inputs[0], keys.inputs[1], values.inputs[1]))
        first = reader.layer.first_position
        sees_last = first is None or same(first, keys.inputs[0].shape[TIME_AXIS])
        is_one_token = sees_last and all(same(count, 1) for count in counts)
        for node in (keys, values):
            caches.append(Cache(inputs[node.inputs[0]], outputs[node.output], reader, is_one_token))
    return caches
