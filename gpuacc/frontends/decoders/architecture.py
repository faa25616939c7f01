"""The families of decoders, and all that a decoder's description says."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.decoders.rope import Rope
from gpuacc.graph import Shape


@dataclass(frozen=True)
class Family:
    """How a family's layers differ from Llama's."""

    activation: str = "silu"
    is_fused: bool = False
    """Whether one matrix holds Q, K and V, and one the gate and the up projection."""
    normalizes_heads: bool = False
    """Whether each head's queries and keys are normalized before they are rotated."""
    normalizes_results: bool = False
    """Whether the results of attention and of the MLP are normalized before they are added."""
    scales_embedding: bool = False
    """Whether embeddings are multiplied by the square root of their width."""
    global_every: int = 0
    """One layer in so many sees every token, and the others a window. 0 treats all alike."""


_GEMMA = Family("gelu_tanh", normalizes_results=True, scales_embedding=True, global_every=2)
FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "qwen2": Family(),
    "qwen3": Family(normalizes_heads=True),
    "gemma2": _GEMMA,
    "gemma3": replace(_GEMMA, normalizes_heads=True, global_every=6),
    "phi3": Family(is_fused=True),
}

EMBEDDING, OUTPUT, FINAL_NORM = "token_embd.weight", "output.weight", "output_norm.weight"


def family_of(name: object, origin: object) -> Family:
    if not (isinstance(name, str) and name in FAMILIES):
        raise UnsupportedError(
            f"{origin} has the architecture {name!r}; gpuacc builds {', '.join(FAMILIES)}"
        )
    return FAMILIES[name]


@dataclass(frozen=True)
class Architecture:
    """One model's sizes and options. Its weights have the names that GGUF gives them."""

    family: Family
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    groups: int
    """The key-value heads."""
    head_size: int
    windows: tuple[int, ...]
    """For each layer, the most keys that a query sees, or 0 for all."""
    rope: Rope
    window_rope: Rope
    """The rotary embedding of the layers that have a window."""
    epsilon: float
    attention_scale: float
    attention_softcap: float = 0
    logit_softcap: float = 0

    def __post_init__(self) -> None:
        sizes = self.vocabulary, self.width, self.mlp_width, self.heads, self.groups, self.head_size
        if not (self.windows and all(isinstance(size, int) and size > 0 for size in sizes)):
            raise ModelError("a size is not a whole number above 0")
        if self.heads % self.groups:
            raise ModelError(f"{self.heads} heads make no {self.groups} groups")
        if not 0 < 2 * len(self.rope.frequencies) <= self.head_size:
            raise ModelError("the rotary embedding does not fit a head")

    def weight_shapes(self) -> Iterator[tuple[str, Shape]]:
        """Yields the weights that a model must have. A layer's matrices may also have biases."""
        family, width, mlp = self.family, self.width, self.mlp_width
        queries, keys = self.heads * self.head_size, self.groups * self.head_size
        rows = {"attn_q": queries, "attn_k": keys, "attn_v": keys, "ffn_gate": mlp, "ffn_up": mlp}
        if family.is_fused:
            rows = {"attn_qkv": queries + 2 * keys, "ffn_up": 2 * mlp}
        shapes: dict[str, Shape] = {name: (count, width) for name, count in rows.items()}
        shapes |= {"attn_output": (width, queries), "ffn_down": (width, mlp)}
        shapes |= {"attn_norm": (width,), "ffn_norm": (width,)}
        if family.normalizes_heads:
            shapes |= {"attn_q_norm": (self.head_size,), "attn_k_norm": (self.head_size,)}
        if family.normalizes_results:
            shapes |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
        yield EMBEDDING, (self.vocabulary, width)
        yield FINAL_NORM, (width,)
        for layer in range(len(self.windows)):
            yield from ((f"blk.{layer}.{name}.weight", shape) for name, shape in shapes.items())


def windows_of(layers: int, window: int, every: int) -> tuple[int, ...]:
    """Gives each layer the window, except for the last of each `every`."""
    return tuple(0 if every and (layer + 1) % every == 0 else window for layer in range(layers))
