"""The formats of quantized weights that stay packed on the device. Each is one file here."""

from gpuacc.quant.formats.affine import Affine
from gpuacc.quant.formats.base import Unpacking, WeightFormat

__all__ = ["Affine", "Unpacking", "WeightFormat"]
