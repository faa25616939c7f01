"""The table from NNAPI operations to layers."""

from gpuacc.frontends.nnapi import arithmetic, detection, images, lookups, recurrent, shapes
from gpuacc.frontends.nnapi.checks import CHECKS
from gpuacc.frontends.nnapi.operation import Converter
from gpuacc.frontends.validation import with_checks

_UNCHECKED: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **detection.CONVERTERS,
    **images.CONVERTERS,
    **lookups.CONVERTERS,
    **shapes.CONVERTERS,
    **recurrent.CONVERTERS,
}
CONVERTERS = with_checks(_UNCHECKED, CHECKS)
