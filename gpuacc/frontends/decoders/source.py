"""Builds the network of every family of decoders, from its architecture and its weights."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.frontends.decoders.architecture import EMBEDDING, FINAL_NORM, OUTPUT, Architecture
from gpuacc.frontends.decoders.rope import Rope
from gpuacc.frontends.decoders.weights import (
    MappedFile,
    PackedWeights,
    Stored,
    can_quantize,
    quantized,
)
from gpuacc.frontends.source import Operation, Source
from gpuacc.frontends.validation import require_indices
from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo
from gpuacc.graph.nodes import LazyConstant
from gpuacc.quant.formats import WeightFormat

_TOKENS, _LOGITS = "input_ids", "logits"


class DecoderSource(Source):
    """Has the inputs and outputs of an exported decoder: tokens and caches, logits and caches."""

    def __init__(
        self,
        origin: str,
        architecture: Architecture,
        weights: Mapping[str, Stored],
        files: Sequence[MappedFile],
        bits: int | None,
    ) -> None:
        if bits not in (None, 4, 8):
            raise InputError(f"bits is {bits!r}, not 4 or 8")
        _check_weights(origin, architecture, weights)
        self.architecture, self.files, self.bits = architecture, files, bits
        self._weights, self._lock = weights, threading.Lock()
        self._matrices: dict[str, tuple[WeightFormat | None, list[Tensor]]] = {}
        # A GEMM asks for the codes of up to three matrices, and then for each of their tables.
        self._recently_packed = lru_cache(3)(partial(_packed, weights))
        cache = TensorInfo((1, architecture.groups, None, architecture.head_size))
        ends = [f"{n}.{end}" for n in range(len(architecture.windows)) for end in ("key", "value")]
        self.inputs = {_TOKENS: TensorInfo((1, None), np.int32)}
        self.inputs |= {f"past_key_values.{end}": cache for end in ends}
        self.outputs = {_LOGITS: TensorInfo((1, 1, architecture.vocabulary))}
        self.outputs |= {f"present.{end}": cache for end in ends}
        self.external_files = [file.path.resolve() for file in files]
        self.short_rope_length = architecture.rope.short_length

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        for file in self.files:
            file.require_unchanged()
        return _Tracer(self, network, inputs).outputs()

    def release(self) -> None:
        """Frees the weights that were converted. A later trace converts them again."""
        self._matrices = {}
        self._recently_packed.cache_clear()

    def has(self, name: str) -> bool:
        return name in self._weights

    def vector(self, name: str) -> Tensor:
        return Tensor.of(self._weights[name].floats())

    def matrix(self, name: str) -> tuple[WeightFormat | None, list[Tensor]]:
        """Returns a matrix's format and its parts, or no format and the matrix itself."""
        with self._lock:
            if (known := self._matrices.get(name)) is None:
                known = self._matrices[name] = self._converted(name)
            return known

    def _converted(self, name: str) -> tuple[WeightFormat | None, list[Tensor]]:
        stored, bits = self._weights[name], 0
        sample = (stored.read_first_row or stored.read)()
        if not isinstance(sample, PackedWeights):
            if not (self.bits and can_quantize(sample)):
                return None, [Tensor.of(sample)]
            # An error in these two reaches the logits directly, so they keep 8 bits.
            bits = 8 if name in (EMBEDDING, OUTPUT) else self.bits
            sample = quantized(sample[:1], bits)
        packed = partial(self._recently_packed, name, bits)

        def part(position: int, row: Array) -> Tensor:
            info = TensorInfo((stored.shape[0], *row.shape[1:]), row.dtype)
            return LazyConstant(info, lambda: packed().parts[position])

        return sample.format, [part(*pair) for pair in enumerate(sample.parts)]


def _packed(weights: Mapping[str, Stored], name: str, bits: int) -> PackedWeights:
    values = weights[name].read()
    return values if isinstance(values, PackedWeights) else quantized(values, bits)


def _check_weights(origin: str, architecture: Architecture, weights: Mapping[str, Stored]) -> None:
    """A weight that no layer reads would be a part of the model that is silently left out."""
    shapes: dict[str, Shape] = {OUTPUT: (architecture.vocabulary, architecture.width)}
    for name, shape in architecture.weight_shapes():
        if name not in weights:
            raise ModelError(f"{origin} lacks the weights {name}")
        shapes[name] = shape
        if name.startswith("blk.") and len(shape) == 2:
            shapes[name.removesuffix("weight") + "bias"] = shape[:1]
    for name, stored in weights.items():
        if name not in shapes:
            raise UnsupportedError(f"{origin} has the weights {name}, which its family has not")
        if stored.shape != shapes[name]:
            raise ModelError(
                f"{origin} has {name} as {list(stored.shape)}, but describes {list(shapes[name])}"
            )


class _Tracer:
    """Adds one run's layers, each under the name of its weights."""

    def __init__(self, source: DecoderSource, network: Network, inputs: Mapping[str, Tensor]):
        self._source, self._network, self._inputs = source, network, inputs
        self._model = source.architecture
        self._count = inputs[_TOKENS].shape[1]
        self._past = inputs["past_key_values.0.key"].shape[2]
        self._presents: dict[str, Tensor] = {}
        self._rotation = cache(self._new_rotation)

    def outputs(self) -> dict[str, Tensor]:
        model, x = self._model, self._embedded()
        for layer in range(len(model.windows)):
            x = self._added(x, self._attention(x, layer), f"blk.{layer}.post_attention_norm")
            x = self._added(x, self._mlp(x, f"blk.{layer}"), f"blk.{layer}.post_ffw_norm")
        op = self._op("output")
        last = self._normalized(op.sliced(x, 1, slice(-1, None)), FINAL_NORM)
        logits = self._product(op, last, OUTPUT if self._source.has(OUTPUT) else EMBEDDING)
        if cap := model.logit_softcap:
            logits = op.add(layers.Activation("scaled_tanh", cap, 1 / cap), logits)
        return {_LOGITS: logits, **self._presents}

    def _op(self, name: str, *operands: Tensor) -> Operation:
        return Operation(self._network, name.removesuffix(".weight"), [*operands])

    def _embedded(self) -> Tensor:
        op = self._op(EMBEDDING, self._inputs[_TOKENS])
        require_indices(op, 0, self._model.vocabulary)
        form, parts = self._source.matrix(EMBEDDING)
        rows = [op.gather(part, op[0], 0) for part in parts]
        if form:
            codes, scales, *tables = rows
            scales = op.cast(scales, np.float32)  # The first table's type is the result's.
            x = op.add(layers.DequantizeBlocks(format=form), codes, scales, *tables)
        else:
            x = op.cast(rows[0], np.float32)
        is_scaled = self._model.family.scales_embedding
        return op.math("mul", x, math.sqrt(self._model.width)) if is_scaled else x

    def _attention(self, x: Tensor, layer: int) -> Tensor:
        model, block = self._model, f"blk.{layer}"
        x, op = self._normalized(x, f"{block}.attn_norm"), self._op(f"{block}.attention")
        counts = {"attn_q": model.heads, "attn_k": model.groups, "attn_v": model.groups}
        widths = {name: count * model.head_size for name, count in counts.items()}
        projections = self._projections(x, block, widths, "attn_qkv")
        q, k, v = (
            op.reshaped(y, (1, self._count, count, model.head_size))
            for y, count in zip(projections, counts.values(), strict=True)
        )
        if model.family.normalizes_heads:
            q = self._normalized(q, f"{block}.attn_q_norm")
            k = self._normalized(k, f"{block}.attn_k_norm")
        q, k, v = (op.moved(y, 2, 1) for y in (q, k, v))
        rope = model.window_rope if model.windows[layer] else model.rope
        rotary = layers.RotaryEmbedding(interleaved=rope.is_interleaved)
        q, k = (op.add(rotary, y, *self._rotation(rope)) for y in (q, k))
        k, v = self._cached(op, k, f"{layer}.key"), self._cached(op, v, f"{layer}.value")
        attention = layers.Attention(
            scale=model.attention_scale,
            first_position=self._past,
            window=model.windows[layer],
            softcap=model.attention_softcap,
        )
        y = op.reshaped(op.add(attention, q, k, v), (1, self._count, widths["attn_q"]))
        return self._linear(y, f"{block}.attn_output")

    def _cached(self, op: Operation, new: Tensor, name: str) -> Tensor:
        past = self._inputs[f"past_key_values.{name}"]
        present = op.add(layers.Concat(2), past, new)
        self._presents[f"present.{name}"] = present
        return present

    def _new_rotation(self, rope: Rope) -> tuple[Tensor, Tensor]:
        """Returns the cosines and sines of the new positions. A table of all would be vast."""
        op, frequencies = self._op("rope"), rope.frequencies
        if rope.short_length and self._past + self._count > rope.short_length:
            frequencies = np.asarray(rope.long_frequencies)
        by_channel = frequencies.repeat(2) if rope.is_interleaved else np.tile(frequencies, 2)
        positions = op.math("add", op.arange(self._count, np.int32), self._past)
        angles = op.math("mul", op.expanded(op.cast(positions, np.float32), 1), by_channel)
        cosines, sines = (
            op.math("mul", op.math(f, angles), rope.magnitude) for f in ("cos", "sin")
        )
        return cosines, sines

    def _mlp(self, x: Tensor, block: str) -> Tensor:
        x, op = self._normalized(x, f"{block}.ffn_norm"), self._op(f"{block}.ffn")
        widths = dict.fromkeys(("ffn_gate", "ffn_up"), self._model.mlp_width)
        gate, up = self._projections(x, block, widths, "ffn_up")
        if self._model.family.activation == "silu":
            gate = op.math("mul", gate, op.math("sigmoid", gate))
        else:
            gate = op.math(self._model.family.activation, gate)
        return self._linear(op.math("mul", gate, up), f"{block}.ffn_down")

    def _added(self, x: Tensor, result: Tensor, norm: str) -> Tensor:
        if self._model.family.normalizes_results:
            result = self._normalized(result, norm)
        return self._op(norm.replace("post_", "").replace("norm", "residual")).math(
            "add", x, result
        )

    def _projections(
        self, x: Tensor, block: str, widths: Mapping[str, int], fused: str
    ) -> Sequence[Tensor]:
        if not self._model.family.is_fused:
            return [self._linear(x, f"{block}.{name}") for name in widths]
        joined = self._linear(x, f"{block}.{fused}")
        splitter = layers.Splitter(2, tuple(widths.values()))
        return self._op(f"{block}.{fused}.split").add_all(splitter, joined)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        op, bias = self._op(name), f"{name}.bias"
        y = self._product(op, x, f"{name}.weight")
        return op.math("add", y, self._source.vector(bias)) if self._source.has(bias) else y

    def _product(self, op: Operation, x: Tensor, weights: str) -> Tensor:
        form, parts = self._source.matrix(weights)
        if form:
            return op.add(layers.BlockFullyConnected(format=form, may_round_input=True), x, *parts)
        return op.add(layers.FullyConnected(), x, *parts)

    def _normalized(self, x: Tensor, name: str) -> Tensor:
        gains = self._source.vector(name.removesuffix(".weight") + ".weight")
        return self._op(name).add(layers.RmsNormalization(epsilon=self._model.epsilon), x, gains)
