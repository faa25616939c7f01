"""The table from ONNX operators to converters, gathered from their families."""

from gpuacc.frontends.onnx import (
    bert,
    constants,
    contrib_quantized,
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    indexing,
    matmul,
    normalization,
    pooling,
    qlinear,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
)
from gpuacc.frontends.onnx.checks import CHECKS
from gpuacc.frontends.onnx.operation import Converter
from gpuacc.frontends.validation import with_checks

_UNCHECKED: dict[str, Converter] = {
    **bert.CONVERTERS,
    **constants.CONVERTERS,
    **convolution.CONVERTERS,
    **detection.CONVERTERS,
    **contrib_quantized.CONVERTERS,
    **einsum.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **random.CONVERTERS,
    **normalization.CONVERTERS,
    **pooling.CONVERTERS,
    **matmul.CONVERTERS,
    **qlinear.CONVERTERS,
    **quantization.CONVERTERS,
    **reductions.CONVERTERS,
    **resize.CONVERTERS,
    **sampling.CONVERTERS,
    **selection.CONVERTERS,
    **recurrent.CONVERTERS,
    **sequences.CONVERTERS,
    **shapes.CONVERTERS,
    **signals.CONVERTERS,
}
# A fault in a subgraph is not one of the condition that led to it.
CONVERTERS = with_checks(_UNCHECKED, CHECKS) | control.CONVERTERS
