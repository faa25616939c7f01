"""The table from NNAPI operations to layers."""

from gpuacc.frontends.nnapi import arithmetic, detection, images, lookups, recurrent, shapes
from gpuacc.frontends.nnapi.operation import Converter

CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **detection.CONVERTERS,
    **images.CONVERTERS,
    **lookups.CONVERTERS,
    **shapes.CONVERTERS,
    **recurrent.CONVERTERS,
}
