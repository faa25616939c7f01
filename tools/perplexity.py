"""Measures what quantization costs a language model: its perplexity on texts, in several forms."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.cli.terminal import print_table
from gpuacc.graph import Array
from gpuacc.language import LanguageModel

_WINDOW = 512


def log_probabilities(model: LanguageModel, window: Sequence[int]) -> Array:
    """Returns a row for each token in the second half of a window, given the tokens before it."""
    ends = range(len(window) // 2, len(window))
    logits = np.array([model.logits(window[:end]) for end in ends], np.float32)
    logits -= logits.max(1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))


def measured(models: Sequence[LanguageModel], tokens: Sequence[int]) -> tuple[Array, Array]:
    """Returns each model's perplexity, and its mean KL divergence from the first model."""
    losses, divergences = [], []
    for start in range(0, len(tokens) - _WINDOW + 1, _WINDOW):
        window = tokens[start : start + _WINDOW]
        scored = np.arange(_WINDOW // 2), np.array(window[_WINDOW // 2 :])
        rows = [log_probabilities(model, window) for model in models]
        shares = np.exp(rows[0])
        losses.append([-own[scored].mean() for own in rows])
        divergences.append([np.vecdot(shares, rows[0] - own).mean() for own in rows])
    return np.exp(np.mean(losses, 0)), np.mean(divergences, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the float model, which is also measured at bits=4")
    parser.add_argument("others", nargs="*", help="quantized files of the same model")
    parser.add_argument("--texts", type=Path, nargs="+", required=True)
    parser.add_argument("--windows", type=int, default=8, help=f"of {_WINDOW} tokens, in each text")
    options = parser.parse_args()
    models = {"floats": gpuacc.load_language_model(options.model)}
    models["bits=4"] = gpuacc.load_language_model(options.model, bits=4)
    models |= {Path(other).name: gpuacc.load_language_model(other) for other in options.others}
    rows: list[list[object]] = [["Text", "Weights", "Perplexity", "KL divergence"]]
    for path in options.texts:
        tokens = models["floats"].tokenize(path.read_text("utf-8"))[: options.windows * _WINDOW]
        if len(tokens) < _WINDOW:
            parser.error(f"{path} has fewer than {_WINDOW} tokens")
        results = zip(models, *measured([*models.values()], tokens), strict=True)
        rows += [[path.name, name, f"{loss:.3f}", f"{gap:.4f}"] for name, loss, gap in results]
    print_table(rows)


if __name__ == "__main__":
    main()
