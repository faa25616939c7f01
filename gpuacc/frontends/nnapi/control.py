"""IF and WHILE, whose branches, condition and body are operands that hold models.

IF takes a condition, two branches, and their inputs. WHILE takes a condition, a body, and their
inputs. The body gives new values for the first inputs, and the first of those are the results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gpuacc.builder.control import add_if, add_loop
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operands import ModelGraph, Operand, OperandType
from gpuacc.frontends.nnapi.operation import NnapiOperation
from gpuacc.graph import Network, Tensor
from gpuacc.layers.subgraph import Resizer, Tracer

OPERATIONS = ("IF", "WHILE")
Call: TypeAlias = Callable[[ModelGraph, Network, Sequence[Tensor]], list[Tensor]]
"""A function that adds a model's layers to a network, and returns its outputs."""

_FLAG = Operand(OperandType.TENSOR_BOOL8, (1,))


def check(kind: str, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    at = int(kind == "IF")
    models, given = [o.model for o in inputs[at : at + 2] if o.model], inputs[at + 2 :]
    if len(models) != 2 or not given or not outputs:
        raise ModelError(f"takes models as inputs {at} and {at + 1}, then values, and gives values")
    if any(operand.lifetime == "no_value" for operand in inputs):
        raise ModelError("an input has no value, but none is optional")
    results = [[model.operands[index] for index in model.outputs] for model in models]
    for position, model in enumerate(models, at):
        _require_alike(f"model {position} takes", [model.operands[i] for i in model.inputs], given)
    if kind == "IF":
        _require_alike("the condition is", inputs[:1], [_FLAG])
        for branch in results:
            _require_alike("a branch gives", branch, outputs)
    else:
        _require_alike("the condition gives", results[0], [_FLAG])
        _require_alike("the body gives", results[1], given[: len(results[1])])
        _require_alike("the body's first results are", results[1][: len(outputs)], outputs)


def _require_alike(what: str, found: Sequence[Operand], wanted: Sequence[Operand]) -> None:
    def agree(a: Operand, b: Operand) -> bool:
        sizes = zip(a.dimensions, b.dimensions, strict=False)
        ranks = {len(operand.dimensions) for operand in (a, b) if operand.has_rank}
        is_alike = (a.type, a.info.quantization) == (b.type, b.info.quantization)
        return is_alike and len(ranks) < 2 and all(m == n or not m * n for m, n in sizes)

    if len(found) != len(wanted) or not all(map(agree, found, wanted)):
        listed = (", ".join(map(str, operands)) for operands in (found, wanted))
        raise ModelError("{} {}, which does not fit {}".format(what, *listed))


def convert(kind: str, op: NnapiOperation, call: Call) -> Sequence[Tensor]:
    first, second = (operand.model for operand in op.declared if operand.model)

    def branch(model: ModelGraph) -> tuple[Tracer, list[Tensor]]:
        return lambda network, tensors, _: call(model, network, tensors), op.present(3)

    def body(network: Network, tensors: Sequence[Tensor], _: Resizer) -> list[Tensor]:
        results = call(second, network, tensors[1:])
        return call(first, network, [*results, *tensors[1 + len(results) :]]) + results

    if kind == "IF":
        return add_if(op.network, op.name, op[0], branch(first), branch(second))
    given, carried = op.present(2), len(second.outputs)
    (going,) = call(first, op.network, given)
    last = add_loop(op.network, op.name, body, given[:carried], given[carried:], going=going)
    return last[: len(op.outputs)]
