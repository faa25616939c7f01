"""NNAPI's recurrent operations. Their states are ordinary inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation
from gpuacc.frontends.recurrent import (
    ACTIVATIONS,
    LstmWeights,
    Operands,
    bidirectional,
    plain,
    rnn,
    span,
    stacked,
)
from gpuacc.graph import Quantization, Tensor
from gpuacc.layers import (
    Activation,
    Concat,
    Lstm,
    Pad,
    QLstm,
    QuantizedLstm,
    Reshape,
    Rnn,
    Slice,
    Splitter,
    Svdf,
)


def _activation(op: NnapiOperation, position: int) -> Activation:
    return op.choice(position, "activation", ACTIVATIONS)


def _float_lstm(op: NnapiOperation, position: int, **options: Any) -> Lstm:
    """Builds an `Lstm` from the activation at `position` and the two clips after it."""
    activation = _activation(op, position)
    return Lstm(
        activation=activation,
        output_activation=activation,
        cell_clip=op.real(position + 1),
        projection_clip=op.real(position + 2),
        **options,
    )


def _lstm(op: NnapiOperation) -> Sequence[Tensor]:
    weights = LstmWeights.of(span(op, 1, 17), span(op, 23, 4))
    y, h, cell = weights.apply(op, _float_lstm(op, 20), op[0], op[18], op[19])
    scratch = np.zeros((cell.shape[0], cell.shape[1] * (4 - weights.is_coupled)), cell.info.dtype)
    return Tensor.of(scratch), h, cell, y


def _sequence_lstm(op: NnapiOperation) -> Sequence[Tensor]:
    weights = LstmWeights.of(span(op, 1, 17), span(op, 24, 4))
    layer = _float_lstm(op, 20, time_major=op.flag(23))
    return weights.apply(op, layer, op[0], op[18], op[19])[: len(op.outputs)]


def _bidirectional_lstm(op: NnapiOperation) -> Sequence[Tensor]:
    def direction(backward: bool, x: Tensor, auxiliary: Operands) -> Sequence[Tensor]:
        weights = LstmWeights.of(span(op, 1 + 17 * backward, 17), span(op, 53 + 4 * backward, 4))
        layer = _float_lstm(op, 48, time_major=op.flag(52), reverse=backward)
        h, cell = op[35 + 2 * backward], op[36 + 2 * backward]
        return weights.widened(op, auxiliary).apply(op, layer, x, h, cell)

    outputs, states = bidirectional(op, direction, op.optional(39), span(op, 40, 8), op.flag(51))
    return (outputs + states)[: len(op.outputs)]


def _quantized_lstm(op: NnapiOperation) -> Sequence[Tensor]:
    weights = LstmWeights.of(span(op, 1, 17), span(op, 20, 4))
    layer = QLstm(
        cell_clip=op.real(24),
        projection_clip=op.real(25),
        gate_scales=weights.gate_scales([op.real(position) for position in range(26, 30)]),
        hidden=Quantization(op.real(31), op.integer(30)),
    )
    y, h, cell = weights.apply(op, layer, op[0], op[18], op[19])
    return h, cell, y


def _quantized_16bit_lstm(op: NnapiOperation) -> Sequence[Tensor]:
    """Converts QUANTIZED_16BIT_LSTM, with the operand order that Android's test vectors require.

    Android joins the weights as [recurrent, input], but multiplies them by [input, state].
    """
    of_input, recurrent = (stacked(op, [op[i] for i in range(at, at + 4)]) for at in (1, 5))
    bias = stacked(op, [plain(op, op[position]) for position in range(9, 13)])
    joined = op.add(Concat(1), recurrent, of_input)
    weights = op.add_all(Splitter(1, (of_input.shape[1], recurrent.shape[1])), joined)
    y, _, cell = op.add_all(QuantizedLstm(), op[0], op[14], op[13], *weights, bias)
    return cell, y


def _rnn(op: NnapiOperation, time_major: bool = True) -> Sequence[Tensor]:
    return rnn(op, Rnn(activation=_activation(op, 5), time_major=time_major), op[0], span(op, 1, 4))


def _bidirectional_rnn(op: NnapiOperation) -> Sequence[Tensor]:
    def direction(backward: bool, x: Tensor, auxiliary: Operands) -> Sequence[Tensor]:
        layer = Rnn(activation=_activation(op, 12), time_major=op.flag(13), reverse=backward)
        return rnn(op, layer, x, span(op, 1 + 4 * backward, 4), *auxiliary)

    outputs, states = bidirectional(op, direction, op.optional(9), span(op, 10, 2), op.flag(14))
    return (outputs + states)[: len(op.outputs)]


def _svdf(op: NnapiOperation) -> Sequence[Tensor]:
    """Converts SVDF. NNAPI's state is already shifted by one step, unlike the layer's."""

    def moved(state: Tensor, back: int) -> Tensor:
        rows = op.add(Reshape((-1, op[2].shape[-1])), state)
        kept = op.add(Slice((0, 1 - back), (rows.shape[0], rows.shape[1] - 1)), rows)
        return op.add(Reshape(state.shape), op.add(Pad(((0, 0), (back, 1 - back))), kept))

    layer = Svdf(rank=op.integer(5), activation=_activation(op, 6))
    y, state = op.add_all(layer, op[0], moved(op[4], 1), *filter(None, span(op, 1, 3)))
    return moved(state, 0), y


CONVERTERS: dict[str, Converter] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    "LSTM": _lstm,
    "QUANTIZED_16BIT_LSTM": _quantized_16bit_lstm,
    "QUANTIZED_LSTM": _quantized_lstm,
    "RNN": lambda op: _rnn(op)[::-1],
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence_lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda op: _rnn(op, op.flag(6))[: len(op.outputs)],
}
