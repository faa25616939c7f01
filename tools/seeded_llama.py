"""Writes a GGUF file with a language model's shape and seeded weights.

Packed blocks are drawn directly and written at once, so only one matrix is ever in memory.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, product
from pathlib import Path
from string import ascii_letters

import gguf
import numpy as np

from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.graph import Array, Shape


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    inner: int
    heads: int
    groups: int
    vocabulary: int
    is_tied: bool
    """Whether the embedding is also the output layer."""

    @property
    def matrices(self) -> dict[str, Shape]:
        keys = self.width // self.heads * self.groups
        return {
            "attn_q": (self.width, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, self.width),
            "ffn_gate": (self.inner, self.width),
            "ffn_up": (self.inner, self.width),
            "ffn_down": (self.width, self.inner),
        }


SIZES = {
    "tiny": Sizes(2, 256, 512, 4, 2, 512, is_tied=False),
    "1b": Sizes(16, 2048, 8192, 32, 8, 128_256, is_tied=True),
    "7b": Sizes(32, 4096, 14_336, 32, 8, 32_000, is_tied=False),
}
"""The larger two are the shapes of Llama 3.2 1B and Mistral 7B."""
_MIXES = {
    "Q4_0": ("Q4_0", "Q4_0", "Q6_K"),
    "Q4_K_M": ("Q4_K", "Q6_K", "Q6_K"),
    "Q8_0": ("Q8_0", "Q8_0", "Q8_0"),
}
"""The types of most matrices, of half of `attn_v` and `ffn_down`, and of the output layer."""
_SCALES = {"Q4_0": 4e-3, "Q4_K": 7e-5, "Q6_K": 1.5e-5, "Q8_0": 2.5e-4}
"""With these, random codes give weights whose deviation is about 0.02."""
_MEAN_CODE = 7.5


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: Shape
    type_name: str = "F32"
    seed: int = 0

    @property
    def code(self) -> gguf.GGMLQuantizationType:
        return gguf.GGMLQuantizationType[self.type_name]

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.code))

    def drawn(self) -> Array:
        if self.type_name == "F32":
            return np.ones(self.shape, np.float32)
        random = np.random.default_rng(self.seed)
        data: Array = np.frombuffer(random.bytes(self.size), np.uint8).copy()
        blocks = data.view(TYPES[self.code].layout)
        blocks["d"] = _SCALES[self.type_name] * random.choice((-1, 1), len(blocks))
        if self.type_name == "Q4_K":
            blocks["m"] = blocks["d"] * _MEAN_CODE
        return data


def _tensors(sizes: Sizes, mix: str) -> Iterator[_Tensor]:
    usual, finer, output = _MIXES[mix]
    table, matrices = (sizes.vocabulary, sizes.width), sizes.matrices
    yield _Tensor("token_embd", table, output if sizes.is_tied else usual)
    yield _Tensor("output_norm", (sizes.width,))
    for layer in range(sizes.layers):
        for name in ("attn_norm", "ffn_norm"):
            yield _Tensor(f"blk.{layer}.{name}", (sizes.width,))
        for seed, (name, shape) in enumerate(matrices.items(), 1 + layer * len(matrices)):
            is_finer = layer % 2 and name in ("attn_v", "ffn_down")
            yield _Tensor(f"blk.{layer}.{name}", shape, finer if is_finer else usual, seed)
    if not sizes.is_tied:
        yield _Tensor("output", table, output, 1 + sizes.layers * len(matrices))


def _vocabulary(size: int) -> tuple[list[str], list[str]]:
    """Returns tokens and their merges. As in Llama 3, a token has about two ways to be merged."""
    words = (word for length in count(2) for word in product(ascii_letters, repeat=length))
    tokens = [*islice(chain(gguf.vocab.bytes_to_unicode().values(), map("".join, words)), size)]
    return tokens, [f"{token[:n]} {token[n:]}" for token in tokens for n in range(1, len(token))]


def _add_description(writer: gguf.GGUFWriter, sizes: Sizes) -> None:
    writer.add_block_count(sizes.layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.inner)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.groups)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens, merges = _vocabulary(sizes.vocabulary)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens))
    writer.add_token_merges(merges)
    writer.add_eos_token_id(sizes.vocabulary - 1)


def write(path: Path, mix: str, sizes: Sizes) -> None:
    writer, tensors = gguf.GGUFWriter(path, "llama"), list(_tensors(sizes, mix))
    _add_description(writer, sizes)
    for tensor in tensors:
        # With any type but uint8, the writer takes the shape to count weights and not bytes.
        name, floats = f"{tensor.name}.weight", np.dtype(np.float32)
        writer.add_tensor_info(name, tensor.shape, floats, tensor.size, tensor.code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors:
        writer.write_tensor_data(tensor.drawn())
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mix", choices=_MIXES)
    parser.add_argument("file", type=Path)
    parser.add_argument("--size", choices=SIZES, default="1b")
    options = parser.parse_args()
    write(options.file, options.mix, SIZES[options.size])


if __name__ == "__main__":
    main()
