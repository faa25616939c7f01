"""Tiny seeded models of each family, and the logits that transformers gives for them.

`python -m tests.support.checkpoints` writes those logits again. It needs PyTorch and transformers.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

ANSWERS = Path(__file__).with_name("checkpoint_logits.json")
TEXT = [(7 * n * n + 3 * n) % 24 for n in range(21)]
LENGTHS = (3, 9, 21)
"""The last is past every window, and past the original context of every rope scaling."""

_SIZES = {
    "vocab_size": 24,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 23),
}
_ORIGINAL = {"original_max_position_embeddings": 16}
_LLAMA_3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"type": "longrope", "short_factor": [1, 1.1, 1.3], "long_factor": [1.5, 3, 6]}
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 5}
CONFIGS = {
    "llama": {"tie_word_embeddings": True, "rope_scaling": _LLAMA_3 | _ORIGINAL},
    "mistral": {"sliding_window": 5, "rope_theta": 500.0},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"head_dim": 16, "rope_scaling": {"rope_type": "yarn", "factor": 4.0} | _ORIGINAL},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": _GEMMA
    | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "phi3": _ORIGINAL | {"partial_rotary_factor": 0.75, "rope_scaling": _LONG},
}


def config_of(kind):
    return _SIZES | {"model_type": kind} | CONFIGS[kind]


def weights_of(kind):
    """Every value is exact in bfloat16, so that the type of the file changes no answer."""
    config, random = config_of(kind), np.random.default_rng(0)
    size, is_gemma = config.get("head_dim", 8), kind.startswith("gemma")
    rows = {"self_attn.q": 4 * size, "self_attn.k": 2 * size, "self_attn.v": 2 * size}
    layer = {f"{name}_proj.bias": (n,) for name, n in rows.items() if kind == "qwen2"}
    rows |= {"mlp.gate": 64, "mlp.up": 64}
    if kind == "phi3":
        rows = {"self_attn.qkv": 8 * size, "mlp.gate_up": 128}
    layer |= {f"{name}_proj.weight": (n, 32) for name, n in rows.items()}
    layer |= {"self_attn.o_proj.weight": (32, 4 * size), "mlp.down_proj.weight": (32, 64)}
    norms = ["input", "post_attention", *["pre_feedforward", "post_feedforward"] * is_gemma]
    layer |= {f"{name}_layernorm.weight": (32,) for name in norms}
    if kind in ("qwen3", "gemma3_text"):
        layer |= {f"self_attn.{name}_norm.weight": (size,) for name in "qk"}
    shapes = {"model.embed_tokens.weight": (24, 32), "model.norm.weight": (32,)}
    if not config.get("tie_word_embeddings", is_gemma):
        shapes["lm_head.weight"] = (24, 32)
    for n in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}
    return {
        name: np.float32(random.integers(-32, 33, shape) / 128 + ("norm" in name and not is_gemma))
        for name, shape in shapes.items()
    }


def write(kind, folder, dtype=np.float32, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_of(kind) | changes))
    weights = {name: values.astype(dtype) for name, values in weights_of(kind).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def expected_logits(kind):
    return dict(zip(LENGTHS, np.float32(json.loads(ANSWERS.read_text())[kind]), strict=True))


def _ask_transformers(kind):
    import torch
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        write(kind, Path(folder))
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        logits = (model(torch.tensor([TEXT[:n]])).logits[0, -1] for n in LENGTHS)
        return [[round(value, 6) for value in row.tolist()] for row in logits]


if __name__ == "__main__":
    rows = (f"{json.dumps(kind)}: {json.dumps(_ask_transformers(kind))}" for kind in CONFIGS)
    ANSWERS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
