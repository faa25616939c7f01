"""The table from TFLite operators to layers. Each family of operators has its part of it."""

from gpuacc.frontends.tflite import (
    arithmetic,
    conversions,
    detection,
    images,
    indexing,
    random,
    recurrent,
    reductions,
    shapes,
    spectra,
    weighted,
)
from gpuacc.frontends.tflite.checks import CHECKS
from gpuacc.frontends.tflite.operation import Converter
from gpuacc.frontends.validation import with_checks

_UNCHECKED: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **conversions.CONVERTERS,
    **detection.CONVERTERS,
    **images.CONVERTERS,
    **indexing.CONVERTERS,
    **random.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **shapes.CONVERTERS,
    **spectra.CONVERTERS,
    **weighted.CONVERTERS,
}
CONVERTERS = with_checks(_UNCHECKED, CHECKS)
