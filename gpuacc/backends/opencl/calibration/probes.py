"""The small networks that calibration times. Their sizes are like those of real layers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpuacc.devices import DeviceProfile
from gpuacc.graph import Array, Layer, Network, Quantization, Shape, Tensor, TensorInfo
from gpuacc.layers import (
    BlockFullyConnected,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    Reduce,
    Reverse,
    Softmax,
)

_SAME, _RELU = ((1, 1), (1, 1)), (0.0, np.inf)
_QUANTIZED = Quantization(0.05, 128)
_NARROW, _WIDE, _DEEP = (1, 32, 32, 32), (1, 32, 32, 128), (1, 32, 32, 64)
"""Probes share these shapes, and so kernels, since compiling takes most of the time."""
_FILTERS = 128
"""This fills the widest panel, as the pixels fill the tallest. What padding costs differs from one
driver to the next, and would be taken for a merit or a fault of the padded schedule."""
_LANES_FOR_EACH_IMAGE = 1024
"""A larger GPU gets a batch in one probe, so that calibration also sees it full."""


@dataclass(frozen=True, eq=False)
class Probe:
    kind: str
    """The kind of the problem whose schedules are compared. Other kernels stay as they are."""
    network: Network
    inputs: list[Array]
    precision: str


class _Builder:
    def __init__(self, shape: Shape, precision: str = "fp32", dtype: str = "float32") -> None:
        self._network, self._precision, self._dtype = Network(), precision, dtype
        self._qparams = _QUANTIZED if dtype == "uint8" else None
        self._random = np.random.default_rng(0)
        self._input = self._values(shape)
        self.x = self._network.input("x", TensorInfo(shape, dtype, self._qparams))
        if precision == "fp16":  # Tensors that face the host stay float32.
            self.x = self.add(Reverse((-1,)), self.x)

    def add(self, layer: Layer, *inputs: Tensor) -> Tensor:
        return self._network.add(layer, *inputs)

    def weights(self, *shape: int) -> Tensor:
        return self._network.constant(self._values(shape), self._qparams)

    def convolution(self, x: Tensor, filters: int, side: int = 1) -> Tensor:
        padding = _SAME if side == 3 else ((0, 0), (0, 0))
        layer = Convolution2d(padding=padding, clamp=_RELU, output=self._qparams)
        return self.add(layer, x, self.weights(filters, side, side, x.shape[3]))

    def scaled(self, x: Tensor) -> Tensor:
        return self.add(ElementwiseBinary("mul"), x, self.weights(x.shape[3]))

    def depthwise(self, x: Tensor) -> Tensor:
        layer = DepthwiseConvolution2d(padding=_SAME, clamp=_RELU)
        return self.add(layer, x, self.weights(1, 3, 3, x.shape[3]))

    def probe(self, kind: str, *outputs: Tensor) -> Probe:
        for number, y in enumerate(outputs):
            last = self.add(Reverse((-1,)), y) if self._precision == "fp16" else y
            self._network.output(f"y{number}", last)
        return Probe(kind, self._network, [self._input], self._precision)

    def _values(self, shape: Shape) -> Array:
        if self._qparams:
            return self._random.integers(0, 256, shape, np.uint8)
        return self._random.standard_normal(shape, np.float32) / 8


def of_schedules(profile: DeviceProfile, lanes: int) -> Iterator[tuple[Probe, float]]:
    """Yields the probes whose kernel has rival schedules, each with the weight of its like."""
    batch = max(lanes // _LANES_FOR_EACH_IMAGE, 1)
    yield _gemm(_Builder(_WIDE)), 2.5
    yield _gemm(_Builder((1, 8, 8, 512))), 1
    yield _gemm(_Builder((1, 1, 1, 768)), 768), 0.7
    yield _gemm(_Builder((batch, *_NARROW[1:])), side=3), 1
    if profile.float16:
        yield _gemm(_Builder(_WIDE, "fp16")), 1
    if profile.int64:
        yield _gemm(_Builder(_DEEP, dtype="uint8")), 0.5
    yield _patches(), 0.7
    yield _packed(rows=1, filters=2048), 0.7
    yield _packed(rows=64, filters=256), 0.5
    b = _Builder(_WIDE)
    yield b.probe("grid", b.depthwise(b.x)), 0.3
    b = _Builder(_WIDE)
    yield b.probe("grid", b.scaled(b.x)), 0.3
    b = _Builder((1, 20, 20, 128))
    yield b.probe("reduction", b.add(Reduce("mean", (1, 2)), b.x)), 0.5
    b = _Builder((256, 320))
    yield b.probe("reduction", b.add(Softmax(), b.x)), 0.1


def of_contests() -> Iterator[Probe]:
    """Yields the probes whose layers may be computed in two ways, the most important first."""
    yield _patches()
    b = _Builder(_WIDE)
    yield b.probe("depthwise_gemm", b.convolution(b.depthwise(b.x), _NARROW[3]))
    b = _Builder(_DEEP)
    yield b.probe("winograd", b.convolution(b.x, _DEEP[3], side=3))
    b = _Builder(_WIDE)
    yield b.probe("computed_input", b.convolution(b.scaled(b.x), _NARROW[3]))
    b = _Builder((1, 12, 12, 192))
    pooled = b.add(Reduce("mean", (1, 2)), b.x)
    squeezed = b.add(FullyConnected(), pooled, b.weights(48, 192))
    yield b.probe("small_gemms", b.add(FullyConnected(), squeezed, b.weights(192, 48)))
    b = _Builder(_WIDE)
    yield b.probe("sibling_convolutions", *(b.convolution(b.x, _NARROW[3]) for _ in range(2)))


def of_launches() -> Probe:
    """Returns a probe of many short launches. A driver may replay real work more slowly."""
    b = _Builder(_DEEP)
    return b.probe("", reduce(lambda x, _: b.depthwise(x), range(24), b.x))


def _gemm(b: _Builder, filters: int = _FILTERS, side: int = 1) -> Probe:
    return b.probe("gemm", b.convolution(b.x, filters, side))


def _packed(rows: int, filters: int) -> Probe:
    """Returns a language model's GEMM over 4-bit weights."""
    b = _Builder((rows, 1024))
    codes = Tensor.of(np.random.default_rng(0).integers(0, 256, (filters, 32, 16), np.uint8))
    layer = BlockFullyConnected(may_round_input=True)
    return b.probe("block_gemm", b.add(layer, b.x, codes, b.weights(filters, 32)))


def _patches() -> Probe:
    b = _Builder(_NARROW)
    return b.probe("gemm_patches", b.depthwise(b.convolution(b.x, _WIDE[3])))
