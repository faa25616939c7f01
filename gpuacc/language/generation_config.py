"""Translates the generation settings of transformers and of onnxruntime-genai into `Defaults`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from gpuacc.language.files import whole
from gpuacc.language.settings import Defaults, Settings

_RENAMED = {"max_new_tokens": "max_tokens", "stop_strings": "stop", "eos_token_id": "stop_tokens"}
_ONLY_OPTIONS = {"seed", "frequency_penalty", "presence_penalty", "json_schema", "cancel"}
_SAME = {field.name for field in fields(Settings)} - {*_RENAMED.values(), *_ONLY_OPTIONS}
_NEUTRAL = {
    "num_beams": 1,
    "num_return_sequences": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "guidance_scale": 1,
    "token_healing": False,
    "top_h": None,
    "watermarking_config": None,
    "dola_layers": None,
    "constraints": None,
    "force_words_ids": None,
}
"""transformers' unsupported settings, each with the value at which it changes nothing.

Its remaining keys concern speed, beams or what is returned beside the text, and it ignores keys
that it does not know.
"""
_UNSET_MAX_LENGTH = 20
"""The default of transformers, which old versions wrote into every config."""

_GENAI_SHARED = {
    "do_sample",
    "max_length",
    "min_length",
    "no_repeat_ngram_size",
    "num_beams",
    "num_return_sequences",
    "repetition_penalty",
    "temperature",
    "top_k",
    "top_p",
}
"""The keys of onnxruntime-genai's `search` that transformers also has."""
_GENAI_WITHOUT_EFFECT = {
    "batch_size",
    "blank_penalty",
    "chunk_size",
    "diversity_penalty",
    "early_stopping",
    "length_penalty",
    "past_present_share_buffer",
}
"""The keys of `search` that concern only speed, beam search or speech, and are ignored."""


def from_transformers(config: Mapping[str, Any], origin: str, context: int | None) -> Defaults:
    """Reads generation_config.json, or the same keys in config.json."""
    given = {key: whole(value) for key, value in config.items() if value is not None}
    values = {key: value for key, value in given.items() if key in _SAME}
    values |= {name: given[key] for key, name in _RENAMED.items() if key in given}
    if isinstance(end := values.get("stop_tokens"), int):
        values["stop_tokens"] = [end]
    values["temperature"] = given.get("temperature", 1) if given.get("do_sample") else 0
    if "top_k" in config and config["top_k"] in (None, -1):
        values["top_k"] = 0
    if values.get("top_p") == 0:  # transformers always keeps one token.
        values |= {"top_p": 1, "top_k": 1}
    # A text that reaches the context raises an error, and does not just end.
    if values.get("max_length") in (_UNSET_MAX_LENGTH, context):
        values.pop("max_length", None)
    if "min_new_tokens" in values:
        values.pop("min_length", None)

    unsupported = {
        k: given[k] for k, neutral in _NEUTRAL.items() if given.get(k, neutral) != neutral
    }
    is_greedy = not given.get("do_sample") and values.get("top_k") not in (0, 1)
    if is_greedy and given.get("penalty_alpha"):  # These select contrastive search.
        unsupported["penalty_alpha"] = given["penalty_alpha"]
    if given.get("cache_implementation") == "quantized":
        unsupported["cache_implementation"] = "quantized"
    return Defaults(origin, values, unsupported)


def from_genai(search: Mapping[str, Any], origin: str, context: int | None) -> Defaults:
    """Reads the `search` of genai_config.json, with the model's `eos_token_id` among its keys."""
    given = {key: whole(value) for key, value in search.items() if value is not None}
    seed = given.pop("random_seed", -1)
    shared = {key: given.pop(key) for key in (*_GENAI_SHARED, "eos_token_id") if key in given}
    if shared.get("top_p") == 0:  # In onnxruntime-genai, 0 turns top_p off.
        del shared["top_p"]
    max_length = shared.pop("max_length", 0)
    read = from_transformers(shared, origin, context)
    values = dict(read.values)
    if max_length not in (0, context):
        values["max_length"] = max_length
    if seed != -1:
        values["seed"] = seed
    unknown = {
        key: value for key, value in given.items() if value and key not in _GENAI_WITHOUT_EFFECT
    }
    return Defaults(origin, values, {**read.unsupported, **unknown})
