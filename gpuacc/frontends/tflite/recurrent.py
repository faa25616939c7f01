"""TFLite's recurrent operators. Their states are variable tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.recurrent import (
    ACTIVATIONS,
    LstmWeights,
    Operands,
    bidirectional,
    plain,
    rnn,
    span,
)
from gpuacc.frontends.tflite.conversions import real_weights
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.graph import Quantization, Tensor
from gpuacc.layers import (
    Activation,
    Concat,
    ElementwiseBinary,
    FullyConnected,
    Lstm,
    NarrowLstm,
    QLstm,
    QuantizedLstm,
    Reshape,
    Rnn,
    Slice,
    Svdf,
)

_BASIC_KERNEL = 1


def _activation(op: TfliteOperation) -> Activation:
    if (code := op.options.get("FusedActivationFunction")) not in ACTIVATIONS:
        raise UnsupportedError(f"unsupported fused activation {code}")
    return ACTIVATIONS[code]


def _weights(op: TfliteOperation, start: int, count: int) -> Operands:
    """Returns `count` operands from `start`, dequantized if the operator's input is float."""
    op.options.ignore("AsymmetricQuantizeInputs")
    is_float = not op[0].info.quantization
    return [real_weights(op, t) if t and is_float else t for t in span(op, start, count)]


def _state(op: TfliteOperation, position: int, x: Tensor, time_major: bool = True) -> Tensor:
    """Reshapes a state to [batch, units], since LiteRT checks only its size."""
    batch = x.shape[1 if x.info.rank == 3 and time_major else 0]
    return op.add(Reshape((batch, -1)), op[position])


def _float_lstm(op: TfliteOperation, **options: Any) -> Lstm:
    activation = _activation(op)
    return Lstm(activation=activation, output_activation=activation, **_clips(op), **options)


def _clips(op: TfliteOperation) -> dict[str, Any]:
    return {"cell_clip": op.options.get("CellClip"), "projection_clip": op.options.get("ProjClip")}


def _integer_lstm(op: TfliteOperation, weights: LstmWeights, time_major: bool) -> QLstm:
    if len(op.intermediates) not in (5, 12) or _activation(op).function != "tanh":
        raise UnsupportedError("an integer LSTM must have 5 or 12 intermediate tensors, and tanh")
    if len(op.intermediates) == 12:
        return _narrow_lstm(op, weights, time_major)
    *gates, hidden = (info.quantization for info in op.intermediates)
    if not hidden:
        raise ModelError("the last intermediate tensor has no quantization")
    # LiteRT subtracts this zero point before a projection, where it would otherwise add it.
    zero = -hidden.zero_point if weights.projection[0] else hidden.zero_point
    return QLstm(
        time_major=time_major,
        gate_scales=weights.gate_scales([gate.scale if gate else 0 for gate in gates]),
        hidden=Quantization(hidden.scale, zero),
        **_clips(op),
    )


def _narrow_lstm(op: TfliteOperation, weights: LstmWeights, time_major: bool) -> NarrowLstm:
    """Builds an LSTM with 8-bit gates, each with intermediates for its sum and its two GEMMs."""
    has_parts = weights.is_coupled and any(weights.norms) and weights.projection[0]
    if not has_parts or any(weights.peepholes):
        raise UnsupportedError(
            "an LSTM with 8-bit gates must have a coupled input gate, layer normalization and a "
            "projection, and no peephole"
        )
    qparams = [info.quantization for info in op.intermediates[3:] if info.quantization]
    if len(qparams) < 9:
        raise ModelError("an intermediate tensor has no quantization")
    return NarrowLstm(
        time_major=time_major,
        gate_scales=tuple(total.scale for total in qparams[::3]),
        input_products=tuple(qparams[1::3]),
        recurrent_products=tuple(qparams[2::3]),
        **_clips(op),
    )


def _lstm(op: TfliteOperation, time_major: bool = True, diagonal: bool = False) -> Tensor:
    operands = list(_weights(op, 1, 17))
    if diagonal:
        operands[4:8] = (gate and _diagonal(op, gate) for gate in operands[4:8])
    weights = LstmWeights.of(operands, span(op, 20, 4))
    layer = (
        _integer_lstm(op, weights, time_major)
        if op[0].info.quantization
        else _float_lstm(op, time_major=time_major)
    )
    if isinstance(layer, NarrowLstm) and (last := weights.recurrent[3]):
        # LiteRT uses a shift as the multiplier of this GEMM's result, which makes it zero.
        lost = op.like(last, np.zeros(last.shape))
        weights = replace(weights, recurrent=[*weights.recurrent[:3], lost])
    states = (_state(op, position, op[0], time_major) for position in (18, 19))
    y, h, cell = weights.apply(op, layer, op[0], *states)
    op.write(18, h)
    op.write(19, cell)
    return y


def _diagonal(op: TfliteOperation, weights: Tensor) -> Tensor:
    identity = Tensor.of(np.eye(weights.info.size, dtype=weights.info.dtype))
    return op.add(ElementwiseBinary("mul"), identity, weights)


def _basic_lstm(op: TfliteOperation) -> Sequence[Tensor]:
    """Converts the "basic" LSTM kernel, whose one matrix has gates input, cell, forget, output."""
    if _activation(op).function != "tanh" or any(_clips(op).values()):
        raise UnsupportedError("the basic kernel has only tanh, and no clip")
    x, h, matrix, bias, cell = op[0], op[1], op[2], plain(op, op[3]), op[4]
    depth, cells = x.shape[1], h.shape[1]
    if matrix.shape != (4 * cells, depth + cells) or bias.shape != (4 * cells,):
        raise ModelError(f"weights {matrix.info} and bias {bias.info} do not fit {cells} cells")

    def reordered(tensor: Tensor, *columns: tuple[int, int]) -> Tensor:
        starts, sizes = zip(*columns, strict=True) if columns else ((), ())
        slices = (Slice((gate * cells, *starts), (cells, *sizes)) for gate in (0, 2, 1, 3))
        return op.add(Concat(0), *(op.add(one, tensor) for one in slices))

    weights = reordered(matrix, (0, depth)), reordered(matrix, (depth, cells)), reordered(bias)
    layer = QuantizedLstm(ties_up=True) if x.info.quantization else Lstm()
    y, _, new_cell = op.add_all(layer, x, h, cell, *weights)
    op.write(1, y)
    op.write(4, new_cell)
    # The last two outputs are the kernel's working space.
    joined, scratch = op.add(Concat(1), x, h), op.outputs[3]
    if x.info.quantization:
        sums = Tensor.of(np.zeros((x.shape[0], 4 * cells), scratch.dtype), scratch.quantization)
    else:
        sums = op.add(FullyConnected(), joined, matrix, bias)
    return y, new_cell, joined, sums


def _bidirectional_lstm(op: TfliteOperation) -> Sequence[Tensor]:
    time_major = op.options.get("TimeMajor")

    def direction(backward: bool, x: Tensor, auxiliary: Operands) -> Sequence[Tensor]:
        weights = LstmWeights.of(_weights(op, 1 + 17 * backward, 17), ()).widened(op, auxiliary)
        layer = _float_lstm(op, time_major=time_major, reverse=backward)
        h, cell = (_state(op, first + 2 * backward, x, time_major) for first in (35, 36))
        return weights.apply(op, layer, x, h, cell)

    merge = op.options.get("MergeOutputs")
    outputs, states = bidirectional(op, direction, op.optional(39), _weights(op, 40, 8), merge)
    for position, state in enumerate(states, 35):
        op.write(position, state)
    return outputs


def _rnn(op: TfliteOperation, time_major: bool = True) -> Tensor:
    layer = Rnn(activation=_activation(op), time_major=time_major)
    y, h = rnn(op, layer, op[0], _weights(op, 1, 4))
    op.write(4, h)
    return y


def _bidirectional_rnn(op: TfliteOperation) -> Sequence[Tensor]:
    def direction(backward: bool, x: Tensor, auxiliary: Operands) -> Sequence[Tensor]:
        time_major = op.options.get("TimeMajor")
        layer = Rnn(activation=_activation(op), time_major=time_major, reverse=backward)
        return rnn(op, layer, x, _weights(op, 1 + 4 * backward, 4), *auxiliary)

    merge = op.options.get("MergeOutputs")
    outputs, states = bidirectional(op, direction, op.optional(9), _weights(op, 10, 2), merge)
    for position, state in zip((4, 8), states, strict=True):
        op.write(position, state)
    return outputs


def _svdf(op: TfliteOperation) -> Tensor:
    rank, activation = op.options.get("Rank"), _activation(op)
    layer = Svdf(rank=rank, activation=activation)
    if op[0].info.quantization:
        if activation.function != "relu":
            raise UnsupportedError("an integer SVDF must have ReLU")
        # LiteRT leaves that ReLU to the range of the output's quantized values.
        layer = Svdf(rank=rank, output=op.output.quantization)
    y, state = op.add_all(layer, op[0], op[4], *filter(None, _weights(op, 1, 3)))
    op.write(4, state)
    return y


CONVERTERS: dict[str, Converter] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    "LSTM": lambda op: (_basic_lstm if op.options.get("KernelType") == _BASIC_KERNEL else _lstm)(
        op
    ),
    "RNN": _rnn,
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _lstm(
        op, op.options.get("TimeMajor"), op.options.get("DiagonalRecurrentTensors")
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda op: _rnn(op, op.options.get("TimeMajor")),
}
