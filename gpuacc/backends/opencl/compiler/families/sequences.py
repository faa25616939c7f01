"""Float recurrent layers as one GEMM for all the inputs, and one kernel for all the steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.codegen.block import is_injective
from gpuacc.backends.opencl.compiler.families.cell_graph import CellBlock, CellGraph, cell_graph
from gpuacc.backends.opencl.compiler.families.gemm.panels import in_panels
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import (
    MOST_STACK_BYTES,
    Target,
    ceil_div,
    paths,
    round_up,
)
from gpuacc.graph import Layer, Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import at_most, typical, varies
from gpuacc.layers import Gru, Lstm, Reshape, Rnn, StridedSlice, Transpose
from gpuacc.layers.recurrent import Recurrent
from gpuacc.passes.decompose import widened
from gpuacc.passes.rewrite import Replacement, Rewriter

_MOST_WEIGHTS_FOR_A_CORE = 2**20
"""With more weights, and few rows, a CPU does better to share each step among its cores."""
_MOST_WEIGHTS_FOR_A_GROUP = 2**18
"""With more weights, a GPU does better to share each step among its compute units."""
_MOST_MULTIPLY_ADDS = 2**27
"""One compute unit does no more in a launch, which keeps a slow GPU far from a watchdog."""
_STEP_OVERHEAD = 2**13
"""A step's barriers and activations, counted as multiply-adds."""


@dataclass(frozen=True)
class Steps:
    """A work-group takes `rows` of the batch. Each work-item sums `vectors` of a GEMV."""

    rows: int
    vectors: int
    width: int
    group: int
    local_bytes: int = 0
    kind = "steps"

    @property
    def work_group(self) -> Shape:
        return (self.group,)

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(local_memory=self.local_bytes)

    @property
    def panel(self) -> int:
        return self.group * self.vectors * self.width


def loops_in_kernel(layer: Layer, inputs: Sequence[TensorInfo], target: Target) -> bool:
    """Whether one kernel takes all the steps of the layer. If so, passes must leave it whole."""
    if not isinstance(layer, Rnn | Gru | Lstm) or inputs[0].rank < 3:
        return False
    (steps, batch), widths = _steps_and_batch(layer, inputs[0]), _widths(layer, inputs)
    if inputs[0].dtype.itemsize > 4 or varies(*widths) or not all(widths) or at_most(steps, 1):
        return False
    cell = cell_graph(layer, widths)
    if not all(is_injective(node.layer) for node in cell.others):
        return False
    units, work = target.profile.compute_units, cell.multiply_adds
    if target.for_cpu:
        pays = work <= _MOST_WEIGHTS_FOR_A_CORE or typical(batch) >= units
    else:
        # True sizes are compared, not typical ones, since a watchdog's limit is at stake.
        most_steps = _MOST_MULTIPLY_ADDS // (work + _STEP_OVERHEAD)
        is_short = steps <= most_steps and steps * batch <= most_steps * units
        pays = work <= _MOST_WEIGHTS_FOR_A_GROUP and is_short
    schedules = _schedules(cell, steps, batch, target) if pays else []
    return any(all(map(target.allows, schedule.fast_paths)) for schedule in schedules)


@lower.register
def _(
    layer: Rnn | Gru | Lstm, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    infos = [tensor.info for tensor in inputs]
    widths, (steps, batch) = _widths(layer, infos), _steps_and_batch(layer, infos[0])
    cell, given = cell_graph(layer, widths), layer.named([widened(graph, t) for t in inputs])
    problem = {"kind": "steps", "batch": batch, "units": widths[0], "work": cell.multiply_adds}
    schedule = target.choose(problem, _schedules(cell, steps, batch, target))

    real = {tensor: given[name] for name, tensor in cell.inputs.items()}
    for node in (*cell.invariant, cell.feed):
        real[node.output] = graph.add(node.layer, *(real.get(t, t) for t in node.inputs))
    matrices = [real[node.inputs[1]] for node in cell.gemvs]
    results = graph.add(
        StepLoop(layer, schedule),
        *(real[tensor] for tensor in (cell.feed.output, *cell.states, *cell.vectors)),
        *(in_panels(graph, graph.expanded(w, 0), schedule.panel) for w in matrices),
        *[inputs[-1]] * layer.masked,
    )

    def part(start: int, stop: int | None, width: int) -> Tensor:
        taken = graph.add(StridedSlice.along(0, 3, start, stop), results)
        return taken if width == max(widths) else graph.sliced(taken, 2, slice(width))

    sequence = part(len(widths), None, widths[0])
    if not layer.time_major:
        sequence = graph.add(Transpose((1, 0, 2)), sequence)
    states = [graph.add(Reshape((batch, n)), part(i, i + 1, n)) for i, n in enumerate(widths)]
    return [graph.cast(result, infos[0].dtype) for result in (sequence, *states)]


@dataclass(frozen=True)
class StepLoop(AnchorOp):
    """Gives [states + steps, batch, widest state]: the last states, and then each step's output.

    Inputs: the input's products; the states; the cell's vectors; its matrices, in panels; and the
    lengths if the layer is masked.
    """

    owns_output = True

    layer: Recurrent
    schedule: Steps

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        steps, batch = _steps_and_batch(self.layer, inputs[0])
        widths = _widths(self.layer, inputs)
        return TensorInfo((steps + len(widths), batch, max(widths)))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (steps, batch), s = _steps_and_batch(self.layer, inputs[0]), self.schedule
        cell = cell_graph(self.layer, _widths(self.layer, inputs))
        names = {
            "layer": self.layer,
            "cell": cell,
            "steps": steps,
            "batch": batch,
            "lengths_held": _lengths_held(cell, s.vectors * s.width),
            "new_block": partial(CellBlock, cell=cell),
        }
        items = (ceil_div(batch, s.rows) * s.group,)
        return KernelSpec("recurrent/steps", self.layer.kind.lower(), s, items, names)


def _steps_and_batch(layer: Recurrent, x: TensorInfo) -> Shape:
    return x.shape[:2] if layer.time_major else x.shape[1::-1]


def _widths(layer: Recurrent, inputs: Sequence[TensorInfo]) -> Shape:
    return tuple(state.shape[1] for state in inputs[1 : 1 + len(layer.states)])


def _lengths_held(cell: CellGraph, columns: int) -> dict[Tensor, int]:
    """A work-item writes `columns` sums at once, so arrays are padded to that."""
    return {tensor: round_up(tensor.info.size, columns) for tensor in cell.held}


def _schedules(cell: CellGraph, steps: int, batch: int, target: Target) -> list[Steps]:
    """Returns the schedules that fit the device, the best guess first."""
    width, profile = target.vector_width, target.profile
    vectors = ceil_div(cell.gemvs[0].output.info.size, width)

    def held_bytes(columns: int) -> int:
        return 4 * sum(_lengths_held(cell, columns).values())

    if not target.for_cpu:
        groups = sorted((32, 64, 128, 256), key=lambda n: (n < vectors, abs(n - vectors)))
        shared = [Steps(1, 1, width, group, held_bytes(width)) for group in groups]
        fitting = (s for s in shared if profile.fits(s.work_group, s.local_bytes))
        return [s for s in fitting if steps * _loop_steps(cell, s) <= target.most_steps]
    # Rows share their loads of the weights, but each core should have some.
    tiles = [(1, 8), (2, 4), (4, 3)] if width == 8 else [(1, 8), (2, 8), (4, 4), (6, 4)]
    wanted = typical(batch) / profile.compute_units
    tiles.sort(key=lambda tile: abs(tile[0] - wanted))
    alone = [Steps(rows, min(most, vectors), width, 1) for rows, most in tiles]
    return [s for s in alone if s.rows * held_bytes(s.panel) <= MOST_STACK_BYTES]


def _loop_steps(cell: CellGraph, s: Steps) -> int:
    """Estimates how often a work-item loops in one time step."""
    shapes = (node.inputs[1].shape for node in cell.gemvs)
    return sum(ceil_div(columns, s.panel) * (depth + 16) for columns, depth in shapes)
