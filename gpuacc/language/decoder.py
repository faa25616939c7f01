"""An exported decoder as a model of one text: tokens and a cache in, the next logits out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from gpuacc.builder import Builder
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.source import Source
from gpuacc.graph import Network, Tensor, TensorInfo
from gpuacc.graph.sizes import same
from gpuacc.layers import BlockFullyConnected, FullyConnected
from gpuacc.layers.elementwise import Elementwise
from gpuacc.runtime.model_file import open_cached

TOKENS, LOGITS = "input_ids", "logits"
TIME = 2
"""The axis along which a cache grows."""
_DERIVED = ("attention_mask", "position_ids", "cache_position")


class Decoder(Source):
    """Masks and positions follow from the sizes, so kernels compute them and no run sends them."""

    always_varies = True
    adapted: Source

    def __init__(self, path: Path) -> None:
        self.adapted = file = open_cached(path)
        pasts, presents = _caches(file.inputs, "past"), _caches(file.outputs, "present")
        if unknown := [name for name in file.inputs if name not in (TOKENS, *_DERIVED, *pasts)]:
            raise UnsupportedError(f"{path} takes {unknown[0]!r}, so it is no plain text decoder")
        if not (
            pasts
            and len(pasts) == len(presents)
            and TOKENS in file.inputs
            and LOGITS in file.outputs
        ):
            raise UnsupportedError(
                f"{path} lacks {TOKENS}, {LOGITS} or a key-value cache; with Optimum, export it "
                "for the task text-generation-with-past"
            )
        self.inputs = {TOKENS: file.inputs[TOKENS].with_shape((1, None))}
        self.outputs = {LOGITS: TensorInfo((1, 1, None), file.outputs[LOGITS].dtype)}
        for past, present in zip(pasts, presents, strict=True):
            _, groups, _, depth = file.inputs[past].shape
            if groups is None or depth is None:
                raise UnsupportedError(f"{path} leaves the heads or channels of {past!r} open")
            self.inputs[past] = file.inputs[past].with_shape((1, groups, None, depth))
            self.outputs[present] = self.inputs[past]
        self.dimension_names = {TOKENS: [None, "tokens"]}
        self.dimension_names |= {name: [None, None, "context", None] for name in pasts}
        self.external_files = [path, *file.external_files]

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        op, declared = Builder(network, "decoder"), self.adapted.inputs
        tokens, cache, *_ = inputs.values()
        count, past = tokens.shape[1], cache.shape[TIME]
        given = dict(inputs)
        for name in (name for name in _DERIVED if name in declared):
            dtype = declared[name].dtype
            if name == "attention_mask":
                given[name] = op.full((1, past + count), 1, dtype)
            else:
                positions = op.math("add", op.arange(count, dtype), past)
                given[name] = op.reshaped(positions, (1, count)[2 - declared[name].rank :])
        results = dict(self.adapted.trace(network, given))
        return results | {LOGITS: _last_position(op, results[LOGITS])}


def _caches(ends: Mapping[str, TensorInfo], prefix: str) -> list[str]:
    """By layer. Every exporter lists a layer's inputs and outputs in one order."""
    names = [name for name, info in ends.items() if name.startswith(prefix) and info.rank == 4]
    return sorted(names, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])


def _last_position(op: Builder, x: Tensor) -> Tensor:
    """The output layer is a fifth of a prompt's work, so it is applied after the cut."""
    if x.info.rank != 3 or same(x.shape[1], 1):
        return x
    node = x.producer
    if node and isinstance(node.layer, FullyConnected | BlockFullyConnected):
        last = op.sliced(node.inputs[0], 1, slice(-1, None))
        return op.network.add(node.layer, last, *node.inputs[1:], name=node.name)
    if (
        node
        and isinstance(node.layer, Elementwise)
        and sum(not t.is_static for t in node.inputs) == 1
    ):
        operands = (_last_position(op, tensor) for tensor in node.inputs)
        return op.network.add(node.layer, *operands, name=node.name)
    return op.sliced(x, 1, slice(-1, None))
