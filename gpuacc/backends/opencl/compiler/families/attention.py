"""Attention in one kernel, with an online softmax. No score reaches global memory.

A *row* is one query of one head. The heads of a group share their keys, so a tile takes its rows
from all of them: row r is query r / sharing of head r % sharing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TypeAlias

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, Site, c, emit, lanes
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, Primitive, lower
from gpuacc.backends.opencl.compiler.target import (
    MOST_STACK_BYTES,
    Target,
    ceil_div,
    paths,
    round_up,
)
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import same, typical, varies
from gpuacc.layers import Attention
from gpuacc.layers.attention import Zeroes
from gpuacc.passes.rewrite import Replacement, Rewriter

MOST_APPENDING_HEADS = 8
"""One work-group can always take so many rows, and so write a new key before any row reads it."""
_CHUNK = 64
_SPLITS = 8
_FEWEST_ROWS_IN_LANES = 12
_USUAL_KEYS = 1024
"""The length of a growing cache for which schedules are ranked."""
_INDEX_SLOTS, _SOFTMAX_SLOTS = 8, 150
_OTHER_REGISTERS = 44
"""What a work-item of `HeadTiles` holds beside its sums."""


@dataclass(frozen=True, kw_only=True)
class AppendingAttention(Attention):
    """Attention of one query, which first writes its last two inputs to the key and value cache."""

    arity = (5, 6)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return super().check(inputs[:-2])


@dataclass(frozen=True)
class Sizes:
    batch: int
    groups: int
    sharing: int
    """The heads in each group."""
    queries: int
    keys: int
    depth: int
    width: int

    @property
    def rows(self) -> int:
        return self.queries * self.sharing

    @property
    def heads(self) -> int:
        return self.groups * self.sharing


@dataclass(frozen=True)
class RowTiles:
    """Vectors lie along a head's channels. A work-item holds the sums of `rows` rows."""

    rows: int
    width: int
    work_group: tuple[int, int, int]
    """Work-items that share a row's keys and channels, and then those down the rows."""
    splits: int
    """Work-groups that share the keys. `MergeSplits` joins their results."""
    local_bytes: int
    stages: bool = False
    """Whether a work-group loads each chunk of keys once, into local memory."""
    kind = "attention_rows"

    @property
    def unroll(self) -> int:
        """A work-item loads so many vectors of each key at once, and four times as many values.

        A work-item with one row has few neighbours to hide its waits, and registers to spare.
        """
        if not self.stages:
            return 1
        return 8 if self.rows == 1 else 4

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(local_memory=self.local_bytes)

    def items(self, p: Sizes) -> Shape:
        return p.groups * self.work_group[0], ceil_div(p.rows, self.rows), p.batch * self.splits


@dataclass(frozen=True)
class HeadTiles:
    """A GPU's schedule for one query. A work-item uses each key and value for `rows` heads."""

    rows: int
    width: int
    work_group: tuple[int, int, int]
    """Work-items along a chunk of keys, and then those that take a group's other heads."""
    team: int
    """The work-items that share the channels of a value."""
    splits: int
    local_bytes: int
    unroll: int
    """A work-item loads so many steps of a key at once, and twice as many values."""
    kind = "attention_heads"
    fast_paths = frozenset({"shared_keys", "local_memory"})

    def items(self, p: Sizes) -> Shape:
        return p.groups * self.work_group[0], self.work_group[1], p.batch * self.splits


@dataclass(frozen=True)
class LaneTiles:
    """A CPU's schedule. Vectors lie across the rows, so that the softmax needs no shuffle."""

    vectors: int
    width: int
    unrolled: int
    """The keys, and then the channels, whose sums are in registers at once."""
    kind = "attention_lanes"
    work_group = (1, 1, 1)
    splits = 1
    local_bytes = 0
    fast_paths = frozenset[str]()

    def items(self, p: Sizes) -> Shape:
        return p.groups, ceil_div(p.rows, self.vectors * self.width), p.batch

    def stack_bytes(self, p: Sizes) -> int:
        """Returns the size of the rows' queries, sums and scores, and of a few keys."""
        per_row = p.depth + p.width + _CHUNK + self.unrolled + self.width
        return 4 * (self.vectors * self.width * per_row + self.unrolled * p.depth)


Tiles: TypeAlias = RowTiles | HeadTiles | LaneTiles


def _schedules(p: Sizes, appends: bool, target: Target) -> list[Tiles]:
    rows, native = typical(p.rows), target.vector_width
    if target.for_cpu and rows >= _FEWEST_ROWS_IN_LANES:
        shapes = [(2, 8), (3, 8), (1, 8)] if native == 16 else [(2, 4), (3, 4), (1, 8)]
        shapes.sort(key=lambda shape: (shape[0] - 1) * native >= rows)
        lanes = [LaneTiles(vectors, native, unrolled) for vectors, unrolled in shapes]
        return [s for s in lanes if s.stack_bytes(p) <= MOST_STACK_BYTES] or [LaneTiles(1, 4, 4)]
    width, across = math.gcd(p.depth, p.width, native), _CHUNK // 4

    def tiles(height: int, across: int, down: int) -> list[RowTiles]:
        items = typical(p.batch) * typical(p.groups) * ceil_div(rows, height * down) * across * down
        is_long = varies(p.keys) or p.keys >= 2 * _CHUNK
        gains = is_long and rows < _FEWEST_ROWS_IN_LANES and items < target.busy_items
        size = 4 * height * down * (p.depth + _CHUNK + across) * (across > 1)
        counts = (_SPLITS, 1) if gains else (1,)
        return [RowTiles(height, width, (across, down, 1), n, size) for n in counts]

    alone = tiles(rows if appends or target.for_cpu else 1, 1, 1)
    if target.for_cpu:
        return [*alone]
    # A row has 4 scores, a query's vector and 3 numbers of state, beside its share of the sums.
    row_registers = 11 + ceil_div(p.width, across * width) * width
    tallest = max((target.architecture.item_registers - 34) // row_registers, 1)
    heights = [n for n in (4, 2, 1) if n <= min(tallest, max(rows // 4, 1))]
    shared: list[RowTiles] = []
    for height in heights:
        downs = [rows] if appends else dict.fromkeys(min(n, ceil_div(rows, height)) for n in (4, 8))
        shared += [s for down in downs for s in tiles(height, across, down)]
    if target.architecture.item_registers > 64:
        staged = [_staged(s, p) for s in shared]
        staged.sort(key=lambda s: (-s.rows, -s.work_group[1]))
        shared = staged + shared if target.architecture.loads_ahead else shared + staged
    time = partial(_cycles, p, target)
    by_heads = sorted(_by_heads(p, shared[0].splits, target), key=time)
    if by_heads and time(by_heads[0]) < time(shared[0]):
        return [*by_heads, *shared, *alone]
    return [*shared, *by_heads, *alone]


def _by_heads(p: Sizes, splits: int, target: Target) -> list[HeadTiles]:
    if not same(p.queries, 1) or p.sharing == 1 or math.gcd(p.depth, p.width) % 4:
        return []
    gpu, vectors, schedules = target.architecture, p.width // 4, []
    # A work-item takes one vector of each value, or an equal share of them.
    teams = [n for n in (4, 8, 16, 32, 64) if n >= vectors or vectors % n == 0]
    for tallest, team in product((4, 2), teams):
        down, parts = ceil_div(p.sharing, tallest), ceil_div(vectors, team)
        rows, unroll = (
            ceil_div(p.sharing, down),
            8 if gpu.loads_ahead else 1 + (gpu.item_registers > 64),
        )
        size = 4 * down * (rows * (p.depth + _CHUNK // team * p.width) + 8 * _CHUNK)
        is_busy = team < 2 * max(vectors, 4) and parts <= 2
        if is_busy and 4 * rows * parts + _OTHER_REGISTERS <= gpu.item_registers:
            schedules += [HeadTiles(rows, 4, (_CHUNK, down, 1), team, splits, size, unroll)]
    return [s for s in schedules if target.profile.fits(s.work_group, s.local_bytes)]


def _cycles(p: Sizes, target: Target, s: RowTiles | HeadTiles) -> float:
    """Estimates the time for one query, from what a work-item does with each chunk of keys."""
    gpu, size = target.architecture, math.prod(s.work_group)
    loads = _CHUNK // s.work_group[0] * (p.depth + p.width) / s.width
    slots = s.rows * loads * (s.width + gpu.local_load_cost) + _SOFTMAX_SLOTS
    if isinstance(s, HeadTiles):
        slots += loads * gpu.load_cost + s.team * (gpu.local_load_cost + _INDEX_SLOTS)
        rounds = (p.depth / 8 + s.team / 2) / s.unroll
    elif s.stages:  # Each key is loaded by one row of the work-group.
        slots += loads / 2 * (gpu.load_cost + _INDEX_SLOTS) * (1 + 1 / s.work_group[1])
        rounds = 1 + _CHUNK / (4 * s.unroll)
    else:
        slots += loads * (gpu.load_cost + _INDEX_SLOTS)
        rounds = p.depth / s.width + _CHUNK / 2
    keys = _USUAL_KEYS if varies(p.keys) else p.keys
    splits = min(s.splits, ceil_div(keys, _CHUNK))
    chunks = ceil_div(keys, _CHUNK * splits)
    groups = math.prod(map(ceil_div, map(typical, s.items(p)), s.work_group)) * splits // s.splits
    waiting = chunks * rounds * costs.LOAD_CYCLES
    slots = chunks * slots + costs.ITEM_SLOTS + _SOFTMAX_SLOTS * isinstance(s, HeadTiles)
    time = costs.kernel_cycles(
        target.profile, groups, size, slots, waiting, local_bytes=s.local_bytes
    )
    return max(time, costs.item_cycles(target.profile, slots, waiting))


def _staged(s: RowTiles, p: Sizes) -> RowTiles:
    local_bytes = s.local_bytes + 4 * _CHUNK * (p.depth + s.width)
    splits = 2 * s.splits if s.splits > 1 else 1
    return replace(s, splits=splits, local_bytes=local_bytes, stages=True)


def averaged(zeroes: Zeroes, sums: str, total: str, width: int) -> str:
    """Returns C for the result, from the weighted sums and the total of the weights."""
    is_zero = {"blind": f"{total} == 0", "all": f"!({total} > 0)"}.get(zeroes)
    result = f"{sums} * (1 / {total})"
    return f"{is_zero} ? (float{c.suffix(width)})(0) : {result}" if is_zero else result


@dataclass(frozen=True)
class FlashAttention(AnchorOp):
    """Takes the inputs of its layer. With splits, it gives the input of `MergeSplits`."""

    layer: Attention
    sizes: Sizes
    schedule: Tiles
    has_bias: bool

    @property
    def owns_output(self) -> bool:  # type: ignore[override]
        return self.schedule.splits > 1

    def inlines(self, position: int, is_view: bool) -> bool:
        """Keys, values and the bias are read again for every tile."""
        return is_view or not 1 <= position <= 2 + self.has_bias

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p, splits = self.sizes, self.schedule.splits
        length = p.width if splits == 1 else splits * (p.width + 2)
        return TensorInfo((p.batch, p.queries, p.heads, length))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        s = self.schedule
        names = {
            "p": self.sizes,
            "layer": self.layer,
            "has_bias": self.has_bias,
            "appends": isinstance(self.layer, AppendingAttention),
            "has_few_registers": target.architecture.item_registers <= 64,
            "averaged": partial(averaged, self.layer.zeroes),
            "CHUNK": _CHUNK,
        }
        way = s.kind.removeprefix("attention_")
        template = f"attention/{'cpu' if target.for_cpu else 'gpu'}_{way}"
        return KernelSpec(template, s.kind, s, s.items(self.sizes), names)


@dataclass(frozen=True)
class MergeSplits(Primitive):
    """Joins the splits of a row, which holds their unscaled sums, largest scores and totals."""

    splits: int
    zeroes: Zeroes

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        *rows, length = inputs[0].shape
        return TensorInfo((*rows, length // self.splits - 2))


@emit.register
def _(layer: MergeSplits, site: Site) -> str:
    (partials,), count, block = site.node.inputs, layer.splits, site.block
    width = site.node.output.shape[-1]
    row, channel = divmod(site.index, width)
    site.uniform(row)
    start = row * partials.shape[-1]
    peaks, totals = (
        block.value(partials, start + count * (width + n) + lanes(count), count) for n in (0, 1)
    )
    peak = block.let("float32", 1, f"lane_maximum{count}({peaks})")
    shares = block.let("float32", count, f"exponential{count}({peaks} - {peak})")
    total = block.let("float32", 1, f"lane_sum{count}({shares} * {totals})")
    sums = " + ".join(
        f"{site.read(0, start + n * width + channel)} * {c.lane(shares, n, count)}"
        for n in range(count)
    )
    return averaged(layer.zeroes, f"({sums})", total, site.width)


@lower.register
def _(layer: Attention, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    appends = isinstance(layer, AppendingAttention)
    (q, k, v, *others), has_bias = inputs, len(inputs) - 2 * appends > 3
    (batch, heads, queries, depth), (_, groups, keys, width) = q.shape, v.shape
    p = Sizes(batch, groups, int(heads // groups), queries, keys, int(depth), int(width))
    # The keys of a growing cache choose nothing, so that they need no bucket.
    problem = {"kind": "attention", **vars(p), "keys": 0 if varies(keys) else keys}
    s = target.choose(problem | {"appends": appends}, _schedules(p, appends, target))
    per_key = 2 if s.work_group[0] > 1 else ceil_div(p.depth, s.width) + 1
    target.require_steps(per_key * keys // s.splits)
    if has_bias:
        others[0] = graph.aligned(others[0], (batch, heads, queries, keys))
        if isinstance(s, LaneTiles):
            others[0] = _by_key(graph, others[0], p, s.vectors * s.width)
    result = graph.add(FlashAttention(layer, p, s, has_bias), q, k, v, *others)
    if s.splits > 1:
        result = graph.add(MergeSplits(s.splits, layer.zeroes), result)
    return graph.cast(result, q.info.dtype)


def _by_key(graph: Rewriter, bias: Tensor, p: Sizes, tile: int) -> Tensor:
    """Returns the bias as [batch, group, key, row], each of which may be 1."""
    batch, heads, queries, keys = bias.shape
    if same(heads, 1) and same(queries, 1):
        return graph.reshaped(bias, (batch, 1, keys, 1))
    groups, sharing = (1, 1) if same(heads, 1) else (p.groups, p.sharing)
    bias = graph.reshaped(bias, (batch, groups, sharing, queries, keys))
    by_key = graph.transposed(bias, (0, 1, 4, 3, 2))
    rows = graph.broadcast(by_key, (batch, groups, keys, p.queries, p.sharing))
    rows = graph.reshaped(rows, (batch, groups, keys, p.rows))
    return graph.padded(rows, [(0, 0)] * 3 + [(0, round_up(p.rows, tile) - p.rows)])
