"""Layers that several tests run under different schedules and drivers."""

from collections import Counter

import numpy as np

from gpuacc.layers import (
    BlockFullyConnected,
    Convolution2d,
    DepthwiseConvolution2d,
    FullyConnected,
    Gru,
    HeatmapMaxKeypoint,
    InstanceNormalization,
    LayerNormalization,
    Lstm,
    Reduce,
    Reshape,
    Rnn,
    RoiAlign,
    RoiPooling,
    Softmax,
    Transpose,
)
from tests.support.cases import I8, U8, Cases
from tests.support.schedules import (
    HalvedCases,
)

SAME = ((1, 1), (1, 1))


def hidden(t, y):
    """Makes the last case's result an inner tensor."""
    t.net.outputs.popitem()
    return y


def expansions(dtype, qparams, few=False):
    t, each = Cases(), {"per_channel": dtype == "int8"}
    for image, filters, first, taps, second in [
        ((2, 5, 13, 6), (16, 1, 1, 6), {}, (3, 3), {"padding": SAME, "clamp": (0, 6)}),
        ((1, 9, 8, 3), (16, 3, 3, 3), {"stride": (2, 2), "padding": SAME}, (2, 3), {}),
        (
            (1, 17, 6, 21),
            (96, 1, 1, 21),
            {},
            (5, 5),
            {"stride": (2, 2), "padding": ((1, 2), (6, 2))},
        ),
        ((1, 11, 7, 8), (32, 1, 1, 8), {}, (1, 2), {"stride": (3, 4), "padding": ((4, 0), (0, 3))}),
    ][: 2 if few else None]:
        x = t.input(image, dtype, qparams)
        x = hidden(t, t.weighted(Convolution2d, x, filters, clamp=(0, np.inf), **first, **each))
        t.weighted(DepthwiseConvolution2d, x, (1, *taps, filters[0]), **second, **each)
    return t


TYPES = {"float32": None, "uint8": U8, "int8": I8}


def gemms(dtype="float32", depth=None):
    """No size is a multiple of a tile or of a chunk."""
    t = HalvedCases() if dtype == "halved" else Cases()
    dtype = dtype if dtype in TYPES else "float32"
    depth, each = depth or (24 if dtype == "float32" else 68), {"per_channel": dtype == "int8"}
    x = t.input((1, 3, 5, 2 * depth), dtype, TYPES[dtype])
    t.weighted(Convolution2d, x, (18, 2, 3, depth), groups=2, padding=SAME, stride=(1, 2), **each)
    t.weighted(FullyConnected, t.input((37, depth), dtype, TYPES[dtype]), (70, depth), **each)
    return t


def viewed_layers(dtype="float32"):
    """Each input fills several rows of a 2D image, and tiles cross the rows."""
    t = HalvedCases() if dtype == "halved" else Cases()
    dtype = dtype if dtype in TYPES else "float32"
    depth, each = 8 if dtype == "float32" else 32, {"per_channel": dtype == "int8"}
    x = t.input((2, 3, 8, 2 * depth), dtype, TYPES[dtype])
    t.weighted(Convolution2d, x, (10, 2, 3, depth), groups=2, padding=SAME, stride=(1, 2), **each)
    t.weighted(Convolution2d, x, (5, 2, 1, 2 * depth), **each)
    t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 2 * depth), padding=SAME, **each)
    t.weighted(FullyConnected, t.input((96, depth), dtype, TYPES[dtype]), (7, depth), **each)
    return t


def reductions():
    t = Cases()
    t.case(Softmax(), t.input((2, 1031)))
    t.case(LayerNormalization(), t.input((3, 700)))
    t.case(Reduce("mean", (1,)), t.input((1, 301, 8), "uint8", U8))
    return t


BOXES = np.float32(
    [[1.3, 2.1, 15.2, 11.7], [-7, -5.1, 8.3, 6], [9.1, 3.2, 31, 23], [4, 4, 4.3, 4.2], [9, 8, 3, 2]]
)


def wild_regions(t):
    x = t.input((2, 3, 4, 5))
    boxes = t.fed(np.float32([[0, 0, 2, 2], [0, 0, 2, 2], [np.nan, 0, np.inf, 2], [1e30] * 4]))
    images = t.fed(np.int32([-1, 2, 0, 1]))
    for layer in (RoiAlign((2, 2)), RoiPooling((2, 2))):
        t.case(layer, x, boxes, images)
    # Peaks on every border, and one heatmap that is flat.
    heatmaps = np.float32(t.random.standard_normal((4, 3, 3, 5)) * (np.arange(5) > 0))
    t.case(HeatmapMaxKeypoint(), t.fed(heatmaps), t.fed(BOXES[:4]))


def recurrent_case(t, layer, steps, batch, units, cells=None, dtype="float32"):
    """Weights are small, so that errors do not grow from step to step."""
    widths, depth = (units, cells or units)[: len(layer.states)], 3
    x = t.input((steps, batch, depth) if layer.time_major else (batch, steps, depth), dtype)
    states = [t.input((batch, width), dtype) for width in widths]
    weights = [
        t.net.constant((t.random.standard_normal(shape) / np.sqrt(shape[-1])).astype(dtype))
        for shape in layer.shapes(depth, units, widths[-1]).values()
    ]
    lengths = [t.fed(np.arange(batch, dtype=np.int32) * 2 % (steps + 1))] if layer.masked else []
    t.case(layer, x, *states, *weights, *lengths)


def sequences():
    t = Cases()
    projected = Lstm(peephole=True, projection=True, projection_clip=0.4, coupled="input")
    recurrent_case(t, projected, steps=3, batch=2, units=5, cells=18)
    recurrent_case(t, Lstm(reverse=True, masked=True, cell_clip=1), steps=4, batch=3, units=6)
    recurrent_case(t, Gru(time_major=False, masked=True), steps=3, batch=9, units=17)
    recurrent_case(t, Rnn(gate_clip=0.7), steps=2, batch=1, units=3)
    return t


def attention_case(t, layer, sizes, bias=None):
    batch, groups, sharing, queries, keys, depth, width = sizes
    shapes = (groups * sharing, queries, depth), (groups, keys, depth), (groups, keys, width)
    operands = [t.input((batch, *shape)) for shape in shapes]
    return t.case(layer, *operands, *[t.input(bias)] if bias else [])


def block_case(t, rows, units, blocks, size=32, bits=4, zeros=False):
    """Each 16 inputs are whole numbers and one is 127, so that rounding them to bytes is exact."""
    x = t.random.integers(-127, 128, (rows, blocks * size)).astype("f4")
    x[:, ::16] = 127
    tables = [t.constant((units, blocks))]
    tables += [t.net.constant(t.random.integers(0, 2**bits, (units, blocks), "u1"))] * zeros
    packed = t.constant((units, blocks, size * bits // 8), "uint8")
    return t.case(BlockFullyConnected(bits=bits, may_round_input=True), t.fed(x), packed, *tables)


def labels(kernels):
    """Counts kernels by their names, without the hashes."""
    return Counter(kernel.name.rpartition("_")[0] for kernel in kernels)


def group_normalized(t, image, groups):
    """Normalizes an NHWC image in the way that a file spells it out."""
    planes = t.add(Transpose((0, 3, 1, 2)), image)
    rows = t.add(Reshape((image.shape[0], groups, -1)), planes)
    return t.case(Reshape(planes.shape), t.add(LayerNormalization(axis=2), rows))


def summaries():
    """The last piece of each image is short, and the channels leave a tail of a vector."""
    t = Cases()
    t.case(
        InstanceNormalization(), t.input((2, 7, 11, 19), "float16"), t.constant((19,), "float16")
    )
    group_normalized(t, t.input((2, 9, 9, 24)), 3)
    group_normalized(t, t.input((1, 3, 2, 6)), 2)
    for x in (t.input((3, 7)), t.input((3, 16)), t.input((3, 2768))):
        t.case(Reduce("min", (0, 1)), x)
        t.case(Reduce("max", (1, 0), keep_dims=True), x)
    return t
