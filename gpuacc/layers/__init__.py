"""The layers, one module per family. Each knows its rules, its output and its meaning in NumPy."""

from gpuacc.layers.activation import Activation
from gpuacc.layers.arithmetic import ElementwiseBinary
from gpuacc.layers.conversion import Cast, Dequantize, Quantize
from gpuacc.layers.convolution import Convolution2d, DepthwiseConvolution2d
from gpuacc.layers.dense import FullyConnected
from gpuacc.layers.layout import Concat, Pad, Reshape, Transpose
from gpuacc.layers.normalization import BatchNormalization
from gpuacc.layers.pooling import Pooling2d
from gpuacc.layers.reduction import Reduce
from gpuacc.layers.resize import Resize
from gpuacc.layers.softmax import Softmax

__all__ = [
    "Activation",
    "BatchNormalization",
    "Cast",
    "Concat",
    "Convolution2d",
    "DepthwiseConvolution2d",
    "Dequantize",
    "ElementwiseBinary",
    "FullyConnected",
    "Pad",
    "Pooling2d",
    "Quantize",
    "Reduce",
    "Reshape",
    "Resize",
    "Softmax",
    "Transpose",
]
