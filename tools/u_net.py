"""Writes a U-Net with group normalization as an ONNX file, with seeded weights.

It has the layers of the U-Net in `networks.py`, as PyTorch exports them, and needs no PyTorch.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from gpuacc.devices.cache import cache_folder
from tools.zoo import Writer

_SIDE, _GROUPS, _WIDEST_LEVEL = 128, 8, 128


class _UNet(Writer):
    def filtered(self, kind: str, x: str, shape: tuple[int, ...], **attributes: object) -> str:
        """Adds a convolution or a transposed one, with a bias."""
        name, filters = f"layer_{len(self.nodes)}", shape[kind == "ConvTranspose"]
        weights = self.weight(f"{name}.weight", shape, 0, math.sqrt(4 * filters / math.prod(shape)))
        y = self.node(
            kind, x, weights, self.weight(f"{name}.bias", (filters,), 0, 0.1), **attributes
        )
        self.channels[y] = filters
        return y

    def normalized(self, x: str) -> str:
        name, shape = f"norm_{len(self.nodes)}", (self.channels[x], 1, 1)
        ones = self.constant(f"{name}.ones", np.ones(_GROUPS))
        zeros = self.constant(f"{name}.zeros", np.zeros(_GROUPS))
        groups = self.node("Reshape", x, self.integers(0, _GROUPS, -1))
        y = self.node("InstanceNormalization", groups, ones, zeros)
        y = self.node("Reshape", y, self.node("Shape", x))
        y = self.node("Mul", y, self.weight(f"{name}.weight", shape, 1, 0.1))
        return self.node("Add", y, self.weight(f"{name}.bias", shape, 0, 0.1))

    def block(self, x: str, filters: int) -> str:
        for _ in range(2):
            y = self.filtered("Conv", x, (filters, self.channels[x], 3, 3), pads=[1] * 4)
            y = self.normalized(y)
            x = self.node("Mul", y, self.node("Sigmoid", y))
        return x

    def level(self, x: str, filters: int) -> str:
        x = self.block(x, filters)
        below = self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        below = (self.level if filters < _WIDEST_LEVEL else self.block)(below, 2 * filters)
        below = self.filtered("ConvTranspose", below, (2 * filters, filters, 2, 2), strides=[2, 2])
        return self.block(self.join(x, below), filters)


def onnx_file() -> Path:
    """Returns the model's file, and writes it into the cache on first use."""
    path = cache_folder() / "models" / "u_net_random_1.onnx"
    if not path.exists():
        writer, shape = _UNet(None), (1, 3, _SIDE, _SIDE)
        writer.filtered("Conv", writer.level("input", 32), (3, 32, 1, 1))
        writer.save(path, shape, "picture", shape)
    return path
