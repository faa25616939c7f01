"""Describes tiny GGUF models of every family as plain data, which `tools.mutate` damages."""

from __future__ import annotations

import math
import random
import struct
from typing import Any

import numpy as np

from gpuacc.frontends.decoders.architecture import FAMILIES, Architecture
from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.frontends.decoders.rope import rope_of

_WIDTH, _HEADS, _ALIGNMENT = 256, 4, 32
_LETTERS = [*"abcdefgh"]
_TOKENS = ["<s>", "<|im_end|>", "\u2581", "ab", "abc", *_LETTERS]
_STRING, _ARRAY = 8, 9


def described(chance: random.Random) -> dict[str, Any]:
    """Returns a model's `keys`, and its `tensors` as [name, shape, type], of any types."""
    name, size = chance.choice([*FAMILIES]), _WIDTH // _HEADS
    own = {
        "block_count": 1,
        "context_length": 64,
        "embedding_length": _WIDTH,
        "feed_forward_length": 32,
        "attention.head_count": _HEADS,
        "attention.head_count_kv": 1,
        "attention.key_length": size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.sliding_window": 3,
        "attention.sliding_window_pattern": 2,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": size,
        "rope.freq_base": 1e4,
        "rope.scaling.type": chance.choice(("linear", "yarn")),
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": 16,
    }
    text = {
        "model": chance.choice(("gpt2", "llama")),
        "pre": "qwen2",
        "tokens": _TOKENS,
        "token_type": [3, 3] + [1] * (len(_TOKENS) - 2),
        "scores": [-float(number) for number in range(len(_TOKENS))],
        "merges": ["a b", "ab c"],
        "bos_token_id": 0,
        "eos_token_id": 1,
        "add_bos_token": True,
    }
    keys = {
        "general.architecture": name,
        "general.alignment": _ALIGNMENT,
        "general.sampling.temp": 0.5,
        "general.sampling.mirostat": 0,
        "split.count": 0,
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}",
        **{f"{name}.{key}": value for key, value in own.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in text.items()},
    }
    rope = rope_of({"rope_theta": 1e4}, size, 64)
    sizes = len(_TOKENS), _WIDTH, 32, _HEADS, 1, size
    tensors = []
    for weights, shape in Architecture(
        FAMILIES[name], *sizes, (0,), rope, rope, 0, 1
    ).weight_shapes():
        fitting = [code for code, kind in TYPES.items() if shape[-1] % kind.block == 0]
        tensors.append([weights, [*shape], chance.choice(fitting) if len(shape) == 2 else 0])
    return {"keys": keys, "tensors": tensors}


def encoded(model: dict[str, Any], damaged: dict[str, Any]) -> tuple[bytes, bytes]:
    """Returns the header of a damaged description, and the weights of the whole one."""
    contents = [_weights(shape, code) for _, shape, code in model["tensors"]]
    offsets = np.cumsum([0, *map(len, contents)]).tolist()
    header = b"GGUF" + struct.pack("<IQQ", 3, len(damaged["tensors"]), len(damaged["keys"]))
    for key, value in damaged["keys"].items():
        kind, content = _value(value)
        header += _string(key) + struct.pack("<I", kind) + content
    for (name, shape, code), offset in zip(damaged["tensors"], offsets, strict=False):
        sizes = struct.pack(f"<I{len(shape)}q", len(shape), *shape[::-1])
        header += _string(name) + sizes + struct.pack("<iQ", code, offset)
    return _padded(header), b"".join(contents)


def _weights(shape: list[int], code: int) -> bytes:
    """Any bytes below 48 make small finite floats, whichever of a block's fields they fall in."""
    size = math.prod(shape) // TYPES[code].block * TYPES[code].layout.itemsize
    return _padded(np.random.default_rng(size).integers(0, 48, size, np.uint8).tobytes())


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _ALIGNMENT)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(content := text.encode())) + content


def _value(value: Any) -> tuple[int, bytes]:
    """Returns a value's type and its bytes. A list has the type of its first item."""
    match value:
        case bool():
            return 7, struct.pack("<?", value)
        case int():
            return 11, struct.pack("<q", value)
        case float():
            return 6, struct.pack("<f", value)
        case list():
            items = [*map(_value, value)]
            heading = struct.pack("<IQ", items[0][0] if items else _STRING, len(items))
            return _ARRAY, heading + b"".join(content for _, content in items)
    return _STRING, _string(str(value))
