"""Arm NN's names for layers. `LAYERS[name]` takes the options that the name leaves open."""

from __future__ import annotations

from functools import partial
from typing import Any

from ml_dtypes import bfloat16

from gpuacc import layers

_SAME_NAME = """
    Activation ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd BroadcastTo Cast
    ChannelShuffle Comparison Concat Constant Convolution2d Convolution3d Debug DepthToSpace
    Dequantize DetectionPostProcess ElementwiseUnary FakeQuantization Fill FullyConnected Gather
    GatherNd Input InstanceNormalization L2Normalization LogSoftmax LogicalBinary Lstm MemCopy
    MemImport Merge Normalization Output Pad Permute Pooling2d Pooling3d PreCompiled Prelu QLstm
    Quantize QuantizedLstm Reduce Reshape Resize ScatterNd Slice Softmax SpaceToBatchNd SpaceToDepth
    Splitter Stack StandIn StridedSlice Switch Tile Transpose TransposeConvolution2d
"""

LAYERS: dict[str, partial[Any]] = {
    **{name: partial(getattr(layers, name)) for name in _SAME_NAME.split()},
    "Abs": partial(layers.ElementwiseUnary, function="abs"),
    "Addition": partial(layers.ElementwiseBinary, operation="add"),
    "ConvertBf16ToFp32": partial(layers.Cast, dtype="float32"),
    "ConvertFp16ToFp32": partial(layers.Cast, dtype="float32"),
    "ConvertFp32ToBf16": partial(layers.Cast, dtype=bfloat16.__name__),
    "ConvertFp32ToFp16": partial(layers.Cast, dtype="float16"),
    "DepthwiseConvolution": partial(layers.DepthwiseConvolution2d),
    "DilatedDepthwiseConvolution": partial(layers.DepthwiseConvolution2d),
    "Division": partial(layers.ElementwiseBinary, operation="div"),
    "Equal": partial(layers.Comparison, operation="equal"),
    "Floor": partial(layers.ElementwiseUnary, function="floor"),
    "Greater": partial(layers.Comparison, operation="greater"),
    "Maximum": partial(layers.ElementwiseBinary, operation="max"),
    "Mean": partial(layers.Reduce, operation="mean"),
    "Merger": partial(layers.Concat),
    "Minimum": partial(layers.ElementwiseBinary, operation="min"),
    "Multiplication": partial(layers.ElementwiseBinary, operation="mul"),
    "Rank": partial(layers.RankOf),
    "ResizeBilinear": partial(layers.Resize, method="bilinear"),
    "ReverseV2": partial(layers.Reverse),
    "Rsqrt": partial(layers.ElementwiseUnary, function="rsqrt"),
    "Shape": partial(layers.ShapeOf),
    "Subtraction": partial(layers.ElementwiseBinary, operation="sub"),
    "UnidirectionalSequenceLstm": partial(layers.Lstm),
}
