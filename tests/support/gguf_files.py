"""Writes GGUF files with the `gguf` package, as llama.cpp's converter lays them out."""

import gguf
import numpy as np

from tests.support.checkpoints import config_of, weights_of

BYTE_TOKENS = [*gguf.vocab.bytes_to_unicode().values()]


def write_file(path, architecture, keys, tensors, **options):
    """`keys` maps names to numbers, strings or lists. A tensor may be (bytes, type)."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        name = key if key.startswith(("general.", "tokenizer.")) else f"{architecture}.{key}"
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def converted(kind):
    """Gives the architecture, the keys and the tensors of one of the tiny seeded models."""
    config, architecture = config_of(kind), {"mistral": "llama"}.get(kind, kind.split("_")[0])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 8)
    tensors = {}
    for name, values in weights_of(kind).items():
        if architecture == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(values.shape)
        is_offset = kind.startswith("gemma") and "norm" in name
        tensors[names.get_name(name, (".weight", ".bias"))] = values + np.float32(is_offset)
    keys = {
        "block_count": config["num_hidden_layers"],
        "context_length": 64,
        "embedding_length": 32,
        "feed_forward_length": 64,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": config.get("head_dim", 8),
        "attention.layer_norm_rms_epsilon": 1e-5 if kind == "phi3" else 1e-6,
    }
    return architecture, keys | _OWN_KEYS[kind], tensors | _OWN_TENSORS.get(kind, {})


_ORIGINAL = {"rope.scaling.original_context_length": 16}
_OWN_KEYS = {
    "llama": {},
    "mistral": {"attention.sliding_window": 5, "rope.freq_base": 500.0},
    "qwen2": {"attention.sliding_window": 5, "attention.sliding_window_pattern": [False, True]},
    "qwen3": _ORIGINAL | {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0},
    "gemma2": {
        "attention.sliding_window": 5,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": {
        "attention.sliding_window": 5,
        "rope.freq_base": 1e6,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    },
    "phi3": _ORIGINAL | {"rope.dimension_count": 6, "rope.scaling.attn_factor": 1.5**0.5},
}
_KEPT = (16 / (2 * np.pi) - 1) / 3
_OWN_TENSORS = {
    "llama": {"rope_freqs.weight": np.float32([1 / (_KEPT + (1 - _KEPT) / 4), 4, 4, 4])},
    "phi3": {
        "rope_factors_short.weight": np.float32([1, 1.1, 1.3]),
        "rope_factors_long.weight": np.float32([1.5, 3, 6]),
    },
}


def random_blocks(kind, shape, random):
    """Any bytes are valid weights, once each block's floats are finite and of a usual size."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (20 * np.prod(shape) // block, size), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.quants.dequantize(blocks, kind)).max(1)
    usual = blocks[(peaks > 1e-3) & (peaks < 50)]
    return usual[: np.prod(shape) // block].reshape(shape[0], -1)
