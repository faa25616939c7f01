"""The table from NNAPI operations to layers."""

from gpuacc.frontends.nnapi import arithmetic
from gpuacc.frontends.nnapi.operation import Converter

CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
}
