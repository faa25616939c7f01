"""Networks whose kernels a GPU may merge. No size is a multiple of a tile."""

import numpy as np

from gpuacc.backends.opencl.compiler.choices import Apart, keeping_apart
from gpuacc.backends.opencl.compiler.target import best_guess
from gpuacc.layers import (
    Activation,
    Concat,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    InstanceNormalization,
    Pooling2d,
    Reduce,
    Resize,
    Reverse,
    Transpose,
)
from tests.support.cases import Cases
from tests.support.kernel_cases import SAME, TYPES, group_normalized
from tests.support.schedules import HalvedCases, preferring

ADD, MUL = ElementwiseBinary("add"), ElementwiseBinary("mul")
MERGING = preferring(lambda s: not isinstance(s, Apart))
APART = keeping_apart(best_guess)


def merging_by(path):
    """A chooser that takes every fusion of one kind, and no other."""
    own = preferring(lambda s: path in s.fast_paths)
    return lambda problem, candidates: own(problem, [APART(problem, candidates), *candidates])


def _cases(dtype):
    return HalvedCases() if dtype == "halved" else Cases()


def _inner(t, layer_class, x, shape, **options):
    """A weighted layer whose result is no output, and keeps the size of its input's values."""
    if x.info.quantization:
        y = t.weighted(layer_class, x, shape, per_channel=x.info.dtype == np.int8, **options)
        t.net.outputs.popitem()
        return y
    filters = shape[layer_class.filter_axis]
    weights = t.random.standard_normal(shape, np.float32) * (filters / np.prod(shape)) ** 0.5
    weights = t.net.constant(weights.astype(np.float32))
    return t.add(layer_class(**options), x, weights, t.constant((filters,)))


def _checked(t, x):
    """A pooling parts `x` from the host, so that it may be stored as float16."""
    t.case(Pooling2d("max", (1, 1)), x) if isinstance(t, HalvedCases) else t.case(Concat(0), x)


def _image(t, shape, dtype="float32"):
    """An input that lies in memory, and not in a kernel that could be merged."""
    x = t.input(shape, dtype if dtype in TYPES else "float32", TYPES.get(dtype))
    return t.add(Pooling2d("max", (1, 1)), x) if isinstance(t, HalvedCases) else x


def patches(dtype="float32", few=False):
    t = _cases(dtype)
    for image, filters, taps, options in [
        ((2, 5, 7, 8), 12, (3, 3), {"padding": SAME, "clamp": (0, 6)}),
        ((1, 35, 3, 3), 4, (3, 2), {"stride": (2, 1), "padding": ((0, 1), (1, 0))}),
        ((1, 37, 41, 6), 40, (5, 5), {"stride": (2, 2), "padding": ((1, 2), (6, 2))}),
        ((1, 43, 38, 4), 20, (2, 3), {"dilation": (2, 3), "padding": ((4, 0), (0, 3))}),
    ][: 2 if few else None]:
        x = _inner(
            t, Convolution2d, _image(t, image, dtype), (filters, 1, 1, image[3]), clamp=(0, 9)
        )
        _checked(t, _inner(t, DepthwiseConvolution2d, x, (1, *taps, filters), **options))
    return t


def separables(dtype="float32"):
    t = _cases(dtype)
    for image, filters, options in [
        ((2, 3, 8, 8), 10, {"padding": SAME}),
        ((1, 6, 11, 36), 16, {"stride": (2, 2), "padding": ((0, 1), (1, 0)), "clamp": (0, 6)}),
    ]:
        x = _inner(t, DepthwiseConvolution2d, _image(t, image), (1, 3, 3, image[3]), **options)
        y = _inner(t, Convolution2d, x, (filters, 1, 1, image[3]))
        _checked(t, t.add(ADD, y, t.input((filters,))))
    return t


def computed_inputs(dtype="float32"):
    """A photo in NCHW, a scaled image, and a larger one."""
    t = _cases(dtype)
    photo = t.add(Transpose((0, 2, 3, 1)), _image(t, (2, 3, 7, 9)))
    _checked(t, _inner(t, Convolution2d, photo, (10, 3, 3, 3), stride=(2, 2), padding=SAME))
    scaled = t.add(MUL, t.add(Reverse((1,)), _image(t, (2, 3, 5, 40))), t.input((2, 1, 1, 40)))
    _checked(t, _inner(t, Convolution2d, scaled, (7, 1, 1, 40)))
    larger = t.add(Resize("bilinear", (5, 7), coordinates="half_pixel"), _image(t, (1, 3, 4, 6)))
    _checked(t, _inner(t, Convolution2d, larger, (12, 1, 1, 6)))
    return t


def excitations(dtype="float32"):
    t = _cases(dtype)
    for shape, operation, widths in [
        ((2, 5, 7, 24), "mean", (6, 24)),
        ((1, 3, 2, 7), "max", (72,)),
    ]:
        x = t.add(Reduce(operation, (1, 2), keep_dims=True), _image(t, shape))
        for width in widths:
            x = _inner(t, Convolution2d, x, (width, 1, 1, x.shape[3]))
            x = t.add(Activation("tanh"), x)
        _checked(t, x)
    x = _image(t, (1, 1, 3, 12))
    for width in (20, 5):
        x = _inner(t, FullyConnected, x, (width, x.shape[-1]), clamp=(-1, 1))
    _checked(t, x)
    return t


def siblings(dtype="float32"):
    """Three heads that end alike, of which one is concatenated, and one that ends otherwise."""
    t = _cases(dtype)
    x, heads = _image(t, (2, 3, 5, 6)), []
    for filters in (8, 20, 4):
        y = _inner(t, Convolution2d, x, (filters, 3, 3, 6), padding=SAME)
        heads.append(t.add(MUL, y, t.add(Activation("sigmoid"), y)))
    other = _inner(t, Convolution2d, x, (4, 3, 3, 6), padding=SAME)
    for y in (*heads[:2], t.add(Concat(3), heads[2], t.add(Activation("relu"), other))):
        t.case(Pooling2d("max", (2, 2)), y)
    return t


def normalizations(dtype="float32"):
    t = _cases(dtype)
    first = _inner(t, Convolution2d, _image(t, (1, 21, 25, 4)), (24, 1, 1, 4))
    group_normalized(t, first, 3)
    second = _inner(t, Convolution2d, _image(t, (2, 16, 20, 4)), (12, 1, 1, 4), clamp=(-3, 3))
    t.case(InstanceNormalization(), second)
    return t


FUSIONS = {
    "gemm_depthwise": (patches, 4),
    "depthwise_gemm": (separables, 2),
    "computed_input": (computed_inputs, 3),
    "small_gemms": (excitations, 4),
    "joined_convolutions": (siblings, 2),
    "stored_moments": (normalizations, 2),
}
"""By each fusion's fast path: its cases, and the launches that it saves in them."""
