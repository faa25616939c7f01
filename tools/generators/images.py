"""Examples of the layers that have weights, or that work on images and boxes."""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from gpuacc import layers as L
from gpuacc.graph import Layer, Shape, Tensor
from gpuacc.layers import pooling, resize
from gpuacc.layers.spatial import Layout, Spatial
from gpuacc.layers.weighted import Weighted
from tools.generators.draw import Draw, Example, Generator


def _layout(d: Draw) -> Layout:
    return d.pick(("NHWC", "NCHW"))


def _images(d: Draw, layer: Spatial, channels: int | None = None, block: Shape = (1, 1)) -> Tensor:
    height, width = (d.whole(1, 9) * n for n in block)
    shape = d.whole(1, 3), height, width, d.size() if channels is None else channels
    return d.x(layer.own_shape(shape))


def _window(d: Draw, rank: int = 2) -> dict[str, Any]:
    steps = {name: d.wholes(rank, 1, d.pick((1, 3))) for name in ("stride", "dilation")}
    return steps | {"padding": d.margins(rank, d.pick((0, 2)))}


def _ending(d: Draw) -> dict[str, Any]:
    return {"clamp": d.clamp(), "output": d.quantization(4)}


def _weighted(d: Draw, layer: Weighted, x: Tensor, shape: Shape) -> Example:
    """Adds random weights, and sometimes a bias, of types that fit the input's."""
    filters = shape[layer.filter_axis]
    if not d.is_quantized:
        return layer, [x, d.x(shape), d.x((filters,))][: d.whole(2, 3)]
    if d.type_name == "QAsymmU8":
        weights = d.x(shape, d.quantization(0.2))
    else:
        weights = d.tensor(shape, np.int8, d.per_axis(d.pick((1, filters)), layer.filter_axis))
    if d.type_name == "QSymmS8":
        x = d.tensor(x.shape, np.int8, d.qparams)
    bias = d.reals((filters,), -3000, 3000, d.pick(("int32", f"int{32 * d.dtype.itemsize}")))
    return layer, [x, weights, bias][: d.whole(2, 3)]


def _convolution(kind: type[L.Convolution2d]) -> Generator:
    def generator(d: Draw) -> Example:
        groups, depth = d.pick((1, 1, 2, 3)), d.size()
        layer = kind(groups=groups, layout=_layout(d), **_window(d), **_ending(d))
        shape = layer.own_shape((groups * d.size(), *d.wholes(2, 1, 3), depth))
        return _weighted(d, layer, _images(d, layer, groups * depth), shape)

    return generator


def _depthwise(d: Draw) -> Example:
    layer, channels = (
        L.DepthwiseConvolution2d(layout=_layout(d), **_window(d), **_ending(d)),
        d.size(),
    )
    shape = 1, *d.wholes(2, 1, 4), channels * d.pick((1, 1, 2, 3))
    return _weighted(d, layer, _images(d, layer, channels), shape)


def _convolution3d(d: Draw) -> Example:
    layer, depth = L.Convolution3d(**_window(d, 3), **_ending(d)), d.size()
    x = d.x((d.whole(1, 2), *d.wholes(3, 1, 6), depth))
    return _weighted(d, layer, x, (d.size(), *d.wholes(3, 1, 3), depth))


def _fully_connected(d: Draw) -> Example:
    x = d.x(d.shape(1))
    return _weighted(d, L.FullyConnected(**_ending(d)), x, (d.size(), x.shape[-1]))


def _pooling(d: Draw, rank: int) -> dict[str, Any]:
    method, size = d.pick(get_args(pooling.PoolingMethod)), d.wholes(rank, 1, 3)
    return {
        "method": method,
        "size": size,
        **_window(d, rank),
        **d.flags("count_padding", "ceil_mode"),
    }


def _on_images(d: Draw, layer: Spatial, **shape: Any) -> Example:
    return layer, [_images(d, layer, **shape)]


def _resize(d: Draw) -> Example:
    layer = L.Resize(
        d.pick(get_args(resize.ResizeMethod)),
        d.wholes(2, 1, 12),
        coordinates=d.pick(get_args(resize.Coordinates)),
        rounding=d.pick(resize.ROUNDINGS),
        layout=_layout(d),
    )
    return _on_images(d, layer)


def _instance_normalization(d: Draw) -> Example:
    layer, channels = L.InstanceNormalization(layout=_layout(d), epsilon=1e-2), d.size()
    affine = [d.x(d.pick(((), (channels,)))) for _ in range(d.whole(0, 2))]
    return layer, [_images(d, layer, channels), *affine]


def _depth_to_space(d: Draw) -> Example:
    layer = L.DepthToSpace(d.whole(1, 3), interleaved=d.flag(), layout=_layout(d))
    return _on_images(d, layer, channels=layer.block**2 * d.whole(1, 5))


def _space_to_depth(d: Draw) -> Example:
    layer = L.SpaceToDepth(d.whole(1, 3), layout=_layout(d))
    return _on_images(d, layer, block=(layer.block,) * 2)


def _space_to_batch(d: Draw) -> Example:
    block = d.wholes(2, 1, 3)
    margins = tuple((before := d.whole(0, 2), -before % n) for n in block)
    return _on_images(d, L.SpaceToBatchNd(block, margins, layout=_layout(d)), block=block)


def _batch_to_space(d: Draw) -> Example:
    layer = L.BatchToSpaceNd(d.wholes(2, 1, 3), d.margins(2, 1), layout=_layout(d))
    shape = math.prod(layer.block) * d.whole(1, 2), *d.wholes(2, 1, 5), d.size()
    return layer, [d.x(layer.own_shape(shape))]


def _regions(d: Draw, layer: Spatial) -> Example:
    count = d.whole(1, 5)
    return layer, [_images(d, layer), d.reals((count, 4), -1, 10), d.indices((count,), 1)]


def _roi_align(d: Draw) -> Example:
    options = d.flags("half_pixel", "zeros_outside")
    options["method"] = d.pick(("average", "max"))
    layer = L.RoiAlign(d.wholes(2, 1, 3), samples=d.wholes(2, 0, 2), layout=_layout(d), **options)
    return _regions(d, layer)


def _heatmaps(d: Draw) -> Example:
    count, side = d.whole(1, 3), d.whole(2, 6)
    return L.HeatmapMaxKeypoint(), [d.x((count, side, side, d.size())), d.reals((count, 4), 0, 9)]


def _boxes(layer: Layer, *shapes: Shape) -> Generator:
    return lambda d: (layer, [d.x(shape) for shape in shapes])


GENERATORS: dict[type[Layer], Generator] = {
    L.BatchToSpaceNd: _batch_to_space,
    L.BoxWithNmsLimit: lambda d: (
        L.BoxWithNmsLimit(threshold=0),
        [d.x((6, 3)), d.x((6, 12)), d.reals((6,), 0, 1, "int32")],
    ),
    L.Convolution2d: _convolution(L.Convolution2d),
    L.Convolution3d: _convolution3d,
    L.DepthToSpace: _depth_to_space,
    L.DepthwiseConvolution2d: _depthwise,
    L.DetectionPostProcess: _boxes(
        L.DetectionPostProcess(limit=3, overlap=0.5), (2, 9, 4), (2, 9, 3), (9, 4)
    ),
    L.FullyConnected: _fully_connected,
    L.HeatmapMaxKeypoint: _heatmaps,
    L.InstanceNormalization: _instance_normalization,
    L.LshProjection: lambda d: (
        L.LshProjection("dense"),
        [d.reals((3, 2), 0, 1), d.x(d.shape(1, 2))],
    ),
    L.Multinomial: lambda d: (L.Multinomial(5), [d.x(d.shape(2, 2)), d.tensor((2,), "int32")]),
    L.NonMaxSuppression: _boxes(L.NonMaxSuppression(limit=3, overlap=0.5), (2, 9, 4), (2, 3, 9)),
    L.Pooling2d: lambda d: _on_images(
        d, L.Pooling2d(**_pooling(d, 2), clamp=d.clamp(), layout=_layout(d))
    ),
    L.Pooling3d: lambda d: (L.Pooling3d(**_pooling(d, 3)), [d.x((*d.wholes(4, 1, 5), d.size()))]),
    L.Resize: _resize,
    L.RoiAlign: _roi_align,
    L.RoiPooling: lambda d: _regions(d, L.RoiPooling(d.wholes(2, 1, 3), layout=_layout(d))),
    L.SelectDetections: _boxes(L.SelectDetections(limit=3, overlap=0.5), (2, 9, 4), (2, 9, 3)),
    L.SelectProposals: _boxes(L.SelectProposals(overlap=0.5), (2, 9, 4), (2, 9), (2, 2)),
    L.SpaceToBatchNd: _space_to_batch,
    L.SpaceToDepth: _space_to_depth,
    L.TransposeConvolution2d: _convolution(L.TransposeConvolution2d),
}
