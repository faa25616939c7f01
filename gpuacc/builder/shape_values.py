"""Follows symbolic sizes through the small integer tensors in which models compute shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.graph import Array, Layer, Node, Shape, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import at_most, divides, maximum, minimum, same, varies
from gpuacc.layers.size_tensors import Sizes
from gpuacc.layers.slicing import Slicing
from gpuacc.quant.affine import UNBOUNDED

MOST_ELEMENTS = 64
_MOST_STEPS = 256
_FOLLOWED_TYPES = ("int32", "int64", "bool", "float32")
_EXACT_IN_FLOAT32 = 2**24
_ROUNDINGS = ("floor", "ceil", "round")
_MOVERS = (layers.Reshape, layers.Transpose, layers.BroadcastTo, layers.Tile, layers.Splitter)


def _toward_zero(a: int, b: int) -> int:
    """Divides integers as `ElementwiseBinary` does, where a divisor of 0 gives 0."""
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _toward_zero,
    "floor_div": lambda a, b: b and a // b,
    "floor_mod": lambda a, b: b and a % b,
    "fmod": lambda a, b: b and a - b * _toward_zero(a, b),
    "min": minimum,
    "max": maximum,
    "neg": operator.neg,
    "abs": abs,
}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


class _Undecided(Exception):
    """A comparison of sizes cannot be answered without a guard."""


def objects(sizes: Iterable[int], shape: Shape) -> Array:
    """Returns sizes as an object array. `numpy.array` would guard each size to its value."""
    array = np.empty(shape, object)
    for position, size in enumerate(sizes):
        array.reshape(-1)[position] = size
    return array


def followed(node: Node) -> list[Array] | None:
    """Returns a node's results as arrays of sizes, if its inputs are sizes and constants.

    A comparison is folded only if its result is the same for all sizes.
    """
    if counted := _counted(node):
        return counted
    if not any(t.producer and isinstance(t.producer.layer, Sizes) for t in node.inputs):
        return None
    operands = [_known(tensor) for tensor in node.inputs]
    return _applied(node, operands, may_guard=False)


def _counted(node: Node) -> list[Array] | None:
    """Returns a sum over one broadcast integer, such as a mask of ones, as sizes."""
    layer, source = node.layer, node.inputs[0].producer if node.inputs else None
    is_sum = isinstance(layer, layers.Reduce) and layer.operation == "sum"
    if not (is_sum and source and isinstance(source.layer, layers.BroadcastTo) and node.varies):
        return None
    term, y = source.inputs[0].data, node.output
    if term is None or term.size != 1 or term.dtype.kind != "i" or not _is_small(y):
        return None
    assert isinstance(layer, layers.Reduce)
    return [objects([layer.count(node.infos[0]) * term.item()] * y.info.size, y.shape)]


def decided(tensor: Tensor) -> Array | None:
    """Returns a tensor as an array of sizes, or `None` if it cannot be folded to sizes.

    Comparisons on the way become guards.
    """
    values: dict[Tensor, Array | None] = {}
    pending = [tensor]
    while pending and len(values) + len(pending) < _MOST_STEPS:
        top, node = pending[-1], pending[-1].producer
        if top in values:
            pending.pop()
        elif (known := _known(top)) is not None:
            values[top] = known
        elif node is None or not _is_small(top) or node.layer.is_control:
            return None
        elif missing := [source for source in node.inputs if source not in values]:
            pending += missing
        elif results := _applied(node, [values[x] for x in node.inputs], may_guard=True):
            values.update(zip(node.outputs, results, strict=True))
        else:
            return None
    return values.get(tensor)


def _is_small(tensor: Tensor) -> bool:
    info = tensor.info
    is_plain = info.dtype.name in _FOLLOWED_TYPES and not info.quantization
    return is_plain and not varies(*info.shape) and info.size <= MOST_ELEMENTS


def _held_sizes(tensor: Tensor) -> Array | None:
    layer = tensor.producer and tensor.producer.layer
    if not (isinstance(layer, Sizes) and layer.dtype.name in _FOLLOWED_TYPES):
        return None
    is_exact = layer.dtype.kind != "f" or all(map(_fits_float32, layer.values))
    return objects(layer.values, layer.shape) if is_exact else None


def _fits_float32(size: int) -> bool:
    return -_EXACT_IN_FLOAT32 <= size <= _EXACT_IN_FLOAT32


def _known(tensor: Tensor) -> Array | None:
    if not (tensor.is_static and _is_small(tensor)):
        return _held_sizes(tensor)
    values = static_value(tensor)
    if tensor.info.is_float:
        is_whole = (np.abs(values) <= _EXACT_IN_FLOAT32) & (values == np.trunc(values))
        return values.astype(np.int64).astype(object) if is_whole.all() else None
    return values.astype(object)


def _applied(node: Node, operands: Sequence[Array | None], may_guard: bool) -> list[Array] | None:
    arrays = [array for array in operands if array is not None]
    if len(arrays) < len(operands) or not all(map(_is_small, node.outputs)) or node.varies:
        return None
    try:
        results = _results(node, arrays, may_guard)
    except _Undecided:
        return None
    if results is None:
        return None
    made = list(results) if isinstance(results, tuple) else [results]
    made = [result if isinstance(result, np.ndarray) else objects([result], ()) for result in made]
    floats = (
        size
        for y, array in zip(node.outputs, made, strict=True)
        if y.info.is_float
        for size in array.flat
    )
    return made if all(map(_fits_float32, floats)) else None


def _results(node: Node, arrays: list[Array], may_guard: bool) -> Any:
    layer: Layer = node.layer
    if not arrays:
        return None

    def each(function: Callable[..., Any]) -> Array:
        spread = np.broadcast_arrays(*arrays)
        return objects(map(function, *(array.flat for array in spread)), node.output.shape)

    def compared(operation: str, a: int, b: int) -> bool:
        is_apart = at_most(a + 1, b) or at_most(b + 1, a)
        if not (may_guard or is_apart or same(a, b)):
            raise _Undecided
        return _COMPARISONS[operation](a, b)

    is_float = node.infos[0].is_float
    match layer:
        case layers.ElementwiseBinary(name) if is_float and "div" in name:
            is_exact = all(
                not varies(b) and b and divides(abs(b), a) for a, b in np.broadcast(*arrays)
            )
            return each(operator.floordiv) if is_exact and layer.clamp == UNBOUNDED else None
        case layers.ElementwiseBinary(name) if is_float and "mod" in name:
            return None
        case layers.ElementwiseUnary(name) if name in _ROUNDINGS:
            return arrays[0]
        case layers.ElementwiseBinary(name) if name in _ARITHMETIC:
            is_plain = layer == layers.ElementwiseBinary(name)
            return each(_ARITHMETIC[name]) if is_plain else None
        case layers.ElementwiseUnary("not") if node.infos[0].dtype == bool:
            return each(operator.not_)
        case layers.ElementwiseUnary(name) if name in _ARITHMETIC:
            return each(_ARITHMETIC[name])
        case layers.Comparison(name):
            return each(lambda a, b: compared(name, a, b))
        case layers.LogicalBinary(name):
            return each(getattr(operator, name if name == "xor" else f"{name}_"))
        case layers.Select():
            return each(lambda condition, a, b: a if condition else b)
        case layers.Cast():
            is_test = node.output.info.dtype == bool
            return each(lambda a: compared("not_equal", a, 0) if is_test else a + 0)
        case layers.Reduce(name) if name != "mean" and arrays[0].size and not is_float:
            axes = layer.reduced_axes(arrays[0].ndim)
            moved = np.moveaxis(arrays[0], axes, range(len(axes)))
            columns = moved.reshape(-1, node.output.info.size).T
            totals = (reduce(_ARITHMETIC[layer.combiner], column) for column in columns)
            return objects(totals, node.output.shape)
        case layers.Gather(batch_dims=0) if not varies(*arrays[1].flat):
            length = arrays[0].shape[layer.axis]
            is_inside = all(-length <= index < length for index in arrays[1].flat)
            return arrays[0].take(arrays[1].astype(np.int64), layer.axis) if is_inside else None
        case Slicing():
            return layer.compute(arrays, node.infos)
        case layers.Concat() | layers.Stack():
            return layer.compute(arrays, node.infos)
    return layer.compute(arrays, node.infos) if isinstance(layer, _MOVERS) else None
