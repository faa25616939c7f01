"""The frequencies of rotary embeddings, under each way of stretching a model's context."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.graph import Array


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Array
    """The angle by which each pair of channels rotates from one position to the next."""
    magnitude: float = 1
    """The factor of the cosines and the sines."""
    long_frequencies: Array | None = None
    short_length: int | None = None
    """A text of more tokens than this takes the long frequencies, for all its positions."""
    is_interleaved: bool = False
    """Whether a pair is two neighbours, and not one channel of each half."""


def rope_of(parameters: Mapping[str, Any], channels: int, context: int) -> Rope:
    """Builds a `Rope` that rotates `channels` of a head, from transformers' rope parameters."""
    kind = parameters.get("rope_type") or parameters.get("type") or "default"
    plain = float(parameters["rope_theta"]) ** -(np.arange(0, channels, 2) / channels)
    factor = parameters.get("factor")
    original = parameters.get("original_max_position_embeddings") or context
    match kind:
        case "default":
            rope = Rope(plain)
        case "linear":
            rope = Rope(plain / parameters["factor"])
        case "llama3":
            low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
            turns = original * plain / (2 * math.pi)
            rope = Rope(_blended(plain, parameters["factor"], (turns - low) / (high - low)))
        case "yarn":
            rope = _yarn(parameters, plain, factor or context / original, original)
        case "longrope" | "su":
            growth = math.log(max(factor or context / original, 1)) / math.log(original)
            short, long = (plain / parameters[f"{side}_factor"] for side in ("short", "long"))
            magnitude = parameters.get("attention_factor") or math.sqrt(1 + growth)
            rope = Rope(short, magnitude, long, int(original))
        case _:
            raise UnsupportedError(f"the rope scaling {kind!r} is unsupported")
    if not np.isfinite(rope.frequencies).all():
        raise ModelError("the rotary embedding's frequencies are not all numbers")
    return rope


def _blended(plain: Array, factor: float, kept: Array) -> Array:
    """Divides the frequencies by `factor`, except for the share of each that is `kept`."""
    kept = kept.clip(0, 1)
    return np.asarray(plain * kept + plain / factor * (1 - kept))


def _yarn(parameters: Mapping[str, Any], plain: Array, factor: float, original: int) -> Rope:
    def pair_that_turns(times: float) -> float:
        turns = original / (2 * math.pi * times)
        return len(plain) * math.log(turns) / math.log(parameters["rope_theta"])

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_turns(parameters.get("beta_fast") or 32)
    last = pair_that_turns(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    stretched = (np.arange(len(plain)) - first) / (last - first or 0.001)
    above, below = parameters.get("mscale"), parameters.get("mscale_all_dim")
    usual = gain(above) / gain(below) if above and below else gain(1)
    return Rope(_blended(plain, factor, 1 - stretched), parameters.get("attention_factor") or usual)
