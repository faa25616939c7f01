"""Writes the small models that the job runs, which compile quickly even under an emulator."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

PROMPT, ANSWER = "Zoë?", "Grüße from a tiny model"
"""Both have letters that a Windows code page would garble."""
_WORDS = [PROMPT, *ANSWER.split(), "<end>"]
_HIDDEN = 64
_NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
network (uint8[1, 3, 12, 12] image) => (uint8[1, 20, 12, 12] features, float[1, 20, 1, 1] means)
<float unit = {0.02}, float inner_unit = {1.0}, float outer_unit = {10.0}, uint8 zero = {120},
 int8 no_zero = {0}, uint8 weights_zero = {131}>
{
    inner = QLinearConv <pads = [1, 1, 1, 1]> (
        image, unit, zero, first, unit, no_zero, inner_unit, zero)
    features = QLinearConv (
        inner, inner_unit, zero, second, unit, weights_zero, outer_unit, zero)
    real = DequantizeLinear (features, outer_unit, zero)
    means = GlobalAveragePool (real)
}
"""


def write_network(path: Path, inputs: Path) -> None:
    """Writes an 8-bit ONNX network, and an input for it."""
    random, model = np.random.default_rng(0), onnx.parser.parse_model(_NETWORK)
    weights = {
        "first": random.integers(-128, 128, (24, 3, 3, 3), np.int8),
        "second": random.integers(0, 256, (20, 24, 1, 1), np.uint8),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    onnx.save(model, path)
    np.save(inputs, random.integers(0, 256, (1, 3, 12, 12), np.uint8))


def write_decoder(folder: Path) -> None:
    """Writes a Llama of one layer that answers `PROMPT` with `ANSWER`, in any precision.

    Each token's embedding is the output layer's row for the next word. The layer adds only noise.
    """
    folder.mkdir(exist_ok=True)
    random, count = np.random.default_rng(0), len(_WORDS)
    embeddings = random.standard_normal((count, _HIDDEN), np.float32)
    weights = {"model.embed_tokens": embeddings, "lm_head": np.roll(embeddings, 1, 0)}
    gemms = [f"self_attn.{n}" for n in "qkvo"] + [f"mlp.{n}" for n in ("gate", "up", "down")]
    for name in gemms:
        noise = random.standard_normal((_HIDDEN, _HIDDEN)) / _HIDDEN
        weights[f"model.layers.0.{name}_proj"] = noise.astype(np.float32)
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{name}"] = np.ones(_HIDDEN, np.float32)
    save_file({f"{name}.weight": w for name, w in weights.items()}, folder / "model.safetensors")

    config = {
        "model_type": "llama",
        "vocab_size": count,
        "hidden_size": _HIDDEN,
        "intermediate_size": _HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
        "eos_token_id": count - 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    template = "{% for message in messages %}<end> {{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(_WORDS)}, "<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
