"""The self-test's cases: small networks, their inputs, and the answers that CpuRef gives.

No size is a multiple of a tile, so edges and unaligned vector loads are tested too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gpuacc.backends.cpuref import CpuRef
from gpuacc.graph import Array, Layer, Network, Quantization, Shape, Tensor, TensorInfo
from gpuacc.layers import (
    Attention,
    BlockFullyConnected,
    Cast,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    InstanceNormalization,
    Reduce,
    Reverse,
)
from gpuacc.quant.formats.ggml import Ggml

_SAME = ((1, 1), (1, 1))
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Example:
    inputs: list[Array]
    answers: list[Array]
    """One for each of the network's outputs, whose names say what they test."""


@dataclass(frozen=True)
class Case:
    network: Network
    examples: list[Example]
    """There are two, since a buffer that no kernel writes may hold an earlier right answer."""
    precision: str

    @property
    def tolerance(self) -> float:
        """Floats may differ by this share of the answer's largest value. Integers may not."""
        return _TOLERANCES[self.precision]

    def fault(self, results: list[Array], answers: list[Array]) -> str | None:
        """Returns what is wrong with these results, if anything."""
        for name, result, answer in zip(self.network.outputs, results, answers, strict=True):
            right = result == answer
            if answer.dtype.kind == "f":
                right = np.isclose(result, answer, 0, self.tolerance * np.abs(answer).max())
            if not right.all():
                at = int(right.argmin())
                return (
                    f"{name} gave {right.size - right.sum()} wrong values of {right.size}, "
                    f"such as {result.flat[at]!s} for {answer.flat[at]!s}"
                )
        return None


class _Builder:
    def __init__(self) -> None:
        self.network, self._inputs = Network(), list[Array]()
        self._random = np.random.default_rng(0)

    def input(
        self, shape: Shape, dtype: str = "float32", qparams: Quantization | None = None
    ) -> Tensor:
        self._inputs.append(self._values(shape, dtype))
        return self.network.input(str(len(self._inputs)), TensorInfo(shape, dtype, qparams))

    def constant(
        self, shape: Shape, dtype: str = "float32", qparams: Quantization | None = None
    ) -> Tensor:
        return self.network.constant(self._values(shape, dtype), qparams)

    def add(self, layer: Layer, *inputs: Tensor) -> Tensor:
        return self.network.add(layer, *inputs, name=f"self-test {layer.kind}")

    def output(self, name: str, layer: Layer, *inputs: Tensor) -> None:
        self.network.output(name, self.add(layer, *inputs))

    def case(self, precision: str = "fp32") -> Case:
        reference = CpuRef().prepare(self.network)
        feeds = self._inputs, [np.flip(values).copy() for values in self._inputs]
        return Case(self.network, [Example(x, reference.run(x)) for x in feeds], precision)

    def _values(self, shape: Shape, dtype: str) -> Array:
        if dtype == "float32":
            return self._random.standard_normal(shape, np.float32)
        limits = np.iinfo(dtype)
        return self._random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)


@cache
def plain_case(has_int64: bool = True) -> Case:
    """Tests floats, quantized values and 64-bit integers in one network, which builds faster."""
    b = _Builder()
    _float_convolution(b, channels=9)
    if not has_int64:
        return b.case()
    _quantized_product(b, depth=12)
    x, y = b.input((3, 7), "int64"), b.input((7,), "int64")
    product = b.add(ElementwiseBinary("mul"), x, y)
    shifts = b.network.constant(np.arange(1, 64, 9))
    b.output("64-bit arithmetic", ElementwiseBinary("shift_right"), product, shifts)
    return b.case()


@cache
def path_cases(has_int64: bool = True) -> tuple[Case, ...]:
    """Returns cases that between them may take every fast path, the quickest to build first."""
    sums, product, convolution, halves, depthwise = (_Builder() for _ in range(5))
    sums.output("a sum of rows", Reduce("sum", (1,)), sums.input((3, 1028)))
    _quantized_product(product, depth=80)
    _float_convolution(convolution, channels=24)
    _in_halves(halves, "a float16 product", FullyConnected(), (37, 136), (76, 136))
    layer = DepthwiseConvolution2d(padding=_SAME)
    _in_halves(depthwise, "a float16 depthwise layer", layer, (1, 5, 7, 24), (1, 3, 3, 24))
    cases = sums.case(), *[product.case()] * has_int64, convolution.case()
    cases += _texel_types(5, has_int64), _texel_types(8, has_int64)
    cases += _block_product(rows=5), _block_product(rows=1), _wide_levels()
    cases += _attention(queries=5), _attention(queries=1)
    cases += _pair(), _pair(is_reversed=True), _excitation(), _siblings(), _normalization()
    cases += _whole_rows(), _many_tiles()
    return *cases, halves.case("fp16"), depthwise.case("fp16"), _block_halves()


def _float_convolution(b: _Builder, channels: int) -> None:
    x, weights = b.input((1, 3, 5, channels)), b.constant((10, 3, 3, channels))
    b.output("a float32 convolution", Convolution2d(padding=_SAME), x, weights, b.constant((10,)))


def _quantized_product(b: _Builder, depth: int) -> None:
    """Values take their whole range, so that a mistaken sign shows."""
    x = b.input((5, depth), "uint8", Quantization(0.043, 119))
    weights = b.constant((14, depth), "uint8", Quantization(0.017, 131))
    layer = FullyConnected(output=Quantization(0.1 * depth**0.5, 122))
    b.output("a quantized product", layer, x, weights)


def _whole_numbers(b: _Builder, rows: int) -> Tensor:
    """Every 32 inputs are whole numbers up to 127, so that rounding them to bytes is exact."""
    x = b.input((rows, 96), "int8")
    peaks = b.network.constant(np.array([127, *[-127] * 31] * 3, np.float32))
    return b.add(ElementwiseBinary("max"), b.add(Cast(np.float32), x), peaks)


def _block_product(rows: int) -> Case:
    b = _Builder()
    x, layer = _whole_numbers(b, rows), BlockFullyConnected(may_round_input=True)
    codes, scales = b.constant((21, 3, 16), "uint8"), b.constant((21, 3))
    b.output("a product of 4-bit weights", layer, x, codes, scales)
    return b.case()


def _block_halves() -> Case:
    b = _Builder()
    x = b.add(Reverse((-1,)), b.input((5, 96)))
    y = b.add(BlockFullyConnected(), x, b.constant((21, 3, 16), "uint8"), b.constant((21, 3)))
    b.output("a float16 product of 4-bit weights", Reverse((-1,)), y)
    return b.case("fp16")


def _wide_levels() -> Case:
    """The codes stand for levels of all eight bits, which a kernel looks up."""
    b = _Builder()
    x, form = _whole_numbers(b, rows=1), Ggml(4, levels=tuple(range(127, -129, -17)))
    codes, scales = b.constant((21, 3, 16), "uint8"), b.constant((21, 3))
    layer = BlockFullyConnected(format=form, may_round_input=True)
    b.output("a product of looked-up weights", layer, x, codes, scales)
    return b.case()


def _attention(queries: int) -> Case:
    b = _Builder()
    shapes = (1, 2, queries, 12), (1, 1, 70, 12), (1, 1, 70, 12)
    b.output("attention", Attention(scale=0.3, first_position=70 - queries), *map(b.input, shapes))
    return b.case()


def _pair(is_reversed: bool = False) -> Case:
    """A pointwise convolution and a depthwise one, in either order."""
    b = _Builder()
    steps = [
        (Convolution2d(), b.constant((12, 1, 1, 12))),
        (DepthwiseConvolution2d(padding=_SAME), b.constant((1, 3, 3, 12))),
    ]
    (first, first_weights), (second, second_weights) = steps[::-1] if is_reversed else steps
    x = b.add(first, b.input((1, 5, 6, 12)), first_weights)
    b.output("a depthwise convolution with a pointwise one", second, x, second_weights)
    return b.case()


def _excitation() -> Case:
    b = _Builder()
    x = b.input((2, 3, 7, 12))
    scales = b.add(Reduce("mean", (1, 2), keep_dims=True), x)
    for shape in ((6, 12), (12, 6)):
        scales = b.add(FullyConnected(), scales, b.constant(shape))
    scaled = b.add(ElementwiseBinary("mul"), x, scales)
    b.output("squeeze-and-excitation", Convolution2d(), scaled, b.constant((10, 1, 1, 12)))
    return b.case()


def _siblings() -> Case:
    b = _Builder()
    x = b.input((1, 3, 5, 4))
    for count in (4, 12):
        b.output(f"a sibling of {count} filters", Convolution2d(), x, b.constant((count, 1, 1, 4)))
    return b.case()


def _many_tiles() -> Case:
    b = _Builder()
    x, weights = b.input((1, 30, 31, 64)), b.constant((64, 3, 3, 64))
    b.output("a convolution by Winograd", Convolution2d(padding=_SAME), x, weights)
    return b.case()


def _normalization() -> Case:
    b = _Builder()
    x = b.add(Convolution2d(), b.input((1, 31, 35, 4)), b.constant((12, 1, 1, 4)))
    b.output("a normalized convolution", InstanceNormalization(), x)
    return b.case()


def _whole_rows() -> Case:
    """The input fills three rows of a 2D image, whose pitch is the least that kernels assume."""
    b = _Builder()
    x, weights = b.input((1, 6, 8, 16)), b.constant((10, 3, 3, 16))
    b.output("a convolution of an image", Convolution2d(padding=_SAME), x, weights)
    return b.case()


def _texel_types(width: int, has_int64: bool) -> Case:
    """Reads each type through an image, which can be 2D if the `width` is 8."""
    b, shape, taps = _Builder(), (1, 6, width, 16), (1, 2, 5, 16)
    layer = DepthwiseConvolution2d(padding=_SAME)
    b.output("a float32 image", layer, b.input(shape), b.constant(taps))
    _in_halves(b, "a float16 image", layer, shape, taps)
    if has_int64:
        x = b.input(shape, "uint8", Quantization(0.043, 119))
        weights = b.constant(taps, "uint8", Quantization(0.017, 131))
        b.output("an 8-bit image", replace(layer, output=Quantization(0.3, 122)), x, weights)
    return b.case("fp16")


def _in_halves(b: _Builder, name: str, layer: Layer, shape: Shape, weights: Shape) -> None:
    """Puts a kernel on each side of the layer, since fp16 leaves what faces the host alone."""
    x = b.add(Reverse((-1,)), b.input(shape))
    b.output(name, Reverse((-1,)), b.add(layer, x, b.constant(weights)))
