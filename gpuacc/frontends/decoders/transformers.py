"""Reads a decoder as transformers saves it: a config, and weights in safetensors files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders import safetensors
from gpuacc.frontends.decoders.architecture import (
    EMBEDDING,
    OUTPUT,
    Architecture,
    Family,
    family_of,
    windows_of,
)
from gpuacc.frontends.decoders.rope import Rope, rope_of
from gpuacc.frontends.decoders.source import DecoderSource
from gpuacc.frontends.decoders.weights import Stored
from gpuacc.frontends.source import reading
from gpuacc.graph import Array

_USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048}
_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 50, "final_logit_softcapping": 30},
    "gemma3": _GEMMA | {"rope_theta": 1e6, "max_position_embeddings": 131072},
    "phi3": {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096},
}
"""What transformers takes for a key that a config leaves out."""
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh"}

_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "qkv")},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in ("q", "k")},
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    "mlp.gate_up_proj": "ffn_up",
}
_NAMES_WITH_RESULT_NORMS = _NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_NAME = re.compile(r"(?:(?:language_)?model\.)*(?:layers\.(\d+)\.)?(.*)\.(weight|bias)")
_UNUSED = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\..*|.*rotary_emb\.inv_freq")
"""Gemma 3's weights for pictures, and frequencies that old versions saved."""


def family_name(config: Mapping[str, Any]) -> str:
    return str(config.get("model_type")).removesuffix("_text")


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the text model's config, with transformers' defaults for the keys that it lacks."""
    text = config.get("text_config")
    defaults = _DEFAULTS.get(family_name(config), {})
    given = {**config, **(text if isinstance(text, dict) else {})}
    return {**_USUAL, **defaults, **given, "model_type": family_name(config)}


def read_decoder(
    folder: Path, config: Mapping[str, Any], index: Mapping[str, Any], bits: int | None
) -> DecoderSource:
    """Takes the folder's config.json and its index of shards, which is empty if it has none."""
    config, origin = with_defaults(config), folder / "config.json"
    family = family_of(config["model_type"], origin)
    if config.get("quantization_config") or config.get("quantization"):
        raise UnsupportedError(
            f"{folder} has weights that another tool quantized; use the original model with "
            "`bits`, or a GGUF file"
        )
    files, weights = safetensors.mapped_files(folder, index), {}
    for name, stored in (tensor for file in files for tensor in safetensors.tensors_of(file)):
        if not _UNUSED.fullmatch(name):
            own = _own_name(name, family)
            # Gemma stores each gain of a normalization less 1.
            is_offset = family.scales_embedding and own.endswith("norm.weight")
            weights[own] = Stored(stored.shape, partial(_plus_one, stored)) if is_offset else stored
    if config.get("tie_word_embeddings"):
        weights.pop(OUTPUT, None)
    elif OUTPUT not in weights:
        raise ModelError(f"{folder} lacks lm_head.weight, and its config ties it to no embedding")
    if EMBEDDING not in weights:
        raise ModelError(f"{folder} lacks embed_tokens.weight")
    with reading(str(origin)):
        architecture = _architecture(config, family, weights)
    return DecoderSource(str(folder), architecture, weights, files, bits)


def _plus_one(stored: Stored) -> Array:
    return stored.floats() + 1


def _own_name(name: str, family: Family) -> str:
    names = _NAMES_WITH_RESULT_NORMS if family.normalizes_results else _NAMES
    if not ((match := _NAME.fullmatch(name)) and match[2] in names):
        return name
    layer, part, kind = match.groups()
    return f"blk.{layer}.{names[part]}.{kind}" if layer else f"{names[part]}.{kind}"


def _architecture(
    config: Mapping[str, Any], family: Family, weights: Mapping[str, Stored]
) -> Architecture:
    # Gemma's configs have both keys, and transformers reads only the first.
    key = "hidden_activation" if family.scales_embedding else "hidden_act"
    if config.get(key) and _ACTIVATIONS.get(config[key]) != family.activation:
        raise UnsupportedError(f"{key} is {config[key]!r}, which is unsupported")
    if config.get("use_bidirectional_attention"):
        raise UnsupportedError("use_bidirectional_attention is unsupported")
    if not 0 < config["num_hidden_layers"] <= len(weights):
        raise ModelError(f"it has no weights for {config['num_hidden_layers']} layers")
    heads, width = config["num_attention_heads"], config["hidden_size"]
    head_size = config.get("head_dim") or width // heads
    if not 0 < head_size <= max(stored.shape[0] for stored in weights.values()):
        raise ModelError(f"it has no weights for heads of {head_size}")
    rope, window_rope = _ropes(config, head_size)
    is_gemma_2 = config["model_type"] == "gemma2"
    return Architecture(
        family,
        vocabulary=weights[EMBEDDING].shape[0],
        width=width,
        mlp_width=config["intermediate_size"],
        heads=heads,
        groups=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        windows=_windows(config, family),
        rope=rope,
        window_rope=window_rope,
        epsilon=float(config["rms_norm_eps"]),
        attention_scale=float(config.get("query_pre_attn_scalar", head_size)) ** -0.5,
        attention_softcap=float(config.get("attn_logit_softcapping") or 0) * is_gemma_2,
        logit_softcap=float(config.get("final_logit_softcapping") or 0),
    )


def _windows(config: Mapping[str, Any], family: Family) -> tuple[int, ...]:
    layers, window = int(config["num_hidden_layers"]), int(config.get("sliding_window") or 0)
    is_qwen = config["model_type"].startswith("qwen")
    if config["model_type"] == "llama" or (is_qwen and not config.get("use_sliding_window")):
        return (0,) * layers
    if kinds := config.get("layer_types"):
        windows = {"full_attention": 0, "sliding_attention": window}
        if unknown := [kind for kind in kinds if kind not in windows]:
            raise UnsupportedError(f"layers of the type {unknown[0]!r} are unsupported")
        return tuple(windows[kinds[layer]] for layer in range(layers))
    if is_qwen:
        return tuple(window * (layer >= config["max_window_layers"]) for layer in range(layers))
    return windows_of(layers, window, config.get("sliding_window_pattern") or family.global_every)


def _ropes(config: Mapping[str, Any], head_size: int) -> tuple[Rope, Rope]:
    """Returns the rotary embeddings of the layers without a window, and of those with one."""
    shared = {key: config.get(key) for key in ("rope_theta", "original_max_position_embeddings")}

    def rope(parameters: Mapping[str, Any]) -> Rope:
        share = parameters.get("partial_rotary_factor") or config.get("partial_rotary_factor") or 1
        channels = int(head_size * min(share, 1))
        return rope_of({**shared, **parameters}, channels, config["max_position_embeddings"])

    given = dict(config.get("rope_parameters") or config.get("rope_scaling") or {})
    if "full_attention" in given:
        return rope(given["full_attention"]), rope(given["sliding_attention"])
    usual = rope(given)
    if config["model_type"] == "gemma3":
        return usual, rope({"rope_theta": config.get("rope_local_base_freq", 1e4)})
    return usual, usual
