"""Writes each given path, named NETWORK_BATCH.onnx, as that network with seeded weights."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

from tools import seeded_bert, zoo

_SMALL_IMAGE = (3, 16, 16)


def write_small(path: Path, batch: int) -> None:
    """Writes one residual block, with every operator of the two real networks."""
    w = zoo.Writer(None)
    x = w.node("Relu", w.convolution("input", "stem", "stem_norm", 16, 3))
    x = w.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = w.convolution(x, "depthwise", "depthwise_norm", 16, 3, groups=16)
    y = w.node("Clip", y, w.constant("zero", np.array(0)), w.constant("six", np.array(6)))
    y = w.convolution(y, "pointwise", "pointwise_norm", 16, 1)
    w.classifier(w.node("Add", y, x), "classifier")
    w.save(path, (batch, *_SMALL_IMAGE), "logits", (batch, 1000))


def write(path: Path, is_small: bool) -> None:
    network, _, batch = path.stem.rpartition("_")
    if network == "minilm" and is_small:
        seeded_bert.write(path, layers=1, tokens=16, vocabulary=100)
    elif network == "minilm":
        seeded_bert.write(path)
    elif is_small:
        write_small(path, int(batch))
    else:
        path.symlink_to(zoo.onnx_file(network, trained=False, batch=int(batch)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--small", action="store_true", help="tiny stand-ins, for a rehearsal")
    options = parser.parse_args()
    for path in options.paths:
        write(path, options.small)


if __name__ == "__main__":
    main()
