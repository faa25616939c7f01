"""Writes a network of YOLOv8n's shape as an ONNX file, with seeded weights. It detects nothing."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gpuacc.devices.cache import cache_folder
from tools.zoo import Writer

_SIDE, _CLASSES, _BINS = 640, 80, 16
_STRIDES = (8, 16, 32)


class _Yolo(Writer):
    def unit(self, x: str, filters: int, size: int, stride: int = 1) -> str:
        name = f"unit_{len(self.nodes)}"
        y = self.convolution(x, name, f"{name}.bn", filters, size, stride)
        return self.node("Mul", y, self.node("Sigmoid", y))

    def projection(self, x: str, filters: int) -> str:
        name = f"projection_{len(self.nodes)}"
        return self.convolution(x, name, f"{name}.bn", filters, 1)

    def split(self, x: str, *sizes: int) -> list[str]:
        first = self.node("Split", x, self.integers(*sizes), axis=1)
        names = [first, *(f"{first}_{n}" for n in range(1, len(sizes)))]
        self.nodes[-1].output.extend(names[1:])
        self.channels.update(zip(names, sizes, strict=True))
        return names

    def c2f(self, x: str, filters: int, blocks: int, shortcut: bool) -> str:
        half = filters // 2
        parts = self.split(self.unit(x, filters, 1), half, half)
        for _ in range(blocks):
            y = self.unit(self.unit(parts[-1], half, 3), half, 3)
            parts.append(self.node("Add", parts[-1], y) if shortcut else y)
        return self.unit(self.join(*parts), filters, 1)

    def features(self) -> list[str]:
        x, levels = self.unit("input", 16, 3, 2), []
        for filters, blocks in ((32, 1), (64, 2), (128, 2), (256, 1)):
            levels.append(x := self.c2f(self.unit(x, filters, 3, 2), filters, blocks, True))
        pools = [self.unit(x, 128, 1)]
        for _ in range(3):
            pools.append(self.node("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
        down = [self.unit(self.join(*pools), 256, 1)]
        scales = self.constant("scales", np.array([1, 1, 2, 2]))
        for level in (levels[2], levels[1]):
            larger = self.node(
                "Resize",
                *(down[-1], "", scales),
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
            down.append(self.c2f(self.join(larger, level), self.channels[level], 1, False))
        up = [down[2]]
        for level in (down[1], down[0]):
            smaller = self.unit(up[-1], self.channels[up[-1]], 3, 2)
            up.append(self.c2f(self.join(smaller, level), self.channels[level], 1, False))
        return up

    def detections(self, features: list[str]) -> str:
        """Adds the head, which gives boxes as centres and sizes, and class scores."""
        widths = (4 * _BINS, _CLASSES)
        levels = [
            self.join(*(self.projection(self.unit(self.unit(x, n, 3), n, 3), n) for n in widths))
            for x in features
        ]
        flat = [self.node("Reshape", x, self.integers(0, sum(widths), -1)) for x in levels]
        sides, scores = self.split(self.node("Concat", *flat, axis=2), *widths)
        bins = self.node("Reshape", sides, self.integers(0, 4, _BINS, -1))
        shares = self.node("Softmax", self.node("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
        steps = self.constant("steps", np.arange(_BINS).reshape(1, _BINS, 1, 1))
        distances = self.node("Reshape", self.node("Conv", shares, steps), self.integers(0, 4, -1))
        before, after = self.split(distances, 2, 2)
        cells = [np.indices((_SIDE // n,) * 2)[::-1].reshape(2, -1) + 0.5 for n in _STRIDES]
        points = self.constant("points", np.hstack(cells)[None])
        strides = self.constant("strides", np.repeat(_STRIDES, [c.shape[1] for c in cells]))
        low = self.node("Add", self.node("Neg", before), points)
        high = self.node("Add", after, points)
        centres = self.node("Div", self.node("Add", low, high), self.constant("two", np.array(2)))
        boxes = self.node("Mul", self.join(centres, self.node("Sub", high, low)), strides)
        return self.join(boxes, self.node("Sigmoid", scores))


def onnx_file(batch: int = 1) -> Path:
    """Returns the model's file, and writes it into the cache on first use."""
    path = cache_folder() / "models" / f"yolov8n_random_{batch}.onnx"
    if not path.exists():
        writer = _Yolo(None)
        writer.detections(writer.features())
        boxes = sum((_SIDE // stride) ** 2 for stride in _STRIDES)
        writer.save(path, (batch, 3, _SIDE, _SIDE), "detections", (batch, 4 + _CLASSES, boxes))
    return path
