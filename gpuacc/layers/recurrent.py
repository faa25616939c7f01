"""Recurrent layers on floats, and what all recurrent layers share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias, TypeVar

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules
from gpuacc.layers.activation import FUNCTIONS, Activation

T = TypeVar("T")
Values: TypeAlias = Mapping[str, Array]
Infos: TypeAlias = Mapping[str, TensorInfo]

SIGMOID, TANH = Activation("sigmoid"), Activation("tanh")
NORM_EPSILON = 1e-8


@dataclass(frozen=True, kw_only=True)
class Recurrent(Layer):
    """Runs a cell over [time, batch, depth], or once over [batch, depth].

    The inputs are x, the states, and then the weights, in the order of `shapes`. The weights of
    the gates are stacked along their first axis. The outputs are the output state after each step,
    laid out as x is, and then the last value of each state.
    """

    arity = (5, None)
    states: ClassVar[tuple[str, ...]] = ("output_state",)

    time_major: bool = True
    """Whether a sequence is [time, batch, depth], and not [batch, time, depth]."""
    reverse: bool = False
    masked: bool = False
    """Whether a last input gives the sequences' lengths.

    Past its length, a state stays and outputs are 0.
    """

    @property
    @abstractmethod
    def gates(self) -> tuple[str, ...]:
        """The gates that have weights, in the order of their stacking."""

    @abstractmethod
    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        """Computes one time step's new states. Floats are float64, and quantized values int64."""

    def shapes(self, depth: int, units: int, cells: int) -> dict[str, Shape]:
        """Returns the weights' shapes by name.

        `units` and `cells` are the widths of the first and the last state.
        """
        rows = len(self.gates) * cells
        return {"weights": (rows, depth), "recurrent_weights": (rows, units), "bias": (rows,)}

    def check_types(self, infos: Infos) -> list[str]:
        reals = {name: info for name, info in infos.items() if name != "lengths"}
        return rules.type_any_of(rules.FLOATS, input=infos["input"]) + rules.types_equal(**reals)

    @property
    def input_names(self) -> tuple[str, ...]:
        return ("input", *self.states, *self.shapes(0, 0, 0), *["lengths"] * self.masked)

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.input_names, inputs, strict=True))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        if len(inputs) != len(self.input_names):
            return [f"takes {', '.join(self.input_names)}; not {len(inputs)} inputs"]
        infos, x = self.named(inputs), inputs[0]
        states = {name: infos[name] for name in self.states}
        reasons = self.check_types(infos)
        for option in vars(self).values():
            if isinstance(option, Activation):
                reasons += option.check([TensorInfo(())])
        ranks = rules.holds(x.rank in (2, 3), f"input has rank {x.rank}, not 2 or 3")
        if ranks := ranks + rules.rank_is(2, **states):
            return reasons + ranks
        batch = x.shape[1 if x.rank == 3 and self.time_major else 0]
        widths = [state.shape[1] for state in states.values()]
        wanted = self.shapes(x.shape[-1], widths[0], widths[-1])
        wanted |= {name: (batch, state.shape[1]) for name, state in states.items()}
        if self.masked:
            wanted["lengths"] = (batch,)
            reasons += rules.type_is("int32", lengths=infos["lengths"])
        for name, shape in wanted.items():
            reasons += rules.shape_is(shape, **{name: infos[name]})
        return reasons

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        x, *states = inputs[: 1 + len(self.states)]
        return (states[0].with_shape((*x.shape[:-1], states[0].shape[1])), *states)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        given = self.named([a.astype(np.int64 if a.dtype.kind in "iu" else float) for a in arrays])
        states, infos = [given[name] for name in self.states], self.named(inputs)
        result = np.zeros(self.infer(inputs)[0].shape, states[0].dtype)
        xs, ys = self._by_step(given["input"]), self._by_step(result)
        for t in self.order(len(xs)):
            active = (t < given["lengths"])[:, None] if self.masked else True
            stepped = self.step(xs[t], states, given, infos)
            states = [np.where(active, *pair) for pair in zip(stepped, states, strict=True)]
            ys[t] = np.where(active, stepped[0], 0)
        return (result, *states)

    def steps(self, x: TensorInfo) -> int:
        return 1 if x.rank == 2 else x.shape[not self.time_major]

    def one_step(self, inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
        """Returns the inputs' infos for a single time step of a sequence."""
        x = inputs[0]
        return [x.with_shape((x.shape[self.time_major], x.shape[2])), *inputs[1:]]

    def products_info(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        """Returns the info of the GEMM of the weights with the inputs of all time steps."""
        x = inputs[0]
        shape = (*x.shape[:-1], self.named(inputs)["weights"].shape[0])
        return TensorInfo(shape, np.float64 if x.dtype == np.float64 else np.float32)

    def order(self, steps: int) -> range:
        return range(steps)[:: -1 if self.reverse else 1]

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        weights = inputs[1 + len(self.states) :]
        return math.prod(inputs[0].shape[:-1]) * sum(info.size for info in weights)

    def _by_step(self, array: Array) -> Array:
        return array[None] if array.ndim == 2 else array.swapaxes(0, int(not self.time_major))


@dataclass(frozen=True, kw_only=True)
class Rnn(Recurrent):
    """h = activation(W x + R h + bias). Inputs: x, h, W, R and the bias."""

    activation: Activation = TANH
    gate_clip: float = 0
    """If positive, an activation's input is clipped to [-gate_clip, gate_clip]."""

    @property
    def gates(self) -> tuple[str, ...]:
        return ("cell",)

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        total = x @ given["weights"].T + states[0] @ given["recurrent_weights"].T + given["bias"]
        return [activate(self.activation, total, self.gate_clip)]


@dataclass(frozen=True, kw_only=True)
class Gru(Recurrent):
    """A gated recurrent unit. Inputs: x, h, W, R, and a bias for each of W and R."""

    gate_activation: Activation = SIGMOID
    activation: Activation = TANH
    gate_clip: float = 0
    reset_after: bool = False
    """Whether the reset gate scales the recurrent GEMM's result, instead of its input."""

    @property
    def gates(self) -> tuple[str, ...]:
        return ("update", "reset", "cell")

    def shapes(self, depth: int, units: int, cells: int) -> dict[str, Shape]:
        return super().shapes(depth, units, cells) | {"recurrent_bias": (3 * cells,)}

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        def recurrent(state: Array) -> list[Array]:
            return np.split(state @ given["recurrent_weights"].T + given["recurrent_bias"], 3, 1)

        (h,), fed = states, np.split(x @ given["weights"].T + given["bias"], 3, 1)
        own = recurrent(h)
        update, reset = (
            activate(self.gate_activation, fed[i] + own[i], self.gate_clip) for i in (0, 1)
        )
        kept = reset * own[2] if self.reset_after else recurrent(reset * h)[2]
        return [
            (1 - update) * activate(self.activation, fed[2] + kept, self.gate_clip) + update * h
        ]


@dataclass(frozen=True, kw_only=True)
class LstmBase(Recurrent):
    """The base of LSTMs.

    Inputs: x, the output and cell states, W, R, the bias, and any that options add.
    """

    states = ("output_state", "cell_state")

    coupled: Literal["input", "forget"] | None = None
    """The gate that has no weights and is 1 minus the other. "input" is what NNAPI calls CIFG."""
    peephole: bool = False
    """Whether there are peephole weights, by which each gate but the cell gate reads the cell."""
    layer_norm: bool = False
    """Whether gates are normalized, and then scaled by an input of weights before the bias."""
    projection: bool = False
    """Whether two more inputs, weights [units, cells] and a bias, project the output state."""
    cell_clip: float = 0
    """If positive, the cell state is clipped to [-cell_clip, cell_clip]."""
    projection_clip: float = 0

    @property
    def gates(self) -> tuple[str, ...]:
        return tuple(g for g in ("input", "forget", "cell", "output") if g != self.coupled)

    @property
    def peeping_gates(self) -> tuple[str, ...]:
        return tuple(gate for gate in self.gates if gate != "cell" and self.peephole)

    def shapes(self, depth: int, units: int, cells: int) -> dict[str, Shape]:
        shapes = super().shapes(depth, units, cells)
        if self.peephole:
            shapes["peephole_weights"] = (len(self.peeping_gates) * cells,)
        if self.layer_norm:
            shapes["norm_weights"] = shapes["bias"]
        if self.projection:
            shapes |= {"projection_weights": (units, cells), "projection_bias": (units,)}
        return shapes

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        reasons = rules.option_in((None, "input", "forget"), coupled=self.coupled)
        reasons += super().check(inputs)
        return reasons or rules.holds(
            self.projection or inputs[1].shape == inputs[2].shape,
            f"with no projection, the states {inputs[1]} and {inputs[2]} must have one shape",
        )

    def rows(self, gate: str, cells: int, peephole: bool = False) -> slice:
        """Returns the slice of the stacked weights, or peephole weights, that belongs to a gate."""
        start = (self.peeping_gates if peephole else self.gates).index(gate) * cells
        return slice(start, start + cells)


@dataclass(frozen=True, kw_only=True)
class Lstm(LstmBase):
    """Long short-term memory, on floats."""

    gate_activation: Activation = SIGMOID
    activation: Activation = TANH
    """The activation of the cell gate, whose result is written to the cell."""
    output_activation: Activation = TANH
    """The activation that is applied to the cell state before the output gate."""
    gate_clip: float = 0

    def step(self, x: Array, states: Sequence[Array], given: Values, infos: Infos) -> list[Array]:
        h, cell = states
        sums = x @ given["weights"].T + h @ given["recurrent_weights"].T

        def gate(name: str, seen: Array) -> Array:
            if name == self.coupled:
                return 1 - gate("input" if name == "forget" else "forget", seen)
            rows = self.rows(name, cell.shape[1])
            total = sums[:, rows]
            if name in self.peeping_gates:
                total = (
                    total + seen * given["peephole_weights"][self.rows(name, cell.shape[1], True)]
                )
            if self.layer_norm:
                deviation = np.sqrt(total.var(1, keepdims=True) + NORM_EPSILON)
                total = (total - total.mean(1, keepdims=True)) / deviation
                total = total * given["norm_weights"][rows]
            function = self.activation if name == "cell" else self.gate_activation
            return activate(function, total + given["bias"][rows], self.gate_clip)

        cell = gate("forget", cell) * cell + gate("input", cell) * gate("cell", cell)
        cell = clipped(cell, self.cell_clip)
        h = gate("output", cell) * activate(self.output_activation, cell)
        if self.projection:
            h = h @ given["projection_weights"].T + given["projection_bias"]
            h = clipped(h, self.projection_clip)
        return [h, cell]


def clipped(values: Array, limit: float) -> Array:
    return np.asarray(np.clip(values, -limit, limit)) if limit > 0 else values


def activate(activation: Activation, values: Array, limit: float = 0) -> Array:
    function = FUNCTIONS[activation.function]
    return function(clipped(values, limit), activation.alpha, activation.beta)
