"""Computes a seeded Llama's logits in NumPy's float32, with none of gpuacc's code.

One causal pass gives the logits of every position, so each weight is unpacked only once. The `gguf`
package does that, a band of rows at a time on each core.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np

from gpuacc.graph import Array
from tools.peers import cores

_BAND = 256
_ROPE_BASE = 1e4


class Llama:
    def __init__(self, path: Path) -> None:
        file = gguf.GGUFReader(path)
        self._tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in file.tensors}
        self._keys = {
            name.removeprefix("llama."): field.contents()
            for name, field in file.fields.items()
            if name.startswith("llama.")
        }
        self._output = "output" if "output" in self._tensors else "token_embd"

    @property
    def token_bytes(self) -> int:
        """The bytes of weights that one token reads whole. An embedding gives it only a row."""
        looked_up = {"token_embd"} - {self._output}
        return sum(int(t.n_bytes) for name, t in self._tensors.items() if name not in looked_up)

    def logits(self, tokens: Sequence[int], positions: Sequence[int]) -> Array:
        """Returns a row of logits for the token after each of these positions."""
        x = self._rows("token_embd", list(tokens))
        for layer in range(self._keys["block_count"]):
            x = x + self._attention(x, f"blk.{layer}")
            x = x + self._mlp(x, f"blk.{layer}")
        return self._product(self._normalized(x[list(positions)], "output_norm"), self._output)

    def _attention(self, x: Array, block: str) -> Array:
        x, count = self._normalized(x, f"{block}.attn_norm"), len(x)
        size = x.shape[1] // self._keys["attention.head_count"]
        # The axes are the group, its heads, the tokens and the channels.
        split = count, self._keys["attention.head_count_kv"], -1, size
        q, k, v = (
            np.moveaxis(self._product(x, f"{block}.attn_{name}").reshape(split), 0, 2)
            for name in "qkv"
        )
        scores = _rotated(q) @ _rotated(k).mT * size**-0.5
        scores += np.triu(np.full((count, count), -np.inf, np.float32), 1)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights @ v / weights.sum(-1, keepdims=True)
        return self._product(np.moveaxis(mixed, 2, 0).reshape(count, -1), f"{block}.attn_output")

    def _mlp(self, x: Array, block: str) -> Array:
        x = self._normalized(x, f"{block}.ffn_norm")
        gate, up = (self._product(x, f"{block}.ffn_{name}") for name in ("gate", "up"))
        return self._product(gate / (1 + np.exp(-gate)) * up, f"{block}.ffn_down")

    def _normalized(self, x: Array, name: str) -> Array:
        squares = np.mean(x * x, 1, keepdims=True) + self._keys["attention.layer_norm_rms_epsilon"]
        return np.asarray(x / np.sqrt(squares) * self._tensors[name].data)

    def _product(self, x: Array, name: str) -> Array:
        def band(first: int) -> Array:
            return np.asarray(x @ self._rows(name, slice(first, first + _BAND)).T)

        with ThreadPoolExecutor(cores()) as pool:
            return np.hstack([*pool.map(band, range(0, len(self._tensors[name].data), _BAND))])

    def _rows(self, name: str, rows: slice | list[int]) -> Array:
        tensor = self._tensors[name]
        return gguf.dequantize(np.asarray(tensor.data)[rows], tensor.tensor_type)


def _rotated(x: Array) -> Array:
    """Turns each pair of neighbouring channels, as one complex number, by its position's angle."""
    count, size = x.shape[-2:]
    angles = np.outer(np.arange(count), _ROPE_BASE ** (-np.arange(0, size, 2) / size))
    turns = np.exp(1j * angles).astype(np.complex64)
    return np.asarray(np.ascontiguousarray(x).view(np.complex64) * turns).view(np.float32)
