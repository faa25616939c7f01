"""The layers, one module per family. Each knows its rules, its output and its meaning in NumPy."""

from gpuacc.layers.activation import Activation
from gpuacc.layers.arithmetic import ElementwiseBinary
from gpuacc.layers.conversion import Cast, Dequantize, Quantize
from gpuacc.layers.convolution import Convolution2d, DepthwiseConvolution2d
from gpuacc.layers.dense import FullyConnected
from gpuacc.layers.detection import DetectionPostProcess, SelectDetections, SelectProposals
from gpuacc.layers.layout import Concat, Pad, Reshape, Transpose
from gpuacc.layers.normalization import BatchNormalization
from gpuacc.layers.pooling import Pooling2d
from gpuacc.layers.reduction import Reduce
from gpuacc.layers.regions import RoiAlign, RoiPooling
from gpuacc.layers.resize import Resize
from gpuacc.layers.softmax import Softmax
from gpuacc.layers.suppression import BoxWithNmsLimit, NonMaxSuppression

__all__ = [
    "Activation",
    "BatchNormalization",
    "BoxWithNmsLimit",
    "Cast",
    "Concat",
    "Convolution2d",
    "DepthwiseConvolution2d",
    "Dequantize",
    "DetectionPostProcess",
    "ElementwiseBinary",
    "FullyConnected",
    "NonMaxSuppression",
    "Pad",
    "Pooling2d",
    "Quantize",
    "Reduce",
    "Reshape",
    "Resize",
    "RoiAlign",
    "RoiPooling",
    "SelectDetections",
    "SelectProposals",
    "Softmax",
    "Transpose",
]
