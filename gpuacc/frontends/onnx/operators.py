"""The table from ONNX operators to converters, gathered from their families."""

from gpuacc.frontends.onnx import (
    bert,
    channels_last,
    constants,
    contrib_quantized,
    control,
    convolution,
    detection,
    diffusion,
    einsum,
    elementwise,
    experimental,
    fused,
    indexing,
    matmul,
    nchwc,
    normalization,
    optionals,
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
    **channels_last.CONVERTERS,
    **constants.CONVERTERS,
    **convolution.CONVERTERS,
    **detection.CONVERTERS,
    **contrib_quantized.CONVERTERS,
    **diffusion.CONVERTERS,
    **einsum.CONVERTERS,
    **elementwise.CONVERTERS,
    **experimental.CONVERTERS,
    **fused.CONVERTERS,
    **indexing.CONVERTERS,
    **random.CONVERTERS,
    **nchwc.CONVERTERS,
    **normalization.CONVERTERS,
    **optionals.CONVERTERS,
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
ONLY_CHECKED = CHECKS.keys() - _UNCHECKED.keys()
"""These are still expanded from their function bodies."""
