"""The operands that each operation takes, so that a model is checked before it has shapes.

A form lists the slots of the inputs and, after `->`, of the outputs. `slot*3` repeats a slot,
`slot+` stands for one or more, `slot?` may be omitted, and the operands may end at each `|`.
An operation is valid if it fits one of its forms, with `x` standing for one of its types.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi import control
from gpuacc.frontends.nnapi.operands import Operand, Operation
from gpuacc.frontends.nnapi.operands import OperandType as T

_FLOATS = (T.TENSOR_FLOAT32, T.TENSOR_FLOAT16)
_QUANTIZED = (T.TENSOR_QUANT8_ASYMM, T.TENSOR_QUANT8_ASYMM_SIGNED)
_REALS = (*_FLOATS, *_QUANTIZED)
_NUMBERS = (*_REALS, T.TENSOR_INT32)
_BOOLS = (T.TENSOR_BOOL8,)
_TENSORS = tuple(kind for kind in T if kind.is_tensor)


def _slots(x: T) -> dict[str, Sequence[T]]:
    """Returns the operand types that each slot accepts, given the type that `x` stands for."""
    return {
        "x": [x],
        "int": [T.INT32],
        "bool": [T.BOOL],
        "float": [T.FLOAT32],
        "real": [T.FLOAT16 if x is T.TENSOR_FLOAT16 else T.FLOAT32],
        "value": [{T.TENSOR_FLOAT16: T.FLOAT16, T.TENSOR_FLOAT32: T.FLOAT32}.get(x, T.INT32)],
        "ints": [T.TENSOR_INT32],
        "bools": _BOOLS,
        "floats": _FLOATS,
        "quantized": _QUANTIZED,
        "numbers": _NUMBERS,
        "u8": [T.TENSOR_QUANT8_ASYMM],
        "s8": [T.TENSOR_QUANT8_SYMM],
        "s16": [T.TENSOR_QUANT16_SYMM],
        "filter": [x, T.TENSOR_QUANT8_SYMM_PER_CHANNEL] if x.is_quantized else [x],
        "bias": [T.TENSOR_INT32 if x.is_quantized else x],
        "boxes": [T.TENSOR_QUANT16_ASYMM if x.is_quantized else x],
        "anchors": [T.TENSOR_QUANT16_SYMM if x.is_quantized else x],
    }


_LSTM = "x? x*3 x? x*3 x?*4 x*3 x?*2"
"""The slots of an LSTM's input, recurrent and peephole weights, biases and projection."""

_TABLE: list[tuple[str, Sequence[T], str]] = [
    ("ABS NEG", (*_FLOATS, T.TENSOR_INT32), "x -> x"),
    ("ADD MUL SUB", _NUMBERS, "x x int -> x"),
    ("ARGMAX ARGMIN", _NUMBERS, "x int -> ints"),
    ("AVERAGE_POOL_2D MAX_POOL_2D", _REALS, "x int*6 | bool -> x; x int*9 | bool -> x"),
    ("AXIS_ALIGNED_BBOX_TRANSFORM", _REALS, "boxes x ints boxes -> boxes"),
    ("BATCH_MATMUL", (*_FLOATS, T.TENSOR_INT32, _QUANTIZED[1]), "x x bool bool -> x"),
    ("BATCH_TO_SPACE_ND", _REALS, "x ints | bool -> x"),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        _FLOATS,
        f"x {_LSTM} {_LSTM} x*4 x?*9 int real real bool bool x?*8 -> x | x | x*3 | x",
    ),
    ("BIDIRECTIONAL_SEQUENCE_RNN", _FLOATS, "x*9 x?*3 int bool bool -> x | x | x | x"),
    ("BOX_WITH_NMS_LIMIT", _REALS, "x boxes ints real int int real*3 -> x boxes ints ints"),
    ("CAST", _TENSORS, "x -> x"),
    ("CAST", _NUMBERS, "x -> numbers"),
    ("CHANNEL_SHUFFLE", _REALS, "x int int -> x"),
    ("CONCATENATION", _REALS, "x+ int -> x"),
    (
        "CONV_2D",
        _REALS,
        "x filter bias int*4 | bool | int int -> x; x filter bias int*7 | bool | int int -> x",
    ),
    (
        "DEPTHWISE_CONV_2D",
        _REALS,
        "x filter bias int*5 | bool | int int -> x; x filter bias int*8 | bool | int int -> x",
    ),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", _REALS, "x int | bool -> x"),
    (
        "DEQUANTIZE",
        (*_QUANTIZED, T.TENSOR_QUANT8_SYMM, T.TENSOR_QUANT8_SYMM_PER_CHANNEL),
        "x -> floats",
    ),
    ("DETECTION_POSTPROCESSING", _FLOATS, "x*3 real*4 bool int*3 real*2 bool -> x x ints ints"),
    ("DIV", (*_FLOATS, T.TENSOR_INT32), "x x int -> x"),
    ("ELU", _FLOATS, "x real -> x"),
    ("EMBEDDING_LOOKUP", _NUMBERS, "ints x -> x"),
    ("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", _NUMBERS + _BOOLS, "x x -> bools"),
    ("EXP FLOOR LOG SIN SQRT", _FLOATS, "x -> x"),
    ("EXPAND_DIMS", _NUMBERS, "x int -> x"),
    ("FILL", (*_FLOATS, T.TENSOR_INT32), "ints value -> x"),
    ("FULLY_CONNECTED", _REALS, "x x bias int -> x"),
    ("GATHER", _NUMBERS, "x int ints -> x"),
    (
        "GENERATE_PROPOSALS",
        _REALS,
        "x x anchors boxes real*2 int*2 real*2 bool -> x boxes ints",
    ),
    ("GROUPED_CONV_2D", _REALS, "x filter bias int*5 bool -> x; x filter bias int*8 bool -> x"),
    ("HARD_SWISH LOGISTIC RELU RELU1 RELU6 RSQRT TANH", _REALS, "x -> x"),
    ("HASHTABLE_LOOKUP", _NUMBERS, "ints ints x -> x u8"),
    ("HEATMAP_MAX_KEYPOINT", _REALS, "x boxes bool -> x boxes"),
    ("INSTANCE_NORMALIZATION", _FLOATS, "x real*3 bool -> x"),
    ("L2_NORMALIZATION", _REALS, "x | int -> x"),
    ("L2_POOL_2D", _FLOATS, "x int*6 | bool -> x; x int*9 | bool -> x"),
    ("LOCAL_RESPONSE_NORMALIZATION", _FLOATS, "x int real*3 | int -> x"),
    ("LOGICAL_AND LOGICAL_OR", _BOOLS, "x x -> x"),
    ("LOGICAL_NOT", _BOOLS, "x -> x"),
    ("LOG_SOFTMAX", _FLOATS, "x real int -> x"),
    ("LSH_PROJECTION", _FLOATS, "x numbers x? int -> ints"),
    ("LSTM", _FLOATS, f"x {_LSTM} x x int real real | x?*4 -> x*4"),
    ("MAXIMUM MINIMUM", _NUMBERS, "x x -> x"),
    ("MEAN", _REALS, "x ints int -> x"),
    ("MIRROR_PAD", _NUMBERS, "x ints int -> x"),
    ("PACK", _NUMBERS, "int x+ -> x"),
    ("PAD RESHAPE REVERSE TILE", _NUMBERS, "x ints -> x"),
    ("PAD_V2", _REALS, "x ints value -> x"),
    ("POW", _FLOATS, "x x -> x"),
    ("PRELU", _REALS, "x x -> x"),
    ("QUANTIZE", _FLOATS, "x -> quantized"),
    ("QUANTIZED_16BIT_LSTM", _QUANTIZED[:1], "x*9 ints*4 s16 x -> s16 x"),
    (
        "QUANTIZED_LSTM",
        _QUANTIZED[1:],
        "x s8? s8*3 s8? s8*3 s16?*3 ints? ints*3 s8? ints? x s16 s16?*4 float*6 int float"
        " -> x s16 x",
    ),
    ("RANDOM_MULTINOMIAL", _FLOATS, "x int ints -> ints"),
    ("RANK", _TENSORS, "x -> int"),
    ("REDUCE_ALL REDUCE_ANY", _BOOLS, "x ints bool -> x"),
    ("REDUCE_MAX REDUCE_MIN", _REALS, "x ints bool -> x"),
    ("REDUCE_PROD REDUCE_SUM", _FLOATS, "x ints bool -> x"),
    (
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        _REALS,
        "x int int | bool | bool | bool -> x; x real real | bool | bool | bool -> x",
    ),
    ("RNN", _FLOATS, "x*5 int -> x x"),
    ("ROI_ALIGN", _REALS, "x boxes ints int int real real int int bool -> x"),
    ("ROI_POOLING", _REALS, "x boxes ints int int real real bool -> x"),
    ("SELECT", _NUMBERS, "bools x x -> x"),
    ("SLICE", _NUMBERS, "x ints ints -> x"),
    ("SOFTMAX", _REALS, "x real | int -> x"),
    ("SPACE_TO_BATCH_ND", _REALS, "x ints ints | bool -> x"),
    ("SPLIT", _NUMBERS, "x int int -> x+"),
    ("SQUEEZE TRANSPOSE", _REALS, "x ints? -> x"),
    ("STRIDED_SLICE", _REALS, "x ints*3 int*3 -> x"),
    ("SVDF", _FLOATS, "x*3 x? x int int -> x x"),
    ("TOPK_V2", _NUMBERS, "x int -> x ints"),
    (
        "TRANSPOSE_CONV_2D",
        _REALS,
        "x filter bias ints int*4 bool -> x; x filter bias int*7 bool -> x",
    ),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", _FLOATS, f"x {_LSTM} x x int real real bool x?*4 -> x | x x"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", _FLOATS, "x*5 int int -> x | x"),
]

SIGNATURES: dict[str, list[tuple[Sequence[T], str]]] = {}
for _names, _types, _forms in _TABLE:
    for _name in _names.split():
        SIGNATURES.setdefault(_name, []).extend((_types, form) for form in _forms.split(";"))


def optional_inputs(operation: Operation, operands: Sequence[Operand]) -> set[int]:
    """Returns the positions of the optional inputs. Raises if the operation fits no form."""
    if operation.type == "OEM_OPERATION":  # It is valid, but neither checked nor run.
        return set(range(len(operation.inputs)))
    if operation.type in control.OPERATIONS:
        ends = ([operands[i] for i in side] for side in (operation.inputs, operation.outputs))
        control.check(operation.type, *ends)
        return set()
    if operation.type not in SIGNATURES:
        raise ModelError("NNAPI has no such operation")
    misfits = []
    for types, inputs, outputs in _forms_of_its_arity(operation):
        places = [
            (f"{side} {position}, operand {index},", operands[index], slot)
            for side, indices, slots in (
                ("input", operation.inputs, inputs),
                ("output", operation.outputs, outputs),
            )
            for position, (index, slot) in enumerate(zip(indices, slots, strict=True))
        ]
        if not (faults := _faults(places, types)):
            return {position for position, slot in enumerate(inputs) if slot.endswith("?")}
        misfits.append(faults)
    nearest = min(misfits, key=len)
    raise ModelError("; ".join(nearest))


def _forms_of_its_arity(operation: Operation) -> list[tuple[Sequence[T], list[str], list[str]]]:
    given = {"inputs": operation.inputs, "outputs": operation.outputs}
    forms = [(types, form.split("->")) for types, form in SIGNATURES[operation.type]]
    for at, (side, indices) in enumerate(given.items()):
        lengths = {n for _, form in forms for n in _by_length(form[at], len(indices))}
        if len(indices) not in lengths:
            wanted = " or ".join(map(str, sorted(lengths)))
            raise ModelError(f"takes {wanted} {side}, not {len(indices)}: operands {list(indices)}")
    counts = len(operation.inputs), len(operation.outputs)
    return [
        (types, inputs, outputs)
        for types, form in forms
        if (inputs := _by_length(form[0], counts[0]).get(counts[0]))
        and (outputs := _by_length(form[1], counts[1]).get(counts[1]))
    ]


def _by_length(side: str, count: int) -> dict[int, list[str]]:
    """Expands one side of a form into lists of slots, by length. `slot+` fills up to `count`."""
    words, slots, lists = side.split(), list[str](), {}
    for word in (*words, "|"):
        slot, _, repeats = word.partition("*")
        if word == "|":
            lists[len(slots)] = slots.copy()
        elif word.endswith("+"):
            slots += [word[:-1]] * max(count - len(words) + 1, 1)
        else:
            slots += [slot] * int(repeats or 1)
    return lists


def _faults(places: Sequence[tuple[str, Operand, str]], types: Sequence[T]) -> list[str]:
    x = next(operand.type for _, operand, slot in places if slot == "x")
    slots = _slots(x) | ({} if x in types else {"x": types})
    faults = []
    for name, operand, slot in places:
        allowed = slots[slot.removesuffix("?")]
        if operand.type not in allowed:
            faults.append(f"{name} is {operand}, not {' or '.join(kind.name for kind in allowed)}")
        elif operand.lifetime == "no_value" and not slot.endswith("?"):
            faults.append(f"{name} has no value, but is not optional")
    return faults
