"""Reads a decoder's architecture from the metadata of a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders.architecture import (
    EMBEDDING,
    Architecture,
    Family,
    family_of,
    windows_of,
)
from gpuacc.frontends.decoders.gguf_file import Gguf
from gpuacc.frontends.decoders.rope import Rope, rope_of
from gpuacc.frontends.decoders.source import DecoderSource
from gpuacc.frontends.decoders.weights import Stored
from gpuacc.frontends.source import reading

_DIVISORS, _SHORT, _LONG = (
    f"{name}.weight" for name in ("rope_freqs", "rope_factors_short", "rope_factors_long")
)
_ROPE_KEYS = {
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "attention_factor": "rope.scaling.yarn_attn_factor",
}
_READ_KEYS = {
    *_ROPE_KEYS.values(),
    *("block_count", "context_length", "embedding_length", "feed_forward_length"),
    *("attn_logit_softcapping", "final_logit_softcapping"),
    *("attention.head_count", "attention.head_count_kv", "attention.key_length"),
    *("attention.layer_norm_rms_epsilon", "attention.sliding_window"),
    *("attention.sliding_window_pattern", "rope.dimension_count", "rope.freq_base"),
    *("rope.freq_base_swa", "rope.scale_linear", "rope.scaling.attn_factor"),
    # The weights' shapes settle these two, and the last only describes the training.
    *("vocab_size", "attention.value_length", "rope.scaling.finetuned"),
}
_LAYERS_OF_GEMMA_27B = {"gemma2": 46, "gemma3": 62}
"""These scale their scores by the model's width over its heads, which their files do not say."""


def own_keys(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of the file's architecture, without its name before them."""
    prefix = f"{metadata.get('general.architecture')}."
    return {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}


def read_decoder(file: Gguf, bits: int | None) -> DecoderSource:
    name, origin = file.metadata.get("general.architecture"), str(file.files[0].path)
    family, keys = family_of(name, origin), own_keys(file.metadata)
    for key, value in keys.items():
        is_neutral = np.array_equal(value, key == "attention.causal")
        if key not in _READ_KEYS and not is_neutral:
            raise UnsupportedError(f"{origin} sets {name}.{key}, which is unsupported")
    if EMBEDDING not in file.tensors:
        raise ModelError(f"{origin} lacks the weights {EMBEDDING}")
    with reading(origin):
        architecture = _architecture(str(name), family, keys, file.tensors)
    weights = {n: t for n, t in file.tensors.items() if n not in (_DIVISORS, _SHORT, _LONG)}
    return DecoderSource(origin, architecture, weights, file.files, bits)


def _architecture(
    name: str, family: Family, keys: Mapping[str, Any], tensors: Mapping[str, Stored]
) -> Architecture:
    layers, width = keys["block_count"], keys["embedding_length"]
    heads = keys["attention.head_count"]
    head_size = keys.get("attention.key_length", width // heads)
    channels = keys.get("rope.dimension_count", head_size)
    if layers > len(tensors) or channels > max(tensor.shape[0] for tensor in tensors.values()):
        raise ModelError("it describes more weights than it has")
    window_rope = rope = _rope(name, keys, tensors, channels)
    if name == "gemma3":
        window_rope = rope_of({"rope_theta": keys.get("rope.freq_base_swa", 1e4)}, channels, 0)
    is_27b = _LAYERS_OF_GEMMA_27B.get(name) == layers
    return Architecture(
        family,
        vocabulary=tensors[EMBEDDING].shape[0],
        width=width,
        mlp_width=keys["feed_forward_length"],
        heads=heads,
        groups=keys.get("attention.head_count_kv", heads),
        head_size=head_size,
        windows=_windows(name, family, keys),
        rope=rope,
        window_rope=window_rope,
        epsilon=float(keys["attention.layer_norm_rms_epsilon"]),
        attention_scale=(width // heads if is_27b else head_size) ** -0.5,
        attention_softcap=float(keys.get("attn_logit_softcapping", 0)),
        logit_softcap=float(keys.get("final_logit_softcapping", 0)),
    )


def _windows(name: str, family: Family, keys: Mapping[str, Any]) -> tuple[int, ...]:
    window = int(keys.get("attention.sliding_window", 4096 if name == "gemma2" else 0))
    pattern = keys.get("attention.sliding_window_pattern", family.global_every)
    if isinstance(pattern, np.ndarray):
        return tuple(window * bool(pattern[layer] > 0) for layer in range(keys["block_count"]))
    return windows_of(keys["block_count"], window, pattern)


def _rope(name: str, keys: Mapping[str, Any], tensors: Mapping[str, Stored], channels: int) -> Rope:
    parameters = {own: keys[key] for own, key in _ROPE_KEYS.items() if key in keys}
    parameters["rope_theta"] = keys.get("rope.freq_base", 1e4)
    parameters["factor"] = parameters.get("factor") or keys.get("rope.scale_linear") or 1
    if parameters.setdefault("rope_type", "linear") == "none":
        parameters["rope_type"] = "default"
    if _LONG in tensors:
        parameters |= {"rope_type": "longrope", "attention_factor": 1}
        parameters["short_factor"] = tensors[_SHORT].floats()
        parameters["long_factor"] = tensors[_LONG].floats()
    rope = rope_of(parameters, channels, keys["context_length"])
    return replace(
        rope,
        frequencies=rope.frequencies / (tensors[_DIVISORS].floats() if _DIVISORS in tensors else 1),
        magnitude=rope.magnitude * float(keys.get("rope.scaling.attn_factor", 1)),
        # The converter reorders the rows of Llama's Q and K, so that a pair is two neighbours.
        is_interleaved=name == "llama",
    )
