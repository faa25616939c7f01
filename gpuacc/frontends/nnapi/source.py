"""Builds a network from an NNAPI model."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial

from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi import control
from gpuacc.frontends.nnapi.model import Model
from gpuacc.frontends.nnapi.operands import ModelGraph
from gpuacc.frontends.nnapi.operation import NnapiOperation
from gpuacc.frontends.nnapi.operators import CONVERTERS
from gpuacc.frontends.source import Source, refuse_operators, translating
from gpuacc.graph import Network, Tensor, TensorInfo
from gpuacc.layers import Reshape

KNOWN = {*CONVERTERS, *control.OPERATIONS}


class NnapiSource(Source):
    """An NNAPI model as a `Source`. Inputs and outputs have names such as "operand 3".

    `ranks` maps the operand index of each input that is fed to its rank. Other inputs are omitted.
    """

    def __init__(self, model: Model, ranks: Mapping[int, int]) -> None:
        self._model, self._fed = model.finish(), list(ranks)
        refuse_operators("NNAPI", (op.type for op in model.operations if op.type not in KNOWN))
        self.inputs = {_name(index): self._declared(index, rank) for index, rank in ranks.items()}
        self.outputs = {_name(index): model.operands[index].info for index in model.outputs}

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        tensors = constants(self._model) | {index: inputs[_name(index)] for index in self._fed}
        for position in self._model.order:
            convert(self._model, position, network, tensors)
        return {_name(index): tensors[index] for index in self._model.outputs}

    def _declared(self, index: int, rank: int) -> TensorInfo:
        operand = self._model.operands[index]
        return operand.info if operand.has_rank else operand.info.with_shape([None] * rank)


def constants(model: ModelGraph) -> dict[int, Tensor]:
    return {
        index: Tensor.of(operand.data, operand.info.quantization)
        for index, operand in enumerate(model.operands)
        if operand.data is not None
    }


def convert(
    model: ModelGraph,
    position: int,
    network: Network,
    tensors: MutableMapping[int, Tensor],
    within: str = "",
) -> None:
    """Adds one operation's layers, and stores its results in `tensors` by operand index."""
    operation = model.operations[position]
    outputs = [model.operands[index] for index in operation.outputs]
    op = NnapiOperation(
        network,
        f"{within}{position} {operation.type}",
        [tensors.get(index) for index in operation.inputs],
        [model.operands[index] for index in operation.inputs],
        [operand.info for operand in outputs],
    )
    with translating(f"{model.label(position)} of operands {list(operation.inputs)}"):
        if operation.type in control.OPERATIONS:
            converted: Tensor | Sequence[Tensor] = control.convert(
                operation.type, op, partial(_call, op)
            )
        else:
            refuse_operators("NNAPI", {operation.type} - KNOWN)
            converted = CONVERTERS[operation.type](op)
        results = [converted] if isinstance(converted, Tensor) else converted
        if len(results) != len(outputs):
            raise ModelError(f"gives {len(results)} outputs, not operands {operation.outputs}")
        for index, operand, result in zip(operation.outputs, outputs, results, strict=True):
            if operand.type.is_tensor and not result.shape:
                result = op.add(Reshape((1,)), result)  # NNAPI has no tensors of rank 0.
            declared, made = operand.info, result.info
            if made.dtype != declared.dtype or not operand.allows(made.shape):
                raise ModelError(f"operand {index} is {operand}, but the result is {made}")
            if made.quantization != declared.quantization:
                raise ModelError(
                    f"operand {index} has {declared.quantization}, "
                    f"but the result has {made.quantization}"
                )
            tensors[index] = result


def _call(
    op: NnapiOperation, model: ModelGraph, network: Network, given: Sequence[Tensor]
) -> list[Tensor]:
    """Adds the layers of a branch or a body, named after `op` and the model's input position."""
    place = next(at for at, operand in enumerate(op.declared) if operand.model is model)
    tensors = constants(model) | dict(zip(model.inputs, given, strict=True))
    network.tally.add(1)
    for position in model.order:
        convert(model, position, network, tensors, f"{op.name}/{place}/")
    return [tensors[index] for index in model.outputs]


def _name(index: int) -> str:
    return f"operand {index}"
