"""Reductions and softmax: several work-items reduce each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import Index, KernelSpec, c, strided
from gpuacc.backends.opencl.compiler.codegen.index import strides_of
from gpuacc.backends.opencl.compiler.families.elementwise import formula
from gpuacc.backends.opencl.compiler.families.grid import vector_width
from gpuacc.backends.opencl.compiler.families.quantized import Requantize
from gpuacc.backends.opencl.compiler.families.weighted import centring
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Cost, Target, ceil_div, paths
from gpuacc.devices import DeviceProfile
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import known_factor, maximum, same, typical, varies
from gpuacc.layers import Cast, LayerNormalization, Reduce, Reshape, Softmax, Transpose
from gpuacc.layers.reduction import identity
from gpuacc.passes.decompose import widened
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.passes.statistics import scaled_and_shifted

_CPU_ITEM_LOADS = 256
_NEXT_GUESS = 1.12
"""How much longer each of a GPU's schedules is taken to run than the one listed before it."""
_LONGEST_KEPT_ROW = 4096
"""A CPU keeps a row's exponentials on its stack, instead of computing them twice."""
_SCRATCH_BYTES_PER_ITEM = 32
"""A work-item shares one vector of four 64-bit numbers, or several scalars."""


@dataclass(frozen=True)
class RowGroups:
    width: int
    items_per_row: int
    """The work-items that share one row."""
    rows_per_group: int
    """This is 0 for a CPU, where one work-item takes `block` rows."""
    block: int = 1
    sub_groups: bool = False
    """Whether a row is added up within sub-groups first, and then through local memory."""
    kind = "row_groups"

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(sub_group_sums=self.sub_groups, local_memory=self.local_bytes)

    @property
    def work_group(self) -> Shape:
        return self.items_per_row, max(self.rows_per_group, 1)

    @property
    def local_bytes(self) -> int:
        sharing = self.items_per_row * self.rows_per_group if self.items_per_row > 1 else 0
        return sharing * _SCRATCH_BYTES_PER_ITEM

    def items(self, rows: int) -> Shape:
        return self.items_per_row, ceil_div(rows, self.block)


def choose_row_groups(
    rows: int, steps: int, width: int, target: Target, passes: int = 3
) -> RowGroups:
    """Schedules `rows` of `steps` vectors each, over which the kernel goes `passes` times."""
    profile, estimator = target.profile, None
    if target.for_cpu:
        candidates = [RowGroups(width, 1, 0, maximum(_CPU_ITEM_LOADS // maximum(steps, 1), 1))]
    else:
        wanted = min(typical(steps) / 4, 4 * target.busy_items / typical(rows))
        sizes = sorted((1, 4, 16, 64), key=lambda n: abs(math.log(n / max(wanted, 1))))
        candidates = [
            RowGroups(width, n, size // n) for size in (64, 16, 1) for n in sizes if n <= size
        ]
        if profile.sub_groups and profile.fits((64, 1)):
            # Some Adreno compilers crash on Khronos's, so only a measurement picks those.
            leads = sizes[0] == 64 and "cl_intel_subgroups" in profile.extensions
            candidates.insert(0 if leads else 1, RowGroups(width, 64, 1, sub_groups=True))
        # Whatever the tuner finds, a long row is shared.
        shared = [s for s in candidates if passes * steps <= target.most_steps * s.items_per_row]
        listed = shared or candidates
        # Work-items past the last row repeat its work, so few rows get a smaller group.
        if idle := [s for s in listed if not varies(rows) and s.rows_per_group >= 2 * rows]:
            listed.sort(key=lambda s: (s in idle, sizes.index(s.items_per_row)))
        estimator = partial(_cost, typical(rows), max(typical(steps), 1), listed)
        candidates = sorted(listed, key=lambda s: costs.corrected(profile, estimator(profile, s)))
    problem = {"kind": "reduction", "rows": rows, "steps": steps, "width": width}
    schedule = target.choose(problem, candidates, estimator=estimator)
    target.require_steps(passes * steps // schedule.items_per_row)
    return schedule


def _cost(
    rows: int, steps: int, listed: list[RowGroups], profile: DeviceProfile, s: RowGroups
) -> Cost:
    """The list's order is the prior. Calibration finds what it costs to add up a shared row."""
    cycles = costs.grid_cycles(profile, max(rows, 1) * steps, 0, 1) * _NEXT_GUESS ** listed.index(s)
    adding = 4 * s.items_per_row * math.log2(s.items_per_row) / steps
    traits = {"operands rows": 1, "sharing a row": 2 * math.log1p(adding)}
    return Cost(cycles, traits | {"path sub_group_sums": s.sub_groups})


@dataclass(frozen=True)
class ReduceAxes(AnchorOp):
    """Reduces `axes` with a binary operation. Sums are of centred values."""

    inlines_inputs = True

    operation: str
    axes: Shape

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        kept = [n for axis, n in enumerate(x.shape) if axis not in self.axes]
        return TensorInfo(kept, c.register_dtype(x.dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,), y = inputs, self.infer(inputs)
        strides, length = strides_of(x.shape), math.prod(x.shape[axis] for axis in self.axes)
        kept = [axis for axis in range(x.rank) if axis not in self.axes]
        innermost = max((axis for axis, n in enumerate(x.shape) if varies(n) or n > 1), default=-1)
        # Vectors lie along whichever is contiguous: the outputs, or the elements of one reduction.
        across = innermost in kept
        if across:
            width = math.gcd(known_factor(x.shape[innermost]), target.vector_width)
            rows, steps = y.size // width, length
        else:
            width = vector_width(length, target)
            rows, steps = y.size, length // width

        def source(output: Index, element: Index) -> Index:
            outer, inner = (
                strided(at, [x.shape[a] for a in axes], [strides[a] for a in axes])
                for at, axes in ((output, kept), (element, self.axes))
            )
            return outer + inner

        schedule = choose_row_groups(rows, steps, width, target, passes=1)
        names = {
            "rows": rows,
            "length": length,
            "across": across,
            "source": source,
            "dtype": y.dtype,
            "operation": self.operation,
            "start": identity(self.operation, x.dtype),
            "zero": centring(x) if self.operation == "add" else None,
        }
        label = f"reduce_{self.operation}_{c.stored(x.dtype)}"
        return KernelSpec("reduction/reduce", label, schedule, schedule.items(rows), names)


@lower.register
def _(layer: Reduce, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,), y = inputs, layer.infer([inputs[0].info])
    folded = graph.add(ReduceAxes(layer.combiner, layer.reduced_axes(x.info.rank)), x)
    result = graph.add(Reshape(y.shape), folded)
    count = layer.count(x.info) if layer.operation == "mean" else 1
    if y.quantization:
        if layer.combiner != "add":
            return graph.add(Cast(y.dtype, y.qparams), result)
        ratio = x.info.qparams.scale / y.qparams.scale
        return graph.add(Requantize(y.dtype, y.qparams, ratio, count=count), result)
    if not same(count, 1):
        result = graph.math("div", result, count)
    return graph.cast(result, y.dtype)


@dataclass(frozen=True)
class RowSoftmax(AnchorOp):
    """Softmax along the last axis. On quantized values, `quantized_rows.py` lowers it further."""

    inlines_inputs = True

    softmax: Softmax

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return self.softmax.infer(inputs)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,), beta = inputs, self.softmax.beta
        length, dtype = x.shape[-1], c.register_dtype(x.dtype)
        rows, width = math.prod(x.shape[:-1]), vector_width(length, target)
        schedule = choose_row_groups(rows, length // width, width, target)
        names = {"rows": rows, "length": length, "dtype": dtype}
        names |= {"beta": c.literal(beta, dtype), "exp": partial(formula, "{EXP}", dtype)}
        names["keeps_terms"] = target.for_cpu and not varies(length) and length <= _LONGEST_KEPT_ROW
        label = f"softmax_{c.stored(x.dtype)}"
        return KernelSpec("reduction/softmax", label, schedule, schedule.items(rows), names)


@lower.register
def _(layer: Softmax, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    columns = math.prod(x.shape[layer.axis % x.info.rank + 1 :])
    if target.for_cpu and x.info.is_float and typical(columns) >= target.vector_width:
        return softmax_in_parts(graph, layer, x)
    swap = Transpose.swapping(layer.axis, -1, x.info.rank)
    return graph.add(swap, graph.add(RowSoftmax(replace(layer, axis=-1)), graph.add(swap, x)))


def softmax_in_parts(graph: Rewriter, layer: Softmax, source: Tensor) -> Tensor:
    """Builds a softmax from reductions, which take rows of any length and vectors across them."""
    x, axes = widened(graph, source), [layer.axis]
    shifted = graph.math("sub", x, graph.reduce("max", x, axes, keep=True))
    terms = graph.math("exp", graph.math("mul", shifted, layer.beta))
    shares = graph.math("div", terms, graph.reduce("sum", terms, axes, keep=True))
    return graph.cast(shares, source.info.dtype)


@dataclass(frozen=True)
class RowStandardization(AnchorOp):
    """Gives each row of a matrix mean square 1, and if it `centres`, mean 0."""

    inlines_inputs = True

    epsilon: float
    centres: bool

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (rows, length), dtype = inputs[0].shape, self.infer(inputs).dtype
        width = vector_width(length, target)
        schedule = choose_row_groups(rows, length // width, width, target)
        names = {"rows": rows, "length": length, "dtype": dtype, "norm": self}
        items = schedule.items(rows)
        return KernelSpec("reduction/standardize", "standardize", schedule, items, names)


@lower.register
def _(
    layer: LayerNormalization, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, *affine = inputs
    shape = math.prod(x.shape[: layer.axis]), math.prod(x.shape[layer.axis :])
    rows = graph.add(RowStandardization(layer.epsilon, layer.centres), graph.reshaped(x, shape))
    result = scaled_and_shifted(graph, graph.reshaped(rows, x.shape), affine)
    return graph.cast(result, x.info.dtype)
