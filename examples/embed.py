"""Embeds sentences with all-MiniLM-L6-v2, and ranks them by their likeness to the first.

pip install huggingface_hub
python examples/embed.py "A cat sits on the mat." "A kitten rests on a rug." "Stocks fell."
"""

import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import gpuacc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SENTENCES = [
    "How do I run a neural network on my graphics card?",
    "The bakery opens at seven on Sundays.",
    "OpenCL lets a GPU do machine learning inference.",
    "My monitor flickers when I play games.",
]


def tokenize(text, vocabulary):
    """Returns token ids by BERT's WordPiece, for text with spaces between its words.

    For other models, use the `tokenizers` package.
    """
    letters = unicodedata.normalize("NFD", text.lower())
    pieces = []
    for word in re.findall(
        r"[^\W_]+|\S", "".join(c for c in letters if not unicodedata.combining(c))
    ):
        while word != "##":
            prefixes = (word[:end] for end in range(len(word), 2 * word.startswith("##"), -1))
            pieces.append(next((prefix for prefix in prefixes if prefix in vocabulary), "[UNK]"))
            word = "##" if pieces[-1] == "[UNK]" else "##" + word[len(pieces[-1]) :]
    return [vocabulary[piece] for piece in ("[CLS]", *pieces[: MOST_TOKENS - 2], "[SEP]")]


def embed(model, texts):
    """Returns a unit vector for each list of tokens: the normalized mean of its tokens' vectors."""
    longest = max(map(len, texts))
    ids = np.array([tokens + [0] * (longest - len(tokens)) for tokens in texts])
    mask = (ids != 0).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (model.run(inputs)["last_hidden_state"] * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(sentences):
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    texts = [tokenize(sentence, tokenizer["model"]["vocab"]) for sentence in sentences]
    with gpuacc.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")) as model:
        vectors = embed(model, texts)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
