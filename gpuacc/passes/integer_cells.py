"""Breaks the integer LSTMs and SVDF into sums, roundings and tables, on plain int32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph import Layer, Tensor, TensorInfo
from gpuacc.layers import (
    Cast,
    Concat,
    ElementwiseBinary,
    FullyConnected,
    NarrowLstm,
    QLstm,
    QuantizedLstm,
    Reduce,
    Reshape,
    Slice,
    Svdf,
)
from gpuacc.layers.cell_parts import FixedPoint, Moment, Squash, Standardize
from gpuacc.layers.integer_lstm import integer_bits, least_variance
from gpuacc.passes.decompose import parts, widened
from gpuacc.passes.recurrent import ADD, DIV, MUL, SUB, recur, share
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.affine import UNBOUNDED, Clamp
from gpuacc.quant.fixed_point import INT16_RANGE, Multiplier
from gpuacc.quant.gates import NORM_BITS, ONE

_SATURATING_ADD = ElementwiseBinary("add", clamp=INT16_RANGE)
_SHIFT_RIGHT = ElementwiseBinary("shift_right")
_ADDEND = (-(2**16), 2**16)
"""A clamp wide enough to saturate any sum with an int16, but too narrow to overflow int32."""


class _Integers:
    """Adds int32 layers. An operand is a number, or a tensor whose stored values are used."""

    def __init__(self, graph: Rewriter) -> None:
        self.graph = graph

    def __call__(self, layer: Layer, *operands: Tensor | ArrayLike) -> Tensor:
        tensors = (
            self.graph.cast(x, np.int32) if isinstance(x, Tensor) else Tensor.of(np.int32(x))  # type: ignore[arg-type]
            for x in operands
        )
        return self.graph.add(layer, *tensors)

    def sums(self, x: Tensor, weights: Tensor) -> Tensor:
        plain = self.graph.cast(weights, weights.info.dtype)
        if zero := weights.info.qparams.zero_points[0]:
            plain = self.graph.cast(self(SUB, plain, zero), np.int16)
        return self.graph.add(FullyConnected(integer_sums=True), x, plain)

    def rescale(self, a: Tensor, ratio: ArrayLike, clamp: Clamp = _ADDEND) -> Tensor:
        multiplier = Multiplier.of(ratio)
        if multiplier.left_shift.any():
            a = self(FixedPoint("saturating_shift"), a, multiplier.left_shift)
        return self(FixedPoint("rescale", clamp), a, multiplier.mantissa, multiplier.right_shift)

    def rescale_ties_up(self, a: Tensor, ratio: ArrayLike, clamp: Clamp) -> Tensor:
        multiplier = Multiplier.of(ratio)
        if not multiplier.right_shift:
            return self.rescale(a, ratio, clamp)
        # `high_multiply` rounds ties up, so with a power of two it is a shift with that rounding.
        product = self(FixedPoint("high_multiply"), a, multiplier.mantissa)
        return self(FixedPoint("high_multiply", clamp), product, 2**31 >> multiplier.right_shift)

    def rescale_wide_sums(
        self, x: Tensor, weights: Tensor, bias: Tensor, multiplier: Multiplier
    ) -> Tensor:
        """Multiplies a 16-bit `x` by weights and requantizes, summing its two bytes separately."""
        graph, high = self.graph, self(_SHIFT_RIGHT, x, 8)
        high, low = (
            graph.cast(self.sums(graph.cast(byte, np.int16), weights), np.int64)
            for byte in (high, self(SUB, x, self(MUL, high, 256)))
        )
        total = graph.add(ADD, graph.add(MUL, high, graph.like(high, 256)), low)
        total = graph.add(ADD, total, graph.cast(bias, np.int64))
        for layer, operand in (
            (MUL, multiplier.short_mantissa),
            (ADD, 1 << multiplier.short_shift >> 1),
            (ElementwiseBinary("shift_right", clamp=_ADDEND), multiplier.short_shift),
        ):
            total = graph.add(layer, total, graph.like(total, operand))
        return total

    def shift(self, a: Tensor, bits: int, clamp: Clamp = UNBOUNDED) -> Tensor:
        return self(FixedPoint("rounding_shift", clamp), a, bits)

    def quantized(self, steps: Tensor, info: TensorInfo, limit: int = 0) -> Tensor:
        """Adds the zero point, and clamps to [-limit, limit] if given, or else to the type."""
        limits = np.iinfo(info.dtype)
        clamp = (-limit, limit) if limit else (limits.min, limits.max)
        total = self(ElementwiseBinary("add", clamp=clamp), steps, info.qparams.zero_point)
        return self.graph.add(Cast(info.dtype, info.quantization), total)

    def normalized(self, a: Tensor, least: ArrayLike) -> Tensor:
        add, count = self.graph.add, a.shape[1]
        wide, total = self.graph.cast(a, np.int64), Reduce("sum", (1,), keep_dims=True)
        mean = add(
            DIV,
            add(MUL, add(total, wide), self.graph.like(wide, 2**NORM_BITS)),
            self.graph.like(wide, count),
        )
        squares = add(MUL, add(total, add(MUL, wide, wide)), self.graph.like(wide, 2**20 // count))
        variance = add(DIV, add(SUB, squares, add(MUL, mean, mean)), self.graph.like(wide, 2**20))
        centred = self(SUB, self(MUL, a, 2**NORM_BITS), mean)
        return self(FixedPoint("divide_by_root"), centred, variance, least)


@parts.register
def _(layer: QLstm, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    given, infos = layer.named(inputs), layer.named([tensor.info for tensor in inputs])
    ratios, (cell_limit, projection_limit) = layer.ratios(infos), layer.limits(infos)
    do, cell_info, output = _Integers(graph), infos["cell_state"], infos["output_state"]
    cells, bits = cell_info.shape[1], integer_bits(cell_info)

    def of_gate(name: str, gates: Sequence[str], gate: str) -> Tensor:
        return share(graph, graph.cast(given[name], np.int32), gates, gate, 0)

    def step(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        own = do.rescale(do.sums(h, given["recurrent_weights"]), ratios["recurrent_weights"])
        sums = do(_SATURATING_ADD, own, fed)

        def gate(name: str, seen: Tensor) -> Tensor:
            if name == layer.coupled:
                return do(SUB, ONE, gate("input" if name == "forget" else "forget", seen))
            total = share(graph, sums, layer.gates, name, 1)
            if name in layer.peeping_gates:
                glimpse = do(MUL, seen, of_gate("peephole_weights", layer.peeping_gates, name))
                ratio = ratios["peephole_weights"][layer.rows(name, cells, peephole=True)]
                total = do(_SATURATING_ADD, total, do.rescale(glimpse, ratio))
            if layer.layer_norm:
                ratio = ratios["norm_weights"][layer.rows(name, cells)]
                factor, bias = (of_gate(n, layer.gates, name) for n in ("norm_weights", "bias"))
                total = do(ADD, do(MUL, do.normalized(total, least_variance(ratio)), factor), bias)
                total = do.rescale(do.shift(total, NORM_BITS), ratio, INT16_RANGE)
            return do(Squash("tanh" if name == "cell" else "sigmoid"), total)

        written = do.shift(do(MUL, gate("input", c), gate("cell", c)), 15 + bits)
        kept = do.shift(do(MUL, gate("forget", c), c), 15)
        c = do.quantized(do(ADD, kept, written), cell_info, cell_limit)
        read = do(MUL, gate("output", c), do(Squash("tanh", bits), c))
        steps, zero = (
            do.rescale(read, ratios["hidden"]),
            (layer.hidden or output.qparams).zero_point,
        )
        if not layer.projection:
            return [do.quantized(do(ADD, steps, zero - output.qparams.zero_point), output), c]
        steps = do(ElementwiseBinary("add", clamp=(-128 - zero, 127 - zero)), steps, 0)
        total = do.sums(graph.cast(steps, np.int16), given["projection_weights"])
        steps = do.rescale(do(ADD, total, given["projection_bias"]), ratios["projection_weights"])
        return [do.quantized(steps, output, projection_limit), c]

    fed = do.sums(given["input"], given["weights"])
    fed = fed if layer.layer_norm else do(ADD, fed, given["bias"])
    return recur(graph, layer, given, do.rescale(fed, ratios["weights"], INT16_RANGE), step)


@parts.register
def _(layer: NarrowLstm, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    given, infos = layer.named(inputs), layer.named([tensor.info for tensor in inputs])
    do, (cell_limit, projection_limit) = _Integers(graph), layer.limits(infos)

    def product(name: str, x: Tensor) -> Tensor:
        to_quantized, zeros, to_gate = layer.scalings(name, infos)
        steps = do.rescale(do.sums(x, given[name]), to_quantized)
        quants = do(ElementwiseBinary("add", clamp=(-128, 127)), steps, zeros)
        return do.rescale(do(SUB, quants, zeros), to_gate, (-(2**30), 2**30 - 1))

    def step(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = do(_SATURATING_ADD, fed, product("recurrent_weights", h))

        def gate(name: str) -> Tensor:
            total = share(graph, sums, layer.gates, name, 1)
            weights, bias = (
                share(graph, graph.cast(given[n], np.int32), layer.gates, name, 0)
                for n in ("norm_weights", "bias")
            )
            scales = layer.norm_scales(infos)[layer.rows(name, c.shape[1])]
            moments = (graph.add(Moment(which), total) for which in (False, True))
            total = graph.add(Standardize(tuple(scales.tolist())), total, *moments, weights, bias)
            return do(Squash("float_tanh" if name == "cell" else "float_sigmoid"), total)

        forget = gate("forget")
        written = do.shift(do(MUL, do(SUB, ONE, forget), gate("cell")), 15)
        c = do.quantized(do(ADD, do.shift(do(MUL, forget, c), 15), written), c.info, cell_limit)
        read = do.shift(do(MUL, gate("output"), do(Squash("float_tanh", 0), c)), 15)
        projection = given["projection_weights"], given["projection_bias"]
        steps = do.rescale_wide_sums(read, *projection, layer.projection_multiplier(infos))
        return [do.quantized(steps, h.info, projection_limit), c]

    return recur(graph, layer, given, product("weights", given["input"]), step)


@parts.register
def _(layer: QuantizedLstm, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    given, do = layer.named(inputs), _Integers(graph)
    ratio = layer.ratio(layer.named([tensor.info for tensor in inputs]))

    def step(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        rescale = do.rescale_ties_up if layer.ties_up else do.rescale
        sums = rescale(do(ADD, do.sums(h, given["recurrent_weights"]), fed), ratio, INT16_RANGE)
        gates = {name: share(graph, sums, layer.gates, name, 1) for name in layer.gates}

        def gated(name: str, a: Tensor) -> Tensor:
            gate = do(MUL, do(Squash("sigmoid"), gates[name]), 2**16)
            return do(FixedPoint("high_multiply"), gate, a)

        written = do.shift(gated("input", do(Squash("tanh"), gates["cell"])), 4)
        c = do.quantized(do(ADD, gated("forget", c), written), c.info)
        read = gated("output", do(Squash("tanh"), do(_SATURATING_ADD, c, c)))
        return [do.quantized(do.shift(read, 8), h.info), c]

    fed = do(ADD, do.sums(given["input"], given["weights"]), given["bias"])
    return recur(graph, layer, given, fed, step)


@parts.register
def _(layer: Svdf, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    infos, do = [tensor.info for tensor in inputs], _Integers(graph)
    (y, _), (x, state, features, times, *biases) = layer.infer(infos), inputs
    batch, (filters, memory) = x.shape[0], times.shape
    if y.quantization:
        newest = do.quantized(do.rescale(do.sums(x, features), layer.ratios(infos)[0]), state.info)
    else:
        newest = graph.add(FullyConnected(), x, features)
    history = graph.add(Reshape((batch, filters, memory)), state)
    history = graph.add(Slice((0, 0, 1), (batch, filters, memory - 1)), history)
    history = graph.add(Concat(2), history, graph.add(Reshape((batch, filters, 1)), newest))

    def wide(tensor: Tensor) -> Tensor:
        return graph.cast(tensor, np.int32) if y.quantization else widened(graph, tensor)

    terms = graph.add(Reshape((*y.shape, -1)), graph.add(MUL, wide(history), wide(times)))
    total = graph.add(Reduce("sum", (2,)), terms)
    for bias in biases:
        total = graph.add(ADD, total, wide(bias))
    if y.quantization:
        result = do.quantized(do.rescale(total, layer.ratios(infos)[1]), y)
    else:
        result = graph.cast(
            graph.add(layer.activation, total) if layer.activation else total, y.dtype
        )
    return [result, graph.add(Reshape(state.shape), history)]
