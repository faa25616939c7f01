"""Adapts an exported decoder to take tokens and caches, and to return the next token's logits."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.builder import Builder
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.source import Source, whole_caches
from gpuacc.graph import Network, Tensor, TensorInfo
from gpuacc.graph.sizes import same
from gpuacc.language.reader import LOGITS, TOKENS, Protocol
from gpuacc.layers import BlockFullyConnected, FullyConnected
from gpuacc.layers.elementwise import Elementwise

_SCALARS: dict[str, Callable[[int, int], int]] = {
    "use_cache_branch": lambda past, count: int(past > 0),
    "num_logits_to_keep": lambda past, count: 1,
    "logits_to_keep": lambda past, count: 1,
    "past_sequence_length": lambda past, count: past,
    "total_sequence_length": lambda past, count: past + count,
}
"""Inputs of one element, each as a function of the counts of cached and of new tokens."""
_DERIVED = ("attention_mask", "position_ids", "cache_position", *_SCALARS)
_CACHE_PREFIX = re.compile(r"(past|present)(_key_values?)?")


@dataclass(frozen=True)
class Description:
    """What the configs say of a decoder, beyond what its file does."""

    names: Mapping[str, str] = field(default_factory=dict)
    """Maps standard names, such as `input_ids`, to the file's own names."""
    cache_names: Mapping[str, str] = field(default_factory=dict)
    """Maps each cache's input name to its output name."""
    heads: int | None = None
    """The key-value heads of a cache, where the file leaves them open."""
    head_size: int | None = None
    short_rope_length: int | None = None


class Decoder(Source):
    """Adapts a decoder's source to the inputs and outputs that a `Reader` expects.

    Masks and positions follow from the sizes, so kernels compute them and no run sends them.
    """

    always_varies = True
    adapted: Source

    def __init__(self, file: Source, path: Path, description: Description) -> None:
        self.adapted = file
        self._names = {n: description.names.get(n, n) for n in (TOKENS, LOGITS, *_DERIVED)}
        pairs = _cache_pairs(file, description.cache_names, self._names.values())
        known = {*self._names.values(), *pairs}
        if unknown := [name for name in file.inputs if name not in known]:
            raise UnsupportedError(f"{path} takes {unknown[0]!r}, so it is no plain text decoder")
        caches = {name: _cache_info(path, name, file.inputs[name], description) for name in pairs}
        # The caches that grow come first, and then the states of a fixed size.
        pasts = sorted(caches, key=lambda name: not caches[name].is_dynamic)
        tokens, logits = file.inputs.get(self._names[TOKENS]), file.outputs.get(self._names[LOGITS])
        if not (tokens and logits and pasts and caches[pasts[0]].is_dynamic):
            raise UnsupportedError(
                f"{path} lacks {TOKENS}, {LOGITS} or a key-value cache; with Optimum, export it "
                "for the task text-generation-with-past"
            )
        self.inputs = {TOKENS: tokens.with_shape((1, None))} | {n: caches[n] for n in pasts}
        self.outputs = {LOGITS: TensorInfo((1, 1, None), logits.dtype)}
        self.outputs |= {pairs[name]: caches[name] for name in pasts}
        self.vocabulary = logits.shape[-1] if logits.rank == 3 else None
        """The number of logits, if the file gives it."""
        self.dimension_names = {TOKENS: [None, "tokens"]} | {
            name: ["context" if size is None else None for size in info.shape]
            for name, info in caches.items()
        }
        self.external_files = [path, *file.external_files]
        self.protocol = Protocol(
            tuple(self.inputs[name] for name in pasts),
            short_rope_length=file.short_rope_length or description.short_rope_length,
            takes_one_token=tokens.shape[1:] == (1,),
            # Optimum traced the cached branch with one token, so it may have no causal mask.
            takes_pieces="use_cache_branch" not in file.inputs,
        )

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        op = Builder(network, "decoder")
        tokens, cache, *_ = inputs.values()
        count, past = tokens.shape[1], cache.shape[self.protocol.time_axis]
        given = {self._names.get(name, name): tensor for name, tensor in inputs.items()}
        for role in _DERIVED:
            if info := self.adapted.inputs.get(self._names[role]):
                given[self._names[role]] = _derived(op, role, info, past, count)
        with whole_caches():
            results = dict(self.adapted.trace(network, given))
        return results | {LOGITS: _last_position(op, results[self._names[LOGITS]])}


class Float16Decoder(Decoder):
    """A decoder whose growing caches are float16 where its file has float32."""

    def __init__(self, file: Source, path: Path, description: Description) -> None:
        super().__init__(file, path, description)
        ends = zip([*self.inputs.items()][1:], [*self.outputs][1:], strict=True)
        self._narrowed: set[str] = set()
        for (past, info), present in ends:
            if info.is_dynamic and info.dtype == np.float32:
                self.inputs[past] = self.outputs[present] = TensorInfo(info.shape, np.float16)
                self._narrowed |= {past, present}
        self.protocol = replace(self.protocol, caches=(*self.inputs.values(),)[1:])

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        def cast(tensors: Mapping[str, Tensor], dtype: type[np.generic]) -> dict[str, Tensor]:
            return {
                name: Builder(network, f"{name}/cast").cast(x, dtype)
                if name in self._narrowed
                else x
                for name, x in tensors.items()
            }

        return cast(super().trace(network, cast(inputs, np.float32)), np.float16)


def _derived(op: Builder, role: str, declared: TensorInfo, past: int, count: int) -> Tensor:
    if role in _SCALARS:
        return op.reshaped(
            op.size(_SCALARS[role](past, count), declared.dtype), [1] * declared.rank
        )
    if role == "attention_mask":
        return op.full((1, past + count), 1, declared.dtype)
    positions = op.math("add", op.arange(count, declared.dtype), past)
    if declared.rank == 3:  # Multimodal rope has several rows, which are alike for text.
        return op.broadcast(positions, (declared.shape[0] or 1, 1, count))
    return op.reshaped(positions, (1, count)[2 - declared.rank :])


def _cache_pairs(file: Source, named: Mapping[str, str], others: Iterable[str]) -> dict[str, str]:
    """Maps the input name of each cache or state to its output name, in order of layers."""
    pairs = {a: b for a, b in named.items() if a in file.inputs and b in file.outputs}
    taken = {*others, *pairs, *pairs.values()}
    pasts = _by_layer(n for n in file.inputs if n.startswith("past") and n not in taken)
    presents = _by_layer(n for n in file.outputs if n.startswith("present") and n not in taken)
    by_suffix = {_CACHE_PREFIX.sub("", name, 1): name for name in presents}
    suffixes = [_CACHE_PREFIX.sub("", name, 1) for name in pasts]
    if by_suffix.keys() >= {*suffixes}:
        pairs |= {name: by_suffix[suffix] for name, suffix in zip(pasts, suffixes, strict=True)}
    elif len(pasts) == len(presents):  # Exporters list a layer's inputs and outputs in one order.
        pairs |= zip(pasts, presents, strict=True)
    return {name: pairs[name] for name in _by_layer(pairs)}


def _by_layer(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])


def _cache_info(
    path: Path, name: str, declared: TensorInfo, description: Description
) -> TensorInfo:
    """Returns a cache's info for a batch of 1, with only its time axis, if any, left open."""
    shape: list[Any] = list(declared.shape)
    if len(shape) >= 2:
        # At rank 5, the first axis tells the keys from the values.
        shape[1 if len(shape) == 5 else 0] = 1
    if len(shape) >= 4 and shape[-2] is None:
        shape[-3] = shape[-3] or description.heads
        shape[-1] = shape[-1] or description.head_size
    if len(shape) < 2 or shape.count(None) > 1:
        raise UnsupportedError(
            f"{path} leaves the heads or channels of {name!r} open, and no config gives them"
        )
    return declared.with_shape(shape)


def _last_position(op: Builder, x: Tensor) -> Tensor:
    """Slices the logits to the last token's, before the output layer where possible.

    The output layer is a fifth of the work for a prompt.
    """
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
