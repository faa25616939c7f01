"""The layers, one module per family. Each checks its inputs, infers outputs and runs in NumPy."""

from gpuacc.layers.activation import Activation
from gpuacc.layers.arithmetic import ElementwiseBinary
from gpuacc.layers.attention import Attention, RotaryEmbedding
from gpuacc.layers.bits import Bitcast
from gpuacc.layers.blocks import BlockFullyConnected, DequantizeBlocks
from gpuacc.layers.conversion import Cast, Dequantize, Quantize
from gpuacc.layers.convolution import Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d
from gpuacc.layers.dense import BatchMatMul, FullyConnected
from gpuacc.layers.detection import DetectionPostProcess, SelectDetections, SelectProposals
from gpuacc.layers.fake_quantization import FakeQuantization
from gpuacc.layers.hashing import LshProjection, Multinomial
from gpuacc.layers.identity import Constant, Debug, Input, MemCopy, MemImport, Output
from gpuacc.layers.indexing import Gather, GatherElements, GatherNd, ScatterNd
from gpuacc.layers.integer_lstm import QLstm, QuantizedLstm
from gpuacc.layers.keypoints import HeatmapMaxKeypoint
from gpuacc.layers.layout import Concat, Pad, Reshape, Transpose
from gpuacc.layers.logic import Comparison, LogicalBinary, Prelu, Select
from gpuacc.layers.narrow_lstm import NarrowLstm
from gpuacc.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    Normalization,
    RmsNormalization,
)
from gpuacc.layers.opaque import PreCompiled, StandIn
from gpuacc.layers.ordering import ArgMinMax, CumSum, TopK
from gpuacc.layers.pooling import Pooling2d
from gpuacc.layers.recurrent import Gru, Lstm, Rnn
from gpuacc.layers.reduction import Reduce
from gpuacc.layers.regions import RoiAlign, RoiPooling
from gpuacc.layers.resize import Resize
from gpuacc.layers.shapes import Fill, RankOf, ShapeOf
from gpuacc.layers.shuffles import (
    BatchToSpaceNd,
    ChannelShuffle,
    DepthToSpace,
    Permute,
    SpaceToBatchNd,
    SpaceToDepth,
)
from gpuacc.layers.slicing import BroadcastTo, Reverse, Slice, Splitter, Stack, StridedSlice, Tile
from gpuacc.layers.softmax import LogSoftmax, Softmax
from gpuacc.layers.suppression import BoxWithNmsLimit, NonMaxSuppression
from gpuacc.layers.svdf import Svdf
from gpuacc.layers.switch import Merge, Switch
from gpuacc.layers.unary import ElementwiseUnary
from gpuacc.layers.validation import Require
from gpuacc.layers.volumes import Convolution3d, Pooling3d

__all__ = [
    "Activation",
    "ArgMinMax",
    "Attention",
    "BatchMatMul",
    "BatchNormalization",
    "BatchToSpaceNd",
    "Bitcast",
    "BlockFullyConnected",
    "BoxWithNmsLimit",
    "BroadcastTo",
    "Cast",
    "ChannelShuffle",
    "Comparison",
    "Concat",
    "Constant",
    "Convolution2d",
    "Convolution3d",
    "CumSum",
    "Debug",
    "DepthToSpace",
    "DepthwiseConvolution2d",
    "Dequantize",
    "DequantizeBlocks",
    "DetectionPostProcess",
    "ElementwiseBinary",
    "ElementwiseUnary",
    "FakeQuantization",
    "Fill",
    "FullyConnected",
    "Gather",
    "GatherElements",
    "GatherNd",
    "Gru",
    "HeatmapMaxKeypoint",
    "Input",
    "InstanceNormalization",
    "L2Normalization",
    "LayerNormalization",
    "LogSoftmax",
    "LogicalBinary",
    "LshProjection",
    "Lstm",
    "MemCopy",
    "MemImport",
    "Merge",
    "Multinomial",
    "NarrowLstm",
    "NonMaxSuppression",
    "Normalization",
    "Output",
    "Pad",
    "Permute",
    "Pooling2d",
    "Pooling3d",
    "PreCompiled",
    "Prelu",
    "QLstm",
    "Quantize",
    "QuantizedLstm",
    "RankOf",
    "Reduce",
    "Require",
    "Reshape",
    "Resize",
    "Reverse",
    "RmsNormalization",
    "Rnn",
    "RoiAlign",
    "RoiPooling",
    "RotaryEmbedding",
    "ScatterNd",
    "Select",
    "SelectDetections",
    "SelectProposals",
    "ShapeOf",
    "Slice",
    "Softmax",
    "SpaceToBatchNd",
    "SpaceToDepth",
    "Splitter",
    "Stack",
    "StandIn",
    "StridedSlice",
    "Svdf",
    "Switch",
    "Tile",
    "TopK",
    "Transpose",
    "TransposeConvolution2d",
]
