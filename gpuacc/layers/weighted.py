"""What convolutions and fully connected layers share: weights, a bias and a clamp."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.graph.sizes import maximum
from gpuacc.quant.affine import UNBOUNDED, Clamp, centred, to_quantized
from gpuacc.quant.fixed_point import Rounding, rescale
from gpuacc.quant.ratios import product_ratio


@dataclass(frozen=True, kw_only=True)
class Weighted(Layer):
    """Sums of products of an input and weights, plus an optional bias per output channel.

    A float32 input may have float16 or bfloat16 weights. The bias then is float32.
    """

    arity = (2, 3)
    filter_axis: ClassVar[int] = 0
    """The axis of the weights that counts output channels."""

    clamp: Clamp = UNBOUNDED
    output: Quantization | None = None
    """The output's quantization, which a quantized input requires.

    The bias is then int32, and its scale is the input's times the weights'.

    int16 values take int8 or int16 weights, and also an int64 bias.
    """
    integer_sums: bool = False
    """Whether to give the int32 sums themselves, which ONNX rescales in float32.

    The input and the weights are plain or quantized integers, each of any signedness.
    """

    @abstractmethod
    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]: ...

    @abstractmethod
    def output_shape(self, x: Shape, weights: Shape) -> Shape: ...

    @abstractmethod
    def sums(self, x: Array, weights: Array) -> Array:
        """Returns the sums of products, with channels last."""

    def arranged(self, channels_last: Array) -> Array:
        """Converts a channels-last result to the layer's own layout."""
        return channels_last

    def rounding(self, inputs: Sequence[TensorInfo]) -> Rounding:
        """Returns LiteRT's rounding: "short" for int16 without an int32 bias, else "twice"."""
        is_wide = inputs[0].dtype == np.int16 and all(b.dtype == np.int64 for b in inputs[2:])
        return "short" if is_wide else "twice"

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, weights, *biases = inputs
        shapes = self.check_shapes(x, weights)
        if self.integer_sums:
            return self._check_integers(inputs) + shapes
        if x.dtype == np.float32 and (weights.dtype == np.float16 or weights.is_bfloat16):
            weights = TensorInfo(weights.shape)
        reasons = (
            rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED_8, "QSymmS16"), input=x)
            + rules.factors_fit(input=x, weights=weights)
            + rules.not_per_axis(input=x)
            + rules.output_quantization_fits(x, self.output)
            + rules.holds(self.output or not x.quantization, "the output needs a quantization")
            + rules.holds(
                not weights.quantization or weights.qparams.axis in (None, self.filter_axis),
                f"weights have {weights.quantization}, not along axis {self.filter_axis}",
            )
            + shapes
        )
        for bias in biases:
            if x.type_name == "QSymmS16":
                reasons += rules.bias_type_any_of(("int32", "int64"), bias)
            else:
                reasons += rules.bias_matches_weights(bias, weights)
            if not shapes:
                reasons += rules.shape_is((weights.shape[self.filter_axis],), bias=bias)
        return reasons

    def _check_integers(self, inputs: Sequence[TensorInfo]) -> list[str]:
        narrow, (x, weights) = ("int8", "uint8", "int16", *rules.QUANTIZED_8), inputs[:2]
        return (
            rules.type_any_of(narrow, input=x, weights=weights)
            + rules.not_per_axis(input=x, weights=weights)
            + rules.holds(
                len(inputs) == 2 and self.output is None and self.clamp == UNBOUNDED,
                "integer sums take no bias, output quantization or clamp",
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, weights = inputs[:2]
        if self.integer_sums:
            return TensorInfo(self.output_shape(x.shape, weights.shape), np.int32)
        return TensorInfo(self.output_shape(x.shape, weights.shape), x.dtype, self.output)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        # Integer sums stay far below 2^53, so float64 holds them exactly and BLAS can do the work.
        x, weights = (
            (centred(array, info) if info.quantization else array).astype(np.float64)
            for array, info in zip(arrays[:2], inputs, strict=False)
        )
        sums = self.sums(x, weights) + (arrays[2] if len(arrays) > 2 else 0)
        if self.integer_sums:
            return self.arranged(sums.astype(np.int64))
        if not self.output:
            return self.arranged(np.clip(sums, *self.clamp))
        y = self.infer(inputs)
        steps = rescale(sums, product_ratio(inputs[0], inputs[1], y), self.rounding(inputs))
        return self.arranged(to_quantized(steps, y, self.clamp))

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        weights = inputs[1]
        return self.infer(inputs).size * weights.size // maximum(weights.shape[self.filter_axis], 1)
