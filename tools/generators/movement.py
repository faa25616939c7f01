"""Examples of the layers that move elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args

from gpuacc import layers as L
from gpuacc.graph import Layer, Shape
from gpuacc.layers.indexing import SCATTERINGS
from gpuacc.layers.layout import PadMode
from tools.generators.draw import Draw, Example, Generator
from tools.generators.elementwise import unary_of


def _by_shape(make: Callable[[Draw, Shape], Layer], least_rank: int = 0) -> Generator:
    def generator(d: Draw) -> Example:
        shape = d.shape(least_rank)
        return make(d, shape), [d.x(shape)]

    return generator


def _shuffled(d: Draw, values: Shape | range) -> Shape:
    return tuple(d.random.sample(values, len(values)))


def _slice(d: Draw, shape: Shape) -> Layer:
    begin = tuple(d.whole(0, n - 1) for n in shape)
    sizes = (d.pick((-1, d.whole(1, n - at))) for n, at in zip(shape, begin, strict=True))
    return L.Slice(begin, tuple(sizes))


def _strided_slice(d: Draw, shape: Shape) -> Layer:
    starts, stops = (tuple(d.pick((None, None, d.whole(-n, n))) for n in shape) for _ in range(2))
    return L.StridedSlice(starts, stops, tuple(d.pick((1, 1, 2, 3, -1, -2)) for _ in shape))


def _splitter(d: Draw, shape: Shape) -> Layer:
    length = shape[axis := d.axis(len(shape))]
    low, high = sorted(d.wholes(2, 0, length))
    return L.Splitter(axis, (low, high - low, length - high))


def _channel_shuffle(d: Draw, shape: Shape) -> Layer:
    length = shape[axis := d.axis(len(shape))]
    return L.ChannelShuffle(d.pick(n for n in range(1, 9) if length % n == 0), axis)


def _concat(d: Draw) -> Example:
    shape = d.shape(1)
    axis, make = d.whole(0, len(shape) - 1), d.pick((d.x, d.other))
    count = d.pick((1, 2, 3, 11))
    return L.Concat(axis), [
        make((*shape[:axis], d.size(), *shape[axis + 1 :])) for _ in range(count)
    ]


def _stack(d: Draw) -> Example:
    shape = d.shape(0, 5)
    return L.Stack(d.axis(len(shape) + 1)), [d.x(shape) for _ in range(d.whole(1, 4))]


def _broadcast_to(d: Draw) -> Example:
    shape = d.shape()
    return L.BroadcastTo(shape), [d.x(d.part_of(shape))]


def _gather(d: Draw) -> Example:
    shape = d.shape(1)
    shared = d.whole(0, axis := d.whole(0, len(shape) - 1))
    indices = d.indices(shape[:shared] + d.wholes(d.whole(0, 2), 1, 5), shape[axis])
    return L.Gather(axis, shared), [d.x(shape), indices]


def _gather_elements(d: Draw) -> Example:
    shape = d.shape(1)
    indices = d.indices(tuple(d.whole(1, n) for n in shape), shape[axis := d.axis(len(shape))])
    return L.GatherElements(axis), [d.x(shape), indices]


def _gather_nd(d: Draw) -> Example:
    shape = d.shape(1)
    shared = d.whole(0, len(shape) - 1)
    picks = (*shape[:shared], *d.wholes(d.whole(0, 2), 1, 5), d.whole(1, len(shape) - shared))
    return L.GatherNd(shared), [d.x(shape), d.indices(picks, min(shape[shared:]))]


def _scatter_nd(d: Draw) -> Example:
    shape, picks = d.shape(1), d.wholes(d.whole(0, 2), 1, 4)
    shared = d.whole(0, len(shape) - 1)
    picks, depth = shape[:shared] + picks, d.whole(1, len(shape) - shared)
    indices = d.indices((*picks, depth), min(shape[shared:]))
    inputs = [d.x(shape), indices, d.x(picks + shape[shared + depth :])]
    return L.ScatterNd(d.pick(SCATTERINGS), shared), inputs


def _passing(layer: Layer) -> Generator:
    return unary_of(lambda d: layer)


GENERATORS: dict[type[Layer], Generator] = {
    L.BroadcastTo: _broadcast_to,
    L.ChannelShuffle: _by_shape(_channel_shuffle, 1),
    L.Concat: _concat,
    L.Constant: _passing(L.Constant()),
    L.Debug: _passing(L.Debug(id)),
    L.Fill: lambda d: (L.Fill(d.shape()), [d.x((1,) * d.whole(0, 2))]),
    L.Gather: _gather,
    L.GatherElements: _gather_elements,
    L.GatherNd: _gather_nd,
    L.Input: _passing(L.Input()),
    L.MemCopy: _passing(L.MemCopy()),
    L.MemImport: _passing(L.MemImport()),
    L.Merge: lambda d: (
        L.Merge(),
        [x := d.x(d.shape()), d.tensor(x.shape, d.dtype, x.info.quantization)],
    ),
    L.Output: _passing(L.Output()),
    L.Pad: _by_shape(
        lambda d, shape: L.Pad(
            d.margins(len(shape), d.pick((1, 3)) if len(shape) < 5 else 1),
            mode=d.pick(get_args(PadMode)),
            value=d.pick((0, 1.5)),
        )
    ),
    L.Permute: _by_shape(lambda d, shape: L.Permute(_shuffled(d, range(len(shape))))),
    L.RankOf: _passing(L.RankOf()),
    L.Reshape: _by_shape(lambda d, shape: L.Reshape((-1, *_shuffled(d, shape)[2:]))),
    L.Reverse: _by_shape(lambda d, shape: L.Reverse(d.axes(len(shape)))),
    L.ScatterNd: _scatter_nd,
    L.ShapeOf: _passing(L.ShapeOf()),
    L.Slice: _by_shape(_slice),
    L.Splitter: _by_shape(_splitter, 1),
    L.Stack: _stack,
    L.StridedSlice: _by_shape(_strided_slice),
    L.Switch: lambda d: (L.Switch(), [d.x(d.shape()), d.tensor((), bool)]),
    L.Tile: _by_shape(lambda d, shape: L.Tile(d.wholes(len(shape), 1, 2))),
    L.Transpose: _by_shape(lambda d, shape: L.Transpose(_shuffled(d, range(len(shape))))),
}
