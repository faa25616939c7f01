"""Decomposes recurrent layers into loops. One GEMM multiplies the inputs of all time steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gpuacc.builder.control import record_loop
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import varies
from gpuacc.layers import (
    Activation,
    ElementwiseBinary,
    FullyConnected,
    Gru,
    LayerNormalization,
    Lstm,
    Rnn,
)
from gpuacc.layers.recurrent import NORM_EPSILON, Recurrent
from gpuacc.layers.slicing import StridedSlice
from gpuacc.passes.decompose import parts, widened
from gpuacc.passes.rewrite import Replacement, Rewriter

Step: TypeAlias = Callable[..., Sequence[Tensor]]
"""A function from one time step's multiplied input, and the states, to the next states."""

ADD, SUB, MUL, DIV = map(ElementwiseBinary, ("add", "sub", "mul", "div"))
_MOST_UNROLLED_STEPS = 32


def is_unrolled(layer: Recurrent, x: TensorInfo) -> bool:
    """Whether to unroll a layer.

    Short integer layers are, since a loop's iteration would cost more than their cell.
    """
    steps = layer.steps(x)
    return not (x.is_float or varies(steps)) and steps <= _MOST_UNROLLED_STEPS


def recur(
    graph: Rewriter, layer: Recurrent, given: dict[str, Tensor], fed: Tensor, step: Step
) -> list[Tensor]:
    """Applies `step` to each time step of `fed`, in a loop or unrolled, and returns the outputs."""
    states, steps = [given[name] for name in layer.states], layer.steps(given["input"].info)
    sequence = states[0].info.with_shape((*given["input"].shape[:-1], states[0].shape[1]))
    axis = 0 if fed.info.rank == 2 else int(not layer.time_major)
    fed = graph.expanded(fed, 0) if fed.info.rank == 2 else fed
    last = graph.size(steps - 1, np.int32)

    def body(iteration: Tensor, *states: Tensor) -> list[Tensor]:
        t = graph.cast(iteration, np.int32)
        t = graph.math("sub", last, t) if layer.reverse else t
        products = graph.gather(fed, t, axis) if steps > 1 else graph.squeezed(fed, [axis])
        stepped = list(step(products, *states))
        if not layer.masked:
            return [*stepped, stepped[0]]
        active = graph.math("less", t, graph.expanded(given["lengths"], 1))
        kept = [graph.where(active, *pair) for pair in zip(stepped, states, strict=True)]
        return [*kept, graph.where(active, stepped[0], 0)]

    if steps == 0:
        return [Tensor(sequence, np.empty(sequence.shape, sequence.dtype)), *states]
    if steps == 1:
        *states, result = body(graph.size(0), *states)
        return [graph.reshaped(result, sequence.shape), *states]
    if is_unrolled(layer, given["input"].info):
        results = []
        for iteration in range(steps):
            *states, result = body(graph.size(iteration), *states)
            results.append(result)
        stack = graph.stacked(results)
    else:
        *states, stack = record_loop(graph, steps, states, body)
    stack = graph.sliced(stack, 0, slice(None, None, -1 if layer.reverse else 1))
    return [graph.moved(stack, 0, axis), *states]


def share(graph: Rewriter, stacked: Tensor, gates: Sequence[str], gate: str, axis: int) -> Tensor:
    """Returns one gate's slice of a tensor whose gates are stacked along `axis`."""
    size, place = stacked.shape[axis] // len(gates), gates.index(gate)
    return graph.sliced(stacked, axis, slice(place * size, (place + 1) * size))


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

    def outputs(self, step: Step, with_bias: bool = True) -> list[Tensor]:
        fed = self.product(self.given["input"], "weights", *["bias"] * with_bias)
        results = recur(self.graph, self.layer, self.given, fed, step)
        return [self.graph.cast(result, self._dtype) for result in results]


@parts.register
def _(layer: Rnn, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell = _FloatCell(graph, layer, inputs)

    def step(fed: Tensor, h: Tensor) -> list[Tensor]:
        total = graph.add(ADD, cell.product(h, "recurrent_weights"), fed)
        return [cell.activate(layer.activation, total)]

    return cell.outputs(step)


@parts.register
def _(layer: Gru, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell, add = _FloatCell(graph, layer, inputs), graph.add
    recurrent = ("recurrent_weights", "recurrent_bias")
    of_cell = [cell.share(cell.given[name], "cell", 0) for name in recurrent]
    # Without `reset_after`, the cell gate's GEMM must wait for the reset gate.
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
        return [add(ADD, add(MUL, add(SUB, graph.like(h, 1), update), fresh), add(MUL, update, h))]

    return cell.outputs(step)


@parts.register
def _(layer: Lstm, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    cell, add = _FloatCell(graph, layer, inputs), graph.add
    given = cell.given

    def step(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = add(ADD, cell.product(h, "recurrent_weights"), fed)

        def gate(name: str, seen: Tensor) -> Tensor:
            if name == layer.coupled:
                return add(
                    SUB, graph.like(h, 1), gate("input" if name == "forget" else "forget", seen)
                )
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

    return cell.outputs(step, with_bias=not layer.layer_norm)
