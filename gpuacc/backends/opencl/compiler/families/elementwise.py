"""Elementwise layers on plain numbers, as injective ops."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit
from gpuacc.backends.opencl.compiler.families import quantized
from gpuacc.backends.opencl.compiler.families.rounding import correctly_rounded
from gpuacc.backends.opencl.compiler.lowering import lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Layer, Tensor
from gpuacc.graph.sizes import same, same_shape
from gpuacc.layers import Activation, Bitcast, Cast, ElementwiseBinary, ElementwiseUnary, Reshape
from gpuacc.layers.arithmetic import MultiplyAdd
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant.affine import UNBOUNDED, Clamp

# Comparisons stand in for fmax and clamp, which would swallow NaN.
_ACTIVATIONS = {
    "abs": "fabs({x})",
    "elu": "{x} < 0.0f ? {a} * expm1({x}) : {x}",
    "gelu": "0.5f * {x} * (1.0f + {ERF}({x} * 0.7071067811865476f))",
    "gelu_tanh": "{x} / ({ONE_PLUS_EXP}({x} * (-1.5957691216057f - 0.0713548162726f * {x} * {x})))",
    "hard_sigmoid": "isnan({x}) ? {x} : clamp({a} * {x} + {b}, 0.0f, 1.0f)",
    "hard_swish": "{x} * clamp({x} * 0.16666666666666666f + 0.5f, 0.0f, 1.0f)",
    "leaky_relu": "{x} < 0.0f ? {a} * {x} : {x}",
    "linear": "{a} * {x} + {b}",
    "scaled_tanh": "{a} * {TANH}({b} * {x})",
    "sigmoid": "1.0f / ({ONE_PLUS_EXP}(-{x}))",
    "softplus": "fmax({x}, 0.0f) + log1p(exp(-fabs({x})))",
    "softsign": "{x} / (1.0f + fabs({x}))",
    "sqrt": "sqrt({x})",
    "square": "{x} * {x}",
    "tanh": "{TANH}({x})",
    "thresholded_relu": "{x} > {a} ? {x} : 0.0f",
}
# In PoCL one vast or infinite lane spoils the tiny ones beside it, so they are computed apart.
_PERIODIC = "fabs({x}) < 1.0f ? F(fabs({x}) < 1.0f ? {x} : ({T})(0)) : F({x})"
_FLOAT_FUNCTIONS = {
    **{name: _PERIODIC.replace("F", name) for name in ("sin", "cos", "tan")},
    "abs": "fabs({x})",
    "erf": "{ERF}({x})",
    "exp": "{EXP}({x})",
    "neg": "-{x}",
    "reciprocal": "1.0f / {x}",
    "round": "{RINT}({x})",
    "rsqrt": "1.0f / sqrt({x})",
    "sign": "isnan({x}) ? {x} : sign({x})",
}
"""Functions that are not listed have the same name in OpenCL C."""
FLOAT_OPERATIONS = {
    "pow": "pow({x}, {y})",
    "atan2": "atan2({x}, {y})",
    "fmod": "fmod({x}, {y})",
    "floor_div": "floor({x} / {y})",
    "floor_mod": "fmod({x}, {y}) + ((fmod({x}, {y}) * sign({y}) < 0.0f) ? {y} : ({T})(0))",
    "add": "{x} + {y}",
    "sub": "{x} - {y}",
    "mul": "{x} * {y}",
    "div": "{x} / {y}",
    "max": "({x} > {y} || {x} != {x}) ? {x} : {y}",
    "min": "({x} < {y} || {x} != {x}) ? {x} : {y}",
}
# `T` is the vector type, and `U` its unsigned twin, in which overflow is defined.
_PRODUCT = "as_{T}(as_{U}({x}) * as_{U}({y}))"
# A CPU traps on x / 0 and on MIN / -1. For both divisors, the product is the result that we want.
_TRAPS = "({y} == 0 || ({y} < 0 && {y} == ({T})(-1)))"
_DIVISOR = f"({_TRAPS} ? ({{T}})(1) : {{y}})"
_QUOTIENT = f"({_TRAPS} ? {_PRODUCT} : {{x}} / {_DIVISOR})"
_REMAINDER = f"({{x}} % {_DIVISOR})"
_ROUNDED_UP = f"({_REMAINDER} != 0 && ({_REMAINDER} < 0) != ({{y}} < 0))"
_SHIFTS_OUT = "as_{U}({y}) >= {BITS}"
INTEGER_OPERATIONS = {
    "add": "as_{T}(as_{U}({x}) + as_{U}({y}))",
    "sub": "as_{T}(as_{U}({x}) - as_{U}({y}))",
    "mul": _PRODUCT,
    "div": _QUOTIENT,
    "fmod": _REMAINDER,
    "floor_div": f"{_QUOTIENT} - ({_ROUNDED_UP} ? ({{T}})(1) : ({{T}})(0))",
    "floor_mod": f"{_REMAINDER} + ({_ROUNDED_UP} ? {{y}} : ({{T}})(0))",
    "pow": "({y} < 0 && {x} != 1 && {x} != ({T})(-1)) ? ({T})(0)"
    " : convert_{T}(integer_power{N}(convert_ulong{N}({x}), convert_ulong{N}({y})))",
    "max": "max({x}, {y})",
    "min": "min({x}, {y})",
    "and": "{x} & {y}",
    "or": "{x} | {y}",
    "xor": "{x} ^ {y}",
    "shift_left": f"{_SHIFTS_OUT} ? ({{T}})(0) : {{x}} << {{y}}",
    "shift_right": f"{_SHIFTS_OUT} ? {{x}} >> ({{BITS}} - 1) >> 1 : {{x}} >> {{y}}",
}
_INTEGER_FUNCTIONS = {
    "abs": "as_{T}(abs({x}))",
    "neg": "as_{T}(-as_{U}({x}))",
    "not": "~{x}",
    "sign": "{x} < 0 ? ({T})(-1) : min({x}, ({T})(1))",
}
_OWN_FUNCTIONS = {
    "EXP": ("exponential", "exp"),
    "ONE_PLUS_EXP": ("one_plus_exponential", "1.0 + exp"),
    "ERF": ("error_function", "erf"),
    "RINT": ("nearest_whole", "rint"),
    "TANH": ("hyperbolic_tangent", "tanh"),
}
"""Each has the kernel library's function for float32, and the driver's for float64."""


def formula(text: str, dtype: np.dtype[Any], width: int, **operands: str) -> str:
    """Fills in an entry of the tables above."""
    vector = c.register(dtype, width)
    functions = {name: own + c.suffix(width) for name, (own, _) in _OWN_FUNCTIONS.items()}
    if dtype == np.float64:
        text = re.sub(r"(?<=\d)f\b", "", text)
        functions = {name: drivers for name, (_, drivers) in _OWN_FUNCTIONS.items()}
    unsigned, bits = "u" + vector.removeprefix("u"), 8 * c.register_dtype(dtype).itemsize
    return text.format(T=vector, U=unsigned, N=c.suffix(width), BITS=bits, **functions, **operands)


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
    """Returns C that cuts a 32-bit register down to a narrower integer type."""
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return value
    return c.convert(c.convert(value, dtype, width), np.int32, width)


@lower.register
def _(layer: Activation, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    if x.info.quantization:
        return quantized.activation(layer, graph, x)
    return correctly_rounded(layer, graph, inputs, target)


@emit.register
def _(layer: Activation, site: Site) -> str:
    (x,), dtype = site.operands(), site.node.output.info.dtype
    if layer.bounds:
        return clamped(site, x, layer.bounds)
    a, b = c.literal(layer.alpha, dtype), c.literal(layer.beta, dtype)
    return formula(_ACTIVATIONS[layer.function], dtype, site.width, x=x, a=a, b=b)


@lower.register
def _(
    layer: ElementwiseUnary, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x,) = inputs
    if x.info.quantization:
        return quantized.tabulated(layer, graph, x)
    return correctly_rounded(layer, graph, inputs, target)


@emit.register
def _(layer: ElementwiseUnary, site: Site) -> str:
    (x,), dtype = site.operands(), site.node.output.info.dtype
    if dtype.kind == "b":
        return f"{x} ^ 1"
    if dtype.kind in "iu":
        text = _INTEGER_FUNCTIONS[layer.function]
    else:
        text = _FLOAT_FUNCTIONS.get(layer.function, layer.function + "({x})")
    return wrapped(formula(text, dtype, site.width, x=x), dtype, site.width)


@lower.register
def _(
    layer: ElementwiseBinary, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    return _one_addend(layer, graph, *inputs) or correctly_rounded(layer, graph, inputs, target)


def _one_addend(layer: Layer, graph: Rewriter, x: Tensor, bias: Tensor) -> Tensor | None:
    """Joins a bias to the constant that an 8-bit GEMM's zero points leave for each filter."""
    add, source = ElementwiseBinary("add"), x.producer
    while source and isinstance(source.layer, Reshape):
        source = source.inputs[0].producer
    if not (layer == add and x.info.type_name == "int32" and source and source.layer == add):
        return None
    sums, term = source.inputs
    are_rows = all(
        t.is_constant and same_shape([t.info.size, *t.shape[-1:]], x.shape[-1:] * 2)
        for t in (term, bias)
    )
    if not (are_rows and same(sums.info.size, x.info.size) and bias.info.rank <= x.info.rank):
        return None
    addend = graph.add(add, graph.reshaped(term, bias.shape), bias)
    return graph.add(add, graph.reshaped(sums, x.shape), addend)


@emit.register
def _(layer: ElementwiseBinary, site: Site) -> str:
    output = site.node.output.info
    if output.quantization:
        return quantized.arithmetic(layer, site)
    result = combine(layer.operation, output.dtype, site.width, *site.operands())
    result = wrapped(result, output.dtype, site.width)
    return result if layer.clamp == UNBOUNDED else clamped(site, result, layer.clamp)


@emit.register
def _(layer: MultiplyAdd, site: Site) -> str:
    return f"fma({', '.join(site.operands())})"


@emit.register
def _(layer: Cast, site: Site) -> str:
    (x,), source, wanted = site.operands(), site.node.inputs[0].info.dtype, np.dtype(layer.dtype)
    register = c.register_dtype(wanted)
    if wanted.kind == "b":
        return f"{c.convert(f'{x} != 0', register, site.width)} & 1"
    if source == np.float32 and wanted.kind in "iu" and wanted.itemsize <= 2:
        limits = np.iinfo(wanted.name)
        low, high = (site.constant(bound, source) for bound in (limits.min, limits.max))
        return f"whole_within{site.n}({x}, {low}, {high})"
    if source.kind == "f" and wanted.kind in "iu":
        # Drivers differ on NaN: Intel's gives the highest unsigned number.
        x = f"isnan({x}) ? {site.constant(0, source)} : {x}"
        return c.convert(f"convert_{c.stored(wanted, site.width)}_sat({x})", register, site.width)
    if c.register_dtype(source) != register:
        x = c.convert(x, register, site.width)
    if wanted.name == "bfloat16":
        return f"from_bfloat{site.n}(to_bfloat{site.n}({x}))"
    if wanted == np.float16:
        return f"round_to_half{site.n}({x})"
    return x if np.can_cast(source, wanted) else wrapped(x, wanted, site.width)


@emit.register
def _(layer: Bitcast, site: Site) -> str:
    return f"as_{c.register(layer.dtype, site.width)}({site.operands()[0]})"
