"""Small support rules, after Arm NN's LayerSupportRules.

Each returns the reasons why it fails, with the offending values, so rules combine with `+`.
Tensors are passed by keyword, and the keyword names them in the reason.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import zip_longest
from typing import Any, get_args

from gpuacc.graph.sizes import same
from gpuacc.graph.types import Quantization, Shape, TensorInfo

FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
QUANTIZED_8 = ("QAsymmU8", "QAsymmS8", "QSymmS8")
QUANTIZED = (*QUANTIZED_8, "QSymmS16", "QAsymmU16")


def holds(condition: object, reason: str) -> list[str]:
    return [] if condition else [reason]


def option_in(choices: Any, **options: object) -> list[str]:
    """Checks that each option is one of `choices`, which is a collection or a `Literal` type."""
    allowed = get_args(choices) or tuple(choices)
    return [
        f"{name} is {value!r}, not one of {', '.join(map(str, allowed))}"
        for name, value in options.items()
        if value not in allowed
    ]


def type_any_of(types: Collection[str], **tensors: TensorInfo) -> list[str]:
    return [
        f"{name} is {info.type_name}, not {' or '.join(types)}"
        for name, info in tensors.items()
        if info.type_name not in types
    ]


def type_is(type_name: str, **tensors: TensorInfo) -> list[str]:
    return type_any_of((type_name,), **tensors)


def types_equal(**tensors: TensorInfo) -> list[str]:
    """Checks that the tensors have one type. Per-axis and per-tensor int8 count as the same."""
    kinds = {(info.dtype, info.quantization is None) for info in tensors.values()}
    return _all_alike(kinds, "types", tensors, (info.type_name for info in tensors.values()))


def factors_fit(**tensors: TensorInfo) -> list[str]:
    """Checks that two factors have the same type, or are quantized int16 and int8."""
    first, second = (info.type_name for info in tensors.values())
    is_16x8 = first == "QSymmS16" and second in ("QAsymmS8", "QSymmS8")
    return [] if is_16x8 else types_equal(**tensors)


def quantizations_equal(**tensors: TensorInfo) -> list[str]:
    values = [info.quantization for info in tensors.values()]
    return _all_alike(set(values), "quantizations", tensors, (f"({q})" for q in values))


def not_per_axis(**tensors: TensorInfo) -> list[str]:
    return [
        f"{name} must be quantized per tensor, but has {info.quantization}"
        for name, info in tensors.items()
        if info.is_per_axis
    ]


def output_quantization_fits(x: TensorInfo, output: Quantization | None) -> list[str]:
    """Checks that an output quantization is per tensor, and is given only for a quantized input."""
    if output is None:
        return []
    return holds(x.quantization, f"input is {x.type_name}, but the output is quantized") + holds(
        output.axis is None, f"output must be quantized per tensor, but has {output}"
    )


def bias_type_any_of(types: Collection[str], bias: TensorInfo) -> list[str]:
    return type_any_of(types, bias=bias)


def bias_matches_weights(bias: TensorInfo, weights: TensorInfo) -> list[str]:
    if weights.type_name not in (*FLOATS, *QUANTIZED_8, "QSymmS16"):
        return [f"{weights.type_name} weights cannot have a bias"]
    wanted = "int32" if weights.quantization else weights.type_name
    return [
        f"{reason}, as the weights are {weights.type_name}" for reason in type_is(wanted, bias=bias)
    ]


def rank_is(rank: int, **tensors: TensorInfo) -> list[str]:
    return [
        f"{name} has rank {t.rank}, not {rank}" for name, t in tensors.items() if t.rank != rank
    ]


def rank_at_least(rank: int, **tensors: TensorInfo) -> list[str]:
    return [
        f"{name} has rank {info.rank}, less than {rank}"
        for name, info in tensors.items()
        if info.rank < rank
    ]


def ranks_equal(**tensors: TensorInfo) -> list[str]:
    ranks = [info.rank for info in tensors.values()]
    return _all_alike(set(ranks), "ranks", tensors, ranks)


def sizes_equal(**tensors: TensorInfo) -> list[str]:
    sizes = [info.size for info in tensors.values()]
    return _all_alike(set(sizes), "element counts", tensors, sizes)


def shape_is(shape: Shape, **tensors: TensorInfo) -> list[str]:
    return [
        f"{name} has shape {list(info.shape)}, not {list(shape)}"
        for name, info in tensors.items()
        if info.shape != shape
    ]


def broadcast_compatible(**tensors: TensorInfo) -> list[str]:
    columns = zip_longest(*(reversed(info.shape) for info in tensors.values()), fillvalue=1)
    shapes = ", ".join(f"{name} {list(info.shape)}" for name, info in tensors.items())
    return holds(all(map(_broadcast_together, columns)), f"cannot broadcast {shapes}")


def _broadcast_together(sizes: Iterable[int]) -> bool:
    distinct = dict.fromkeys(size for size in sizes if not same(size, 1))
    longer = distinct if len(distinct) < 2 else [size for size in distinct if size != 1]
    return len(longer) < 2


def axes_in_range(rank: int, axes: Iterable[int]) -> list[str]:
    return [f"axis {axis} is outside rank {rank}" for axis in axes if not -rank <= axis < rank]


def _all_alike(
    distinct: Collection[object], what: str, names: Iterable[str], values: Iterable[object]
) -> list[str]:
    if len(distinct) <= 1:
        return []
    return [f"{what} differ: " + ", ".join(f"{n} {v}" for n, v in zip(names, values, strict=True))]
