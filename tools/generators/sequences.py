"""Examples of the recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuacc import layers as L
from gpuacc.graph import Layer, Quantization, Shape, Tensor
from gpuacc.layers.recurrent import Recurrent
from tools.generators.draw import Draw, Example, Generator


def _example(d: Draw, layer: Recurrent, make: Callable[[str, Shape], Tensor]) -> Example:
    layer = replace(layer, **d.flags("time_major", "reverse"))
    batch, depth, cells, steps = d.whole(1, 3), d.size(), d.size(), d.whole(0, 3)
    units = d.size() if getattr(layer, "projection", False) else cells
    leading = (steps, batch) if layer.time_major else (batch, steps)
    shapes = {
        "input": (*d.pick((leading, (batch,))), depth),
        "output_state": (batch, units),
        "cell_state": (batch, cells),
        "lengths": (batch,),
    } | layer.shapes(depth, units, cells)
    return layer, [make(name, shapes[name]) for name in layer.input_names]


def _floats(d: Draw, kind: type[L.Rnn | L.Gru | L.Lstm], **options: Any) -> Example:
    def make(name: str, shape: Shape) -> Tensor:
        if name == "lengths":
            return d.reals(shape, 0, 4, "int32")
        return d.reals(shape, -0.5, 0.5) if name.endswith("weights") else d.x(shape)

    activation = L.Activation(d.pick(("tanh", "relu")))
    layer = kind(activation=activation, gate_clip=d.pick((0, 1)), masked=d.flag(), **options)
    return _example(d, layer, make)


def _lstm_options(d: Draw) -> dict[str, Any]:
    clips = {name: d.pick((0, 0.8)) for name in ("cell_clip", "projection_clip")}
    coupled = d.pick((None, "input", "forget"))
    return {"coupled": coupled} | clips | d.flags("peephole", "layer_norm", "projection")


def _integers(d: Draw, layer: L.QLstm, cell_exponent: int) -> Example:
    def make(name: str, shape: Shape) -> Tensor:
        if name == "cell_state":
            return d.tensor(shape, np.int16, Quantization(2.0**cell_exponent))
        if name in ("peephole_weights", "norm_weights"):
            return d.tensor(shape, np.int16, d.per_axis(d.pick((1, shape[0])), 0, 4e-5))
        if name.endswith("weights"):
            rows = 1 if name == "projection_weights" else d.pick((1, shape[0]))
            return d.tensor(shape, np.int8, d.per_axis(rows, 0))
        return d.reals(shape, -3000, 3000, "int32") if name.endswith("bias") else d.other(shape)

    return _example(d, layer, make)


def _qlstm(d: Draw) -> Example:
    layer = L.QLstm(hidden=Quantization(0.008, d.whole(-9, 9)), **_lstm_options(d))
    scales = (0.001,) * len(layer.gates) * layer.layer_norm
    return _integers(d, replace(layer, gate_scales=scales), d.whole(-15, -9))


def _narrow_lstm(d: Draw) -> Example:
    def products() -> tuple[Quantization, ...]:
        return tuple(Quantization(d.pick((0.007, 0.03)), d.whole(-9, 9)) for _ in range(3))

    layer = L.NarrowLstm(
        gate_scales=(0.001, 0.0002, 0.02),
        input_products=products(),
        recurrent_products=products(),
        cell_clip=d.pick((0, 0.8)),
        projection_clip=d.pick((0, 0.8)),
    )
    return _integers(d, layer, -15)


def _quantized_lstm(d: Draw) -> Example:
    layer = L.QuantizedLstm(ties_up=d.flag())

    def make(name: str, shape: Shape) -> Tensor:
        if name == "cell_state":
            return d.tensor(shape, np.int16, layer.CELL)
        if name == "bias":
            return d.reals(shape, -3000, 3000, "int32")
        is_weights = name.endswith("weights")
        return d.x(shape, layer.QUANTIZED if d.type_name == "QAsymmU8" and not is_weights else None)

    return _example(d, layer, make)


def _svdf(d: Draw) -> Example:
    (batch, units, depth), (rank, memory) = d.shape(3, 3), d.wholes(2, 1, 4)
    filters, x = units * rank, d.x((batch, depth))
    shapes = (batch, filters * memory), (filters, depth), (filters, memory), (units,)
    if not d.is_quantized:
        layer = L.Svdf(rank=rank, activation=d.pick((None, L.Activation("relu"))))
        return layer, [x, *map(d.x, shapes)][: d.whole(4, 5)]
    # Small quantized values, since LiteRT's sums over time are 32 bits wide too.
    state, times = (d.reals(shapes[i], -4000, 4000, "int16").data for i in (0, 2))
    inputs = [
        x,
        Tensor.of(np.asarray(state), Quantization(0.02)),
        d.tensor(shapes[1], np.int8, Quantization(0.01)),
        Tensor.of(np.asarray(times), Quantization(2e-5)),
        d.reals(shapes[3], -3000, 3000, "int32"),
    ]
    return L.Svdf(rank=rank, output=d.quantization(2)), inputs[: d.whole(4, 5)]


GENERATORS: dict[type[Layer], Generator] = {
    L.Gru: lambda d: _floats(d, L.Gru, reset_after=d.flag()),
    L.Lstm: lambda d: _floats(d, L.Lstm, **_lstm_options(d)),
    L.NarrowLstm: _narrow_lstm,
    L.QLstm: _qlstm,
    L.QuantizedLstm: _quantized_lstm,
    L.Rnn: lambda d: _floats(d, L.Rnn),
    L.Svdf: _svdf,
}
