"""The recurrent operators' operands, which TFLite and NNAPI lay out alike, gate by gate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.frontends.source import Operation
from gpuacc.graph import Quantization, Tensor
from gpuacc.layers import Activation, Cast, Concat, Lstm, QLstm, Rnn
from gpuacc.layers.recurrent import SIGMOID, TANH

Operands: TypeAlias = Sequence[Tensor | None]
Direction: TypeAlias = Callable[[bool, Tensor, Operands], Sequence[Tensor]]
"""Runs one direction of an operator, given (is backward, input, auxiliary weights)."""

ACTIVATIONS = {
    0: Activation("linear"),
    1: Activation("relu"),
    2: Activation("clamp", -1, 1),
    3: Activation("clamp", 0, 6),
    4: TANH,
    6: SIGMOID,
}


def span(op: Operation, start: int, count: int) -> Operands:
    return [op.optional(position) for position in range(start, start + count)]


def stacked(op: Operation, gates: Sequence[Tensor]) -> Tensor:
    """Joins the gates' weights. Where their scales differ, each row keeps its own."""
    if len({(gate.shape, gate.info.dtype, not gate.info.quantization) for gate in gates}) > 1:
        raise ModelError(f"the gates differ: {', '.join(str(gate.info) for gate in gates)}")
    first = gates[0].info
    if (
        all(gate.info.quantization == first.quantization for gate in gates)
        and not first.is_per_axis
    ):
        return op.add(Concat(0), *gates)
    scales, zeros = (
        np.concatenate([np.broadcast_to(getattr(g.info.qparams, name), g.shape[0]) for g in gates])
        for name in ("scales", "zero_points")
    )
    joined = op.add(Concat(0), *(op.add(Cast(first.dtype), gate) for gate in gates))
    return op.add(Cast(first.dtype, Quantization(scales, zeros, 0)), joined)


def plain(op: Operation, bias: Tensor) -> Tensor:
    """Returns a bias as plain integers, since a layer derives the bias's scale itself."""
    return op.add(Cast(bias.info.dtype), bias) if bias.info.quantization else bias


@dataclass(frozen=True)
class LstmWeights:
    """An LSTM's weights, by gate: input, forget, cell, output. The cell gate has no peephole."""

    of_input: Operands
    recurrent: Operands
    peepholes: Operands
    biases: Operands
    projection: Operands
    """The projection's weights and bias."""
    norms: Operands

    @staticmethod
    def of(operands: Operands, norms: Operands) -> LstmWeights:
        """Groups an LSTM's 17 weight operands, which are in TFLite's and NNAPI's order."""
        o = operands
        return LstmWeights(o[0:4], o[4:8], o[8:11], o[11:15], o[15:17], norms)

    @property
    def is_coupled(self) -> bool:
        return self.of_input[0] is None

    def widened(self, op: Operation, auxiliary: Operands) -> LstmWeights:
        """Returns these weights extended for an auxiliary input, which follows the main one."""
        pairs = zip(self.of_input, auxiliary, strict=True)
        return replace(self, of_input=[with_auxiliary(op, *pair) for pair in pairs])

    def apply(
        self, op: Operation, layer: Lstm | QLstm, x: Tensor, h: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        """Applies `layer` with these weights, setting its options by which weights are present."""

        def stack(what: str, gates: Operands) -> Tensor:
            present = [gate for gate in gates[self.is_coupled :] if gate]
            if len(present) < len(gates) - self.is_coupled:
                raise ModelError(f"a gate lacks its {what}")
            return stacked(op, [plain(op, g) if what == "bias" else g for g in present])

        if self.is_coupled and self.recurrent[0]:
            raise ModelError("the input gate has recurrent weights, but none for the input")
        optional = {"peephole weights": self.peepholes, "norm weights": self.norms}
        inputs = [
            stack("weights", self.of_input),
            stack("recurrent weights", self.recurrent),
            stack("bias", self.biases),
            *(stack(what, gates) for what, gates in optional.items() if any(gates)),
        ]
        weights, bias = self.projection
        if weights:
            zeros = Tensor.of(np.zeros(weights.shape[:1], inputs[2].info.dtype))
            inputs += [weights, plain(op, bias or zeros)]
        elif bias:
            raise ModelError("the projection has a bias, but no weights")
        options: dict[str, Any] = {
            "coupled": "input" if self.is_coupled else None,
            "peephole": any(self.peepholes),
            "layer_norm": any(self.norms),
            "projection": weights is not None,
        }
        return op.add_all(replace(layer, **options), x, h, cell, *inputs)

    def gate_scales(self, scales: Sequence[float]) -> tuple[float, ...]:
        return tuple(scales[self.is_coupled :]) if any(self.norms) else ()


def with_auxiliary(op: Operation, main: Tensor | None, auxiliary: Tensor | None) -> Tensor | None:
    return op.add(Concat(-1), main, auxiliary) if main and auxiliary else main


def rnn(
    op: Operation, layer: Rnn, x: Tensor, operands: Operands, auxiliary: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Applies an RNN. `operands` are its weights, recurrent weights, bias and state."""
    weights, recurrent, bias, state = with_auxiliary(op, operands[0], auxiliary), *operands[1:]
    if not (weights and recurrent and bias and state):
        raise ModelError("its weights, bias or state are missing")
    return op.add_all(layer, x, state, weights, recurrent, bias)


def bidirectional(
    op: Operation, direction: Direction, second: Tensor | None, auxiliary: Operands, merge: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs both directions of an operator, and returns their outputs and last states.

    A second input goes to both directions if there are auxiliary weights for it, and otherwise only
    to the backward direction.
    """
    if any(auxiliary) and not second:
        raise ModelError("there are auxiliary weights, but no auxiliary input")
    xs = [op[0], second or op[0]]
    if any(auxiliary):
        xs = [op.add(Concat(-1), *xs)] * 2
    half = len(auxiliary) // 2
    forward, *forward_states = direction(False, xs[0], auxiliary[:half])
    backward, *backward_states = direction(True, xs[1], auxiliary[half:])
    outputs = [op.add(Concat(-1), forward, backward)] if merge else [forward, backward]
    return outputs, forward_states + backward_states
