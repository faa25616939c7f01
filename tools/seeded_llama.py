"""Writes a GGUF file with the shape of Llama 3.2 1B and seeded weights, for `tools.language`."""

from __future__ import annotations

import argparse
from pathlib import Path

import gguf
import numpy as np

from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.graph import Array

_LAYERS, _WIDTH, _INNER, _HEADS, _GROUPS, _VOCABULARY = 16, 2048, 8192, 32, 8, 128_256
_KEYS = _WIDTH // _HEADS * _GROUPS
_MATRICES = {
    "attn_q": (_WIDTH, _WIDTH),
    "attn_k": (_KEYS, _WIDTH),
    "attn_v": (_KEYS, _WIDTH),
    "attn_output": (_WIDTH, _WIDTH),
    "ffn_gate": (_INNER, _WIDTH),
    "ffn_up": (_INNER, _WIDTH),
    "ffn_down": (_WIDTH, _INNER),
}
_MIXES = {
    "Q4_0": ("Q4_0", "Q4_0", "Q6_K"),
    "Q4_K_M": ("Q4_K", "Q6_K", "Q6_K"),
    "Q8_0": ("Q8_0", "Q8_0", "Q8_0"),
}
"""The types of most matrices, of half of `attn_v` and `ffn_down`, and of the tied embedding."""
_SCALES = {"Q4_0": 4e-3, "Q4_K": 7e-5, "Q6_K": 1.5e-5, "Q8_0": 2.5e-4}
"""With these, random codes give weights whose deviation is about 0.02."""
_MEAN_CODE = 7.5


def _add_matrix(
    writer: gguf.GGUFWriter, name: str, shape: tuple[int, int], type_name: str, seed: int
) -> None:
    code, (rows, columns) = gguf.GGMLQuantizationType[type_name], shape
    kind, random = TYPES[code], np.random.default_rng(seed)
    count = rows * columns // kind.block
    data: Array = np.frombuffer(random.bytes(count * kind.layout.itemsize), np.uint8).copy()
    blocks = data.view(kind.layout)
    blocks["d"] = _SCALES[type_name] * random.choice((-1, 1), count)
    if type_name == "Q4_K":
        blocks["m"] = blocks["d"] * _MEAN_CODE
    writer.add_tensor(f"{name}.weight", data.reshape(rows, -1), raw_dtype=code)


def _add_description(writer: gguf.GGUFWriter) -> None:
    writer.add_block_count(_LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_GROUPS)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens = [*gguf.vocab.bytes_to_unicode().values(), "th"]
    tokens += [f"<{n}>" for n in range(len(tokens), _VOCABULARY)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens))
    writer.add_token_merges(["t h"])
    writer.add_eos_token_id(_VOCABULARY - 1)


def write(path: Path, mix: str) -> None:
    usual, finer, embedding = _MIXES[mix]
    writer, ones = gguf.GGUFWriter(path, "llama"), np.ones(_WIDTH, np.float32)
    _add_description(writer)
    _add_matrix(writer, "token_embd", (_VOCABULARY, _WIDTH), embedding, seed=0)
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(_LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", ones)
        for seed, (name, shape) in enumerate(_MATRICES.items(), 1 + layer * len(_MATRICES)):
            is_finer = layer % 2 and name in ("attn_v", "ffn_down")
            _add_matrix(writer, f"blk.{layer}.{name}", shape, finer if is_finer else usual, seed)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mix", choices=_MIXES)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    write(options.file, options.mix)


if __name__ == "__main__":
    main()
