"""Matrix multiplications."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.layers.elementwise import broadcast_shape
from gpuacc.layers.weighted import Weighted
from gpuacc.quant.affine import centred, to_quantized
from gpuacc.quant.fixed_point import Rounding, rescale
from gpuacc.quant.ratios import product_ratio


@dataclass(frozen=True, kw_only=True)
class FullyConnected(Weighted):
    """Computes x @ weights.T + bias, for x [..., depth] and weights [units, depth].

    The bias is optional.
    """

    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]:
        ranks = rules.rank_at_least(1, input=x) + rules.rank_is(2, weights=weights)
        return ranks or rules.holds(
            x.shape[-1] == weights.shape[1],
            f"input has depth {x.shape[-1]}, but the weights take {weights.shape[1]}",
        )

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        return (*x[:-1], weights[0])

    def sums(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights.T)

    def rounding(self, inputs: Sequence[TensorInfo]) -> Rounding:
        # Unlike its convolutions, LiteRT's kernel for 8-bit weights rounds once, in float64.
        return "short" if inputs[1].dtype == np.int16 else "float64"


@dataclass(frozen=True, kw_only=True)
class BatchMatMul(Layer):
    """Multiplies the last two axes of two tensors. The axes before them broadcast."""

    arity = (2, 2)

    transpose_a: bool = False
    transpose_b: bool = False
    output: Quantization | None = None
    """The output's quantization, which quantized inputs require."""
    integer_sums: bool = False
    """Whether to give the int32 sums of 8-bit inputs, which ONNX rescales in float32."""

    def matrices(self, inputs: Sequence[TensorInfo]) -> tuple[Shape, Shape]:
        """Returns the operands' shapes after any transposes: (rows, depth) and (depth, columns)."""
        a, b = (info.shape[-2:] for info in inputs)
        return a[::-1] if self.transpose_a else a, b[::-1] if self.transpose_b else b

    def scaling(self, inputs: Sequence[TensorInfo]) -> tuple[float, Rounding]:
        """Returns the ratio and the rounding that requantize the integer sums."""
        a, b = inputs
        ratio = product_ratio(a, b, self.infer(inputs)).item()
        return ratio, "short" if a.dtype == np.int16 else "twice"

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        a, b = inputs
        types = (*rules.FLOATS, *rules.INTEGERS, *rules.QUANTIZED_8, "QSymmS16")
        reasons = (
            rules.type_any_of(types, first=a)
            + rules.factors_fit(first=a, second=b)
            + rules.not_per_axis(first=a, second=b)
            + rules.output_quantization_fits(a, self.output)
            + rules.holds(self.output or not a.quantization, "the output needs a quantization")
        )
        if self.integer_sums:
            reasons = (
                rules.type_any_of(rules.QUANTIZED_8, first=a, second=b)
                + rules.not_per_axis(first=a, second=b)
                + rules.holds(self.output is None, "integer sums take no output quantization")
            )
        if ranks := rules.rank_at_least(2, first=a, second=b):
            return reasons + ranks
        (_, depth), (other_depth, _) = self.matrices(inputs)
        batches = {"first": TensorInfo(a.shape[:-2]), "second": TensorInfo(b.shape[:-2])}
        return (
            reasons
            + rules.holds(depth == other_depth, f"the depths differ: {depth} and {other_depth}")
            + rules.broadcast_compatible(**batches)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (rows, _), (_, columns) = self.matrices(inputs)
        batch = broadcast_shape(info.shape[:-2] for info in inputs)
        dtype = np.int32 if self.integer_sums else inputs[0].dtype
        return TensorInfo((*batch, rows, columns), dtype, self.output)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        a, b = (
            values
            if x.type_name in rules.INTEGERS
            else (centred(values, x) if x.quantization else values).astype(np.float64)
            for values, x in zip(arrays, inputs, strict=True)
        )
        sums: Array = (a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)
        if not self.output:
            return sums.astype(np.int64) if self.integer_sums else sums
        return to_quantized(rescale(sums, *self.scaling(inputs)), self.infer(inputs))

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        return self.infer(inputs).size * self.matrices(inputs)[0][1]
