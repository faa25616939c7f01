"""Adds branches and loops.

The shapes of their outputs are guessed from one trace of each subgraph, or failing that taken from
the sample. Either way each run binds the true sizes, and guards check them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gpuacc.builder.builder import Builder
from gpuacc.builder.shape_values import decided
from gpuacc.builder.values import sample_of, sizes_of
from gpuacc.errors import GpuAccError, ModelError, NeedsData
from gpuacc.graph import Network, Shape, Tensor, TensorInfo, limits
from gpuacc.graph.evaluate import Sample, static_value
from gpuacc.graph.sizes import (
    current,
    expression,
    map_sizes,
    maximum,
    rebound,
    same,
    same_shape,
    varies,
)
from gpuacc.layers.control import Control, If, Loop
from gpuacc.layers.subgraph import Resizer, Subgraph, Tracer, Unknown, fitted
from gpuacc.module.expressions import last_symbol

_NO_LIMIT = Tensor.of(np.int64(2**63 - 1))
_TRUE = Tensor.of(True)


def add_if(
    network: Network,
    name: str,
    condition: Tensor,
    then: tuple[Tracer, Sequence[Tensor]],
    otherwise: tuple[Tracer, Sequence[Tensor]],
) -> Sequence[Tensor]:
    """Adds a branch, or inlines one side if the condition needs no data.

    Each side is a tracer and the tensors that it captures.
    """
    known = static_value(condition) if condition.is_static else decided(condition)
    if known is not None:
        tracer, captured = then if known.item() else otherwise
        return tracer(network, captured, lambda size: size)
    branches = [Subgraph(*side, None, _outer(network)) for side in (then, otherwise)]
    guesses: list[list[TensorInfo] | None] = [None, None]
    for position, branch in enumerate(branches):
        # A branch may be invalid for the inputs that do not take it.
        with suppress(GpuAccError):
            guesses[position] = _guess(network, branch, branch.passed)
    usual = next((guess for guess in guesses if guess is not None), None)
    is_settled = _agree(guesses[0], guesses[1])
    if not is_settled and network.symbols and network.sample and condition.info.size == 1:
        # The branch that this run takes gives the sizes, so it need not be computed in NumPy.
        is_then = bool(network.sample.value(network.inputs, condition))
        taken, other = guesses[:: 1 if is_then else -1]
        usual, is_settled = taken and _loosened(taken, other), taken is not None
    layer = If(then=branches[0], otherwise=branches[1])
    inputs = [condition, *branches[0].passed, *branches[1].passed]
    return _added(network, name, layer, inputs, usual, is_settled)


def _loosened(taken: list[TensorInfo], other: list[TensorInfo] | None) -> list[TensorInfo]:
    """Returns one branch's results, with `Unknown` for each size that the other's may not share."""
    results = []
    for position, info in enumerate(taken):
        theirs = other[position].shape if other and position < len(other) else None
        if theirs is None or len(theirs) != info.rank:
            theirs = tuple(-1 if varies(size) else size for size in info.shape)
        pairs = zip(info.shape, theirs, strict=True)
        results.append(info.with_shape(a if same(a, b) else Unknown(current(a)) for a, b in pairs))
    return results


def add_loop(
    network: Network,
    name: str,
    tracer: Tracer,
    carried: Sequence[Tensor],
    captured: Sequence[Tensor],
    *,
    trips: Tensor | None = None,
    going: Tensor | None = None,
    items: Sequence[TensorInfo] = (),
) -> Sequence[Tensor]:
    """Adds a loop, and returns its last carried values and its stacked results.

    The loop runs at most `trips` times, while `going` and then the body's first result are true.
    `items` describe the stacked results as the file declares them, in case the body cannot be
    traced.
    """
    trips, going = trips or _NO_LIMIT, going or _TRUE
    body = Subgraph(tracer, captured, [tensor.info for tensor in carried], _outer(network))
    inputs, results = [trips, going, *carried, *body.passed], None
    # A body may be invalid for inputs with which it never runs. If it does run, it fails again.
    with suppress(GpuAccError if _may_not_run(trips, going) else NeedsData):
        results = _guess(network, body, inputs[2:])
    usual, is_settled = [tensor.info for tensor in carried], False
    if results is not None and body.first is not None:
        again, items = next(iter(body.first.outputs.values())), results[1 + len(carried) :]
        is_counted = trips is not _NO_LIMIT and _is_true(going) and _is_true(again)
        # Without a sample, sizes that are equal but have different expressions get a guard.
        is_equal = same_shape if network.sample else operator.eq
        is_steady = _agree(results[1 : 1 + len(carried)], usual, is_equal)
        is_settled = is_steady and (is_counted or not items)
        count = maximum(sizes_of(network, trips)[0], 0) if is_counted and items else 0
        usual += [item.with_shape((count, *item.shape)) for item in items]
    layer = Loop(name=name, body=body, items=tuple(items))
    return _added(network, name, layer, inputs, usual, is_settled)


def record_loop(
    graph: Builder, count: int, carried: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Adds a loop of `count` iterations, by calling `body` once to record its layers.

    `body` takes the iteration and the carried tensors, and returns the next carried tensors and the
    items to stack. Layers that depend on none of its arguments stay outside the loop.
    """
    network, first = graph.network, len(graph.network.nodes)
    infos = [TensorInfo((), np.int64), *(tensor.info for tensor in carried)]
    arguments = [network.placeholder(info) for info in infos]
    results, inside, nodes = body(*arguments), set(arguments), []
    for node in network.nodes[first:]:
        if not inside.isdisjoint(node.inputs):
            inside.update(node.outputs)
            nodes.append(node)
    read = (*(tensor for node in nodes for tensor in node.inputs), *results)
    captured = list(dict.fromkeys(tensor for tensor in read if tensor not in inside))

    def tracer(inner: Network, tensors: Sequence[Tensor], resize: Resizer) -> list[Tensor]:
        copies = dict(zip(arguments + captured, tensors, strict=True))
        for node in nodes:
            layer, inputs = map_sizes(node.layer, resize), (copies[x] for x in node.inputs)
            made = Builder(inner, node.name, node.origins).add_all(layer, *inputs)
            copies.update(zip(node.outputs, made, strict=True))
        return [_TRUE, *(copies[result] for result in results)]

    return add_loop(network, graph.origins[-1], tracer, carried, captured, trips=graph.size(count))


def _outer(network: Network) -> list[int]:
    return list(network.symbols.values) if network.symbols else []


def _is_true(tensor: Tensor) -> bool:
    return tensor.is_static and bool(static_value(tensor).all())


def _may_not_run(trips: Tensor, going: Tensor) -> bool:
    return not (_is_true(going) and trips.is_static and (static_value(trips) > 0).all())


def _guess(
    network: Network, graph: Subgraph, arguments: Sequence[Tensor]
) -> list[TensorInfo] | None:
    """Returns the subgraph's results in its first call, in the outer graph's sizes.

    Returns `None` if a result's size depends on a symbol of the subgraph's own.
    """
    around = network.sample
    sample = around and Sample(lambda name: around.value(network.inputs, arguments[int(name)]))
    shapes = [tuple(map(current, tensor.shape)) for tensor in arguments]
    outer = [*graph.outer, *[0] * (graph.carried is not None)]
    before = replace(network.tally)
    try:
        graph.first = graph.trace(shapes, outer, sample, network.tally)
    except limits.TooLong:
        vars(network.tally).update(vars(before))
        raise
    graph.first.sample = None
    infos = [tensor.info for tensor in graph.first.outputs.values()]
    if graph.carried is not None:
        _require_carried(graph.carried, infos)
    if any(last_symbol(expression(n)) >= len(graph.outer) for info in infos for n in info.shape):
        return None
    symbols = network.symbols
    return [map_sizes(info, lambda size: rebound(size, symbols.symbol)) for info in infos]  # type: ignore[union-attr]


def _require_carried(carried: Sequence[TensorInfo], results: Sequence[TensorInfo]) -> None:
    if len(results) <= len(carried) or results[0].size != 1:
        raise ModelError(f"the body does not give one condition and {len(carried)} carried values")
    for before, after in zip(carried, results[1:], strict=False):
        if before.dtype != after.dtype:
            raise ModelError(f"the body turns a carried {before.dtype} into {after.dtype}")


def _agree(
    a: Sequence[TensorInfo] | None,
    b: Sequence[TensorInfo] | None,
    is_equal: Callable[[Shape, Shape], bool] = same_shape,
) -> bool:
    if a is None or b is None or len(a) != len(b):
        return False
    return all(x.dtype == y.dtype and is_equal(x.shape, y.shape) for x, y in zip(a, b, strict=True))


def _added(
    network: Network,
    name: str,
    layer: Control,
    inputs: Sequence[Tensor],
    usual: Sequence[TensorInfo] | None,
    is_settled: bool,
) -> Sequence[Tensor]:
    """Adds a control layer, with symbols bound to the sizes of its outputs.

    `usual` are the outputs' likely infos. With `is_settled`, they are known without evaluating the
    sample.
    """
    name, usual, infos = network.unused_name(name), usual or (), [x.info for x in inputs]
    if reasons := layer.problems(infos):
        raise ModelError("; ".join(reasons))
    seen = network.sample.observed.get(name) if network.sample else None
    arrays = None if seen is None else [np.asarray(value) for value in seen]
    # Without symbols a wrong guess could not be corrected, so evaluate the sample.
    if arrays is None and (not is_settled or (network.sample and not network.symbols)):
        sample = sample_of(network)
        sample.reads += inputs
        made = layer.compute([sample.value(network.inputs, tensor) for tensor in inputs], infos)
        sample.observed[name] = arrays = list(made)
    first = len(_outer(network))
    if arrays is None:
        found = [TensorInfo([int(current(n)) for n in info.shape], info.dtype) for info in usual]
    else:
        found = [TensorInfo(array.shape, array.dtype) for array in arrays]
    results = []
    for position, info in enumerate(found):
        like = usual[position] if position < len(usual) else TensorInfo((), info.dtype)
        shape = fitted(network.symbols, info.shape, like.shape)
        results.append((like if like.dtype == info.dtype else info).with_shape(shape))
    binds = tuple(range(first, len(_outer(network))))
    node = network.add_node(replace(layer, results=tuple(results), binds=binds), inputs, name)
    if arrays is not None and network.sample:
        network.sample.known.update(zip(node.outputs, arrays, strict=True))
    return node.outputs
