"""ONNX's RNN, GRU and LSTM. Each direction becomes one layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Shape, Tensor
from gpuacc.layers import (
    Activation,
    Cast,
    Concat,
    ElementwiseBinary,
    Gru,
    Lstm,
    Rnn,
    Select,
    Slice,
    Stack,
)
from gpuacc.layers.recurrent import Recurrent

# Each activation's function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("linear", (1, 0)),
    "elu": ("elu", (1,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1, 1)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1,)),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class _Direction:
    """One direction's part of the operands."""

    op: OnnxOperation
    index: int
    count: int
    units: int
    activations: Sequence[Activation]
    options: dict[str, Any]

    def part(self, position: int, shape: Shape, axis: int = 0) -> Tensor:
        """Returns this direction's slice of an operand, or zeros if the operand is omitted."""
        tensor, whole = self.op.optional(position), (*shape[:axis], self.count, *shape[axis:])
        if tensor is None:
            return self.op.full(shape, 0, self.op[0].info.dtype)
        if tensor.shape != whole:
            raise ModelError(f"input {position} has shape {list(tensor.shape)}, not {list(whole)}")
        return self.op.reshaped(self._range(tensor, axis, self.index, 1), shape)

    def state(self, position: int) -> Tensor:
        axis = 0 if self.options["time_major"] else 1
        op = self.op
        state = self.part(position, (op[0].shape[1 - axis], self.units), axis)
        if not (op.optional(4) and op.optional(position)):
            return state
        # ONNX Runtime ends an empty sequence with zeros, not with its first state.
        has_steps = op.add(Cast(bool), op.reshaped(op[4], (-1, 1)))
        return op.add(Select(), has_steps, state, Tensor.of(np.zeros((), state.info.dtype)))

    def weights(self, gates: int, order: Sequence[int]) -> list[Tensor]:
        """Returns W, R and their biases, with the gates in `order`."""
        rows, op = gates * self.units, self.op
        _ = op[1], op[2]  # Raises if W or R is omitted.
        w, r = self.part(1, (rows, op[0].shape[2])), self.part(2, (rows, self.units))
        biases = self.part(3, (2 * rows,))
        halves = (self._range(biases, 0, start, rows) for start in (0, rows))
        return [self.reordered(tensor, order) for tensor in (w, r, *halves)]

    def reordered(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        gates = (self._range(tensor, 0, gate * self.units, self.units) for gate in order)
        return self.op.add(Concat(0), *gates)

    def _range(self, tensor: Tensor, axis: int, start: int, size: int) -> Tensor:
        starts, sizes = [0] * tensor.info.rank, list(tensor.shape)
        starts[axis], sizes[axis] = start, size
        return self.op.add(Slice(tuple(starts), tuple(sizes)), tensor)


_Cell: TypeAlias = Callable[[OnnxOperation, _Direction], tuple[Recurrent, list[Tensor]]]
"""A function that returns one direction's layer, and its states and weights."""


def _rnn(op: OnnxOperation, d: _Direction) -> tuple[Recurrent, list[Tensor]]:
    w, r, *biases = d.weights(1, [0])
    layer = Rnn(activation=d.activations[0], **d.options)
    return layer, [d.state(5), w, r, op.add(ElementwiseBinary("add"), *biases)]


def _gru(op: OnnxOperation, d: _Direction) -> tuple[Recurrent, list[Tensor]]:
    (f, g), after = d.activations, bool(op.get("linear_before_reset", 0))
    layer = Gru(gate_activation=f, activation=g, reset_after=after, **d.options)
    return layer, [d.state(5), *d.weights(3, [0, 1, 2])]


def _lstm(op: OnnxOperation, d: _Direction) -> tuple[Recurrent, list[Tensor]]:
    """Builds one direction of an LSTM. ONNX orders the gates input, output, forget, cell."""
    (f, g, h), coupled = d.activations, op.choice("input_forget", 0, 1)
    w, r, *biases = d.weights(4, [0, 3, 1] if coupled else [0, 2, 3, 1])
    inputs = [d.state(5), d.state(6), w, r, op.add(ElementwiseBinary("add"), *biases)]
    if op.optional(7):
        inputs.append(d.reordered(d.part(7, (3 * d.units,)), [0, 1] if coupled else [0, 2, 1]))
    layer = Lstm(
        gate_activation=f,
        activation=g,
        output_activation=h,
        coupled="forget" if coupled else None,
        peephole=op.optional(7) is not None,
        **d.options,
    )
    return layer, inputs


def _activations(op: OnnxOperation, usual: Sequence[str]) -> Iterator[Activation]:
    """Yields a node's activations. Each that takes an alpha or a beta consumes the next one."""
    given = [iter(op.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in op.get("activations", usual):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"unsupported activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield Activation(function, *map(next, given, defaults))


def _recurrent(cell: _Cell, usual: Sequence[str], op: OnnxOperation) -> list[Tensor]:
    reversals = _DIRECTIONS[op.choice("direction", *_DIRECTIONS)]
    count, layout, lengths = len(reversals), op.choice("layout", 0, 1), op.optional(4)
    activations, each = list(_activations(op, list(usual) * count)), len(usual)
    if len(activations) < count * each:
        raise ModelError(f"{len(activations)} activations are too few for {count} directions")
    options = {"time_major": not layout, "masked": bool(lengths), "gate_clip": op.get("clip", 0)}
    units, results = op.get("hidden_size", op[2].shape[-1]), []
    for index, reverse in enumerate(reversals):
        own = activations[index * each : (index + 1) * each]
        d = _Direction(op, index, count, units, own, options | {"reverse": reverse})
        layer, inputs = cell(op, d)
        results.append(op.add_all(layer, op[0], *inputs, *filter(None, [lengths])))
    sequences, *states = zip(*results, strict=True)
    return [op.add(Stack(1 + layout), *sequences), *(op.add(Stack(layout), *s) for s in states)]


def lstm(op: OnnxOperation) -> list[Tensor]:
    return _recurrent(_lstm, ("sigmoid", "tanh", "tanh"), op)


CONVERTERS: dict[str, Converter] = {
    "GRU": partial(_recurrent, _gru, ("sigmoid", "tanh")),
    "LSTM": lstm,
    "RNN": partial(_recurrent, _rnn, ("tanh",)),
}
