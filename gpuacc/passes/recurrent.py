"""Unrolls recurrent layers. The products of the inputs are taken for all steps at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import UnsupportedError
from gpuacc.graph import Tensor
from gpuacc.layers import (
    Activation,
    Comparison,
    Concat,
    ElementwiseBinary,
    FullyConnected,
    Gru,
    LayerNormalization,
    Lstm,
    Reshape,
    Rnn,
    Select,
)
from gpuacc.layers.cell_parts import Pick
from gpuacc.layers.recurrent import NORM_EPSILON, Recurrent
from gpuacc.layers.slicing import StridedSlice
from gpuacc.passes.decompose import cast, parts, widened
from gpuacc.passes.rewrite import Replacement, Rewriter

Step: TypeAlias = Callable[..., Sequence[Tensor]]
"""From one step's products of the input, and the states, to the next states."""

ADD, SUB, MUL, DIV = map(ElementwiseBinary, ("add", "sub", "mul", "div"))
_MOST_STEPS = 4096
"""Each step costs time at load, and launches in every run."""


def unroll(
    graph: Rewriter, layer: Recurrent, given: dict[str, Tensor], fed: Tensor, step: Step
) -> list[Tensor]:
    states = [given[name] for name in layer.states]
    if fed.info.rank == 2:
        fed, axis = graph.add(Reshape((1, *fed.shape)), fed), 0
    else:
        axis = 0 if layer.time_major else 1
    if fed.shape[axis] > _MOST_STEPS:
        raise UnsupportedError(
            f"{fed.shape[axis]:,} steps are over the {_MOST_STEPS:,} that unroll"
        )
    output, results = states[0].info, {}
    for t in layer.order(fed.shape[axis]):
        stepped = step(graph.add(Pick(axis, t), fed), *states)
        result = stepped[0]
        if layer.masked:
            lengths = graph.add(Reshape((-1, 1)), given["lengths"])
            active = graph.add(Comparison("less"), like(lengths, t), lengths)
            result = graph.add(Select(), active, result, like(result, 0))
            stepped = [graph.add(Select(), active, *p) for p in zip(stepped, states, strict=True)]
        states, results[t] = list(stepped), result
    sequence = output.with_shape((*given["input"].shape[:-1], output.shape[1]))
    if not results:
        return [Tensor(sequence, np.empty(sequence.shape, sequence.dtype)), *states]
    joined = graph.add(Concat(axis), *(results[t] for t in sorted(results)))
    return [graph.add(Reshape(sequence.shape), joined), *states]


def like(tensor: Tensor, values: ArrayLike) -> Tensor:
    return Tensor.of(np.asarray(values, tensor.info.dtype))


def share(graph: Rewriter, stacked: Tensor, gates: Sequence[str], gate: str, axis: int) -> Tensor:
    """One gate's part of what is stacked along `axis`."""
    before, (length, *after) = stacked.shape[:axis], stacked.shape[axis:]
    split = graph.add(Reshape((*before, len(gates), length // len(gates), *after)), stacked)
    return graph.add(Pick(axis, gates.index(gate)), split)


class _FloatCell:
    def __init__(self, graph: Rewriter, layer: Rnn | Gru | Lstm, inputs: Sequence[Tensor]) -> None:
        self.graph, self.layer, self._dtype = graph, layer, inputs[0].info.dtype
        self.given = layer.named([widened(graph, tensor) for tensor in inputs])

    def product(self, x: Tensor, *names: str) -> Tensor:
        return self.graph.add(FullyConnected(), x, *(self.given[name] for name in names))

    def share(self, stacked: Tensor, gate: str, axis: int = 1) -> Tensor:
        return share(self.graph, stacked, self.layer.gates, gate, axis)

    def clipped(self, x: Tensor, limit: float) -> Tensor:
        return self.graph.add(Activation("clamp", -limit, limit), x) if limit > 0 else x

    def activate(self, activation: Activation, x: Tensor) -> Tensor:
        return self.graph.add(activation, self.clipped(x, self.layer.gate_clip))

    def unrolled(self, step: Step, with_bias: bool = True) -> list[Tensor]:
        fed = self.product(self.given["input"], "weights", *["bias"] * with_bias)
        results = unroll(self.graph, self.layer, self.given, fed, step)
        return [cast(self.graph, result, self._dtype) for result in results]


@parts.register
def _(layer: Rnn, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell = _FloatCell(graph, layer, inputs)

    def step(fed: Tensor, h: Tensor) -> list[Tensor]:
        total = graph.add(ADD, cell.product(h, "recurrent_weights"), fed)
        return [cell.activate(layer.activation, total)]

    return cell.unrolled(step)


@parts.register
def _(layer: Gru, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell, add = _FloatCell(graph, layer, inputs), graph.add
    recurrent = ("recurrent_weights", "recurrent_bias")
    of_cell = [cell.share(cell.given[name], "cell", 0) for name in recurrent]
    # If the reset comes first, the cell's product must wait for it.
    early = layer.gates if layer.reset_after else layer.gates[:2]
    rows = len(early) * of_cell[1].info.size
    whole = (cell.given[name] for name in recurrent)
    of_early = [add(StridedSlice.along(0, t.info.rank, 0, rows), t) for t in whole]

    def step(fed: Tensor, h: Tensor) -> list[Tensor]:
        own = add(FullyConnected(), h, *of_early)
        update, reset = (
            cell.activate(
                layer.gate_activation, add(ADD, cell.share(fed, g), share(graph, own, early, g, 1))
            )
            for g in ("update", "reset")
        )
        if layer.reset_after:
            kept = add(MUL, reset, cell.share(own, "cell"))
        else:
            kept = add(FullyConnected(), add(MUL, reset, h), *of_cell)
        fresh = cell.activate(layer.activation, add(ADD, kept, cell.share(fed, "cell")))
        return [add(ADD, add(MUL, add(SUB, like(h, 1), update), fresh), add(MUL, update, h))]

    return cell.unrolled(step)


@parts.register
def _(layer: Lstm, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell, add = _FloatCell(graph, layer, inputs), graph.add
    given = cell.given

    def step(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = add(ADD, cell.product(h, "recurrent_weights"), fed)

        def gate(name: str, seen: Tensor) -> Tensor:
            if name == layer.coupled:
                return add(SUB, like(h, 1), gate("input" if name == "forget" else "forget", seen))
            total = cell.share(sums, name)
            if name in layer.peeping_gates:
                weights = share(graph, given["peephole_weights"], layer.peeping_gates, name, 0)
                total = add(ADD, total, add(MUL, seen, weights))
            if layer.layer_norm:
                affine = (cell.share(given[n], name, 0) for n in ("norm_weights", "bias"))
                total = add(LayerNormalization(epsilon=NORM_EPSILON), total, *affine)
            return cell.activate(
                layer.activation if name == "cell" else layer.gate_activation, total
            )

        c = add(ADD, add(MUL, gate("forget", c), c), add(MUL, gate("input", c), gate("cell", c)))
        c = cell.clipped(c, layer.cell_clip)
        h = add(MUL, gate("output", c), add(layer.output_activation, c))
        if layer.projection:
            h = cell.product(h, "projection_weights", "projection_bias")
            h = cell.clipped(h, layer.projection_clip)
        return [h, c]

    return cell.unrolled(step, with_bias=not layer.layer_norm)
