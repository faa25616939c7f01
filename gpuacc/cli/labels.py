"""Names for a classifier's outputs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuacc.errors import InputError
from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.affine import dequantize


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    score: float


def read_labels(path: Path) -> list[str]:
    """Reads a UTF-8 file that has one label on each line."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise InputError(f"{path} has no labels")
    return [line.strip() for line in text.rstrip().split("\n")]


def top_five(output: Array, info: TensorInfo, labels: list[str]) -> list[list[Guess]]:
    """Returns the five classes with the highest scores, for each item of the batch."""
    scores = dequantize(output, info) if info.quantization else output
    classes = next((n for n in reversed(scores.shape) if n > 1), 1)
    if len(labels) == classes + 1 and "background" in labels[0].lower():
        labels = labels[1:]  # ImageNet's labels come both with and without this first line.
    if len(labels) != classes:
        raise InputError(f"there are {len(labels)} labels, but the output has {classes} classes")
    return [
        [Guess(int(i), labels[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:5]]
        for row in scores.astype(np.float64).reshape(-1, classes)
    ]
