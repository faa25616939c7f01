"""The table from ONNX operators to converters, gathered from their families."""

from gpuacc.frontends.onnx import (
    constants,
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    indexing,
    noise,
    normalization,
    pooling,
    products,
    quantization,
    reductions,
    resize,
    sampling,
    selection,
    shapes,
    signals,
)
from gpuacc.frontends.onnx.operation import Converter

CONVERTERS: dict[str, Converter] = {
    **constants.CONVERTERS,
    **control.CONVERTERS,
    **convolution.CONVERTERS,
    **detection.CONVERTERS,
    **einsum.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **noise.CONVERTERS,
    **normalization.CONVERTERS,
    **pooling.CONVERTERS,
    **products.CONVERTERS,
    **quantization.CONVERTERS,
    **reductions.CONVERTERS,
    **resize.CONVERTERS,
    **sampling.CONVERTERS,
    **selection.CONVERTERS,
    **shapes.CONVERTERS,
    **signals.CONVERTERS,
}
