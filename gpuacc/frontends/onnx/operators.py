"""The table from ONNX operators to converters, gathered from their families."""

from gpuacc.frontends.onnx import arithmetic, images, shapes
from gpuacc.frontends.onnx.operation import Converter

CONVERTERS: dict[str, Converter] = arithmetic.CONVERTERS | images.CONVERTERS | shapes.CONVERTERS
