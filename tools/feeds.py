"""Inputs for the sample models. They are random, except where a model needs certain values."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gpuacc.frontends import open_model
from gpuacc.graph import Array
from gpuacc.runtime.inputs import given_or_random


def sample_feeds(path: Path) -> dict[str, Array]:
    source = open_model(path)
    feeds = given_or_random(None, source.inputs, source.usual_shapes, {})
    if "sr" in feeds:  # A voice detector's sampling rate, and 32 ms of sound with its context.
        feeds |= {"sr": np.array(16_000), "input": np.sin(np.arange(576, dtype="f"))[None]}
    if "transpose_conv" in path.name:  # Its first input is its output's shape.
        feeds[next(iter(feeds))] = np.array(next(iter(source.outputs.values())).shape, np.int32)
    return feeds
