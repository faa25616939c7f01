"""Elementwise layers on plain numbers, as expressions."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.families import quantized
from gpuacc.backends.opencl.lowering import lower
from gpuacc.backends.opencl.target import Target
from gpuacc.graph import Tensor
from gpuacc.layers import Activation, Cast, ElementwiseBinary
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.affine import UNBOUNDED, Clamp

# Comparisons stand in for fmax and clamp, which would swallow NaN.
_ACTIVATIONS = {
    "abs": "fabs({x})",
    "elu": "{x} < 0.0f ? {a} * expm1({x}) : {x}",
    "gelu": "0.5f * {x} * erfc({x} * -0.7071067811865476f)",
    "gelu_tanh": "{x} / (1.0f + exp({x} * (-1.5957691216057f - 0.0713548162726f * {x} * {x})))",
    "hard_sigmoid": "isnan({x}) ? {x} : clamp({a} * {x} + {b}, 0.0f, 1.0f)",
    "hard_swish": "{x} * clamp({x} * 0.16666666666666666f + 0.5f, 0.0f, 1.0f)",
    "leaky_relu": "{x} < 0.0f ? {a} * {x} : {x}",
    "linear": "{a} * {x} + {b}",
    "sigmoid": "1.0f / (1.0f + exp(-{x}))",
    "softplus": "fmax({x}, 0.0f) + log1p(exp(-fabs({x})))",
    "sqrt": "sqrt({x})",
    "square": "{x} * {x}",
    "tanh": "tanh({x})",
}
FLOAT_OPERATIONS = {
    "add": "{x} + {y}",
    "sub": "{x} - {y}",
    "mul": "{x} * {y}",
    "div": "{x} / {y}",
    "max": "({x} > {y} || {x} != {x}) ? {x} : {y}",
    "min": "({x} < {y} || {x} != {x}) ? {x} : {y}",
}
# `T` is the vector type, and `U` its unsigned twin, in which overflow is defined.
# A CPU traps on x / 0 and MIN / -1.
INTEGER_OPERATIONS = {
    "add": "as_{T}(as_{U}({x}) + as_{U}({y}))",
    "sub": "as_{T}(as_{U}({x}) - as_{U}({y}))",
    "mul": "as_{T}(as_{U}({x}) * as_{U}({y}))",
    "div": "({y} == 0 || ({y} < 0 && {y} == ({T})(-1))) ? as_{T}(as_{U}({x}) * as_{U}({y}))"
    " : {x} / (({y} == 0 || ({y} < 0 && {y} == ({T})(-1))) ? ({T})(1) : {y})",
    "max": "max({x}, {y})",
    "min": "min({x}, {y})",
}


def formula(text: str, dtype: np.dtype[Any], width: int, **operands: str) -> str:
    """Fills in an entry of the tables above."""
    vector = c.register(dtype, width)
    if dtype == np.float64:
        text = re.sub(r"(?<=\d)f\b", "", text)
    return text.format(T=vector, U="u" + vector.removeprefix("u"), **operands)


def combine(operation: str, dtype: np.dtype[Any], width: int, x: str, y: str) -> str:
    table = FLOAT_OPERATIONS if dtype.kind == "f" else INTEGER_OPERATIONS
    return formula(table[operation], dtype, width, x=x, y=y)


def clamped(site: Site, value: str, bounds: Clamp) -> str:
    dtype = site.node.output.info.dtype
    for bound, beyond in zip(bounds, "<>", strict=True):
        if math.isfinite(bound):
            value, limit = site.let(dtype, value), site.constant(bound, dtype)
            value = f"{value} {beyond} {limit} ? {limit} : {value}"
    return value


def wrapped(value: str, dtype: np.dtype[Any], width: int) -> str:
    """A 32-bit register cut down to a narrower integer type."""
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return value
    return c.convert(c.convert(value, dtype, width), np.int32, width)


@lower.register
def _(layer: Activation, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    return quantized.activation(layer, graph, x) if x.info.quantization else None


@emit.register
def _(layer: Activation, site: Site) -> str:
    (x,), dtype = site.operands(), site.node.output.info.dtype
    if layer.bounds:
        return clamped(site, x, layer.bounds)
    a, b = c.literal(layer.alpha, dtype), c.literal(layer.beta, dtype)
    return formula(_ACTIVATIONS[layer.function], dtype, site.width, x=x, a=a, b=b)


@emit.register
def _(layer: ElementwiseBinary, site: Site) -> str:
    output = site.node.output.info
    if output.quantization:
        return quantized.arithmetic(layer, site)
    result = combine(layer.operation, output.dtype, site.width, *site.operands())
    result = wrapped(result, output.dtype, site.width)
    return result if layer.clamp == UNBOUNDED else clamped(site, result, layer.clamp)


@emit.register
def _(layer: Cast, site: Site) -> str:
    (x,), source, wanted = site.operands(), site.node.inputs[0].info.dtype, np.dtype(layer.dtype)
    register = c.register_dtype(wanted)
    if wanted.kind == "b":
        return f"{c.convert(f'{x} != 0', register, site.width)} & 1"
    if source.kind == "f" and wanted.kind in "iu":
        return c.convert(f"convert_{c.stored(wanted, site.width)}_sat({x})", register, site.width)
    if c.register_dtype(source) != register:
        x = c.convert(x, register, site.width)
    if wanted.name == "bfloat16":
        return f"from_bfloat{site.n}(to_bfloat{site.n}({x}))"
    if wanted == np.float16:
        return f"round_to_half{site.n}({x})"
    return x if np.can_cast(source, wanted) else wrapped(x, wanted, site.width)
