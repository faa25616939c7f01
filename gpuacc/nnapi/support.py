"""Which operations of a model the backends run. Nothing is compiled, and no data is needed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from gpuacc.backends.base import Backend
from gpuacc.errors import ModelError, NeedsData, UnsupportedError
from gpuacc.frontends.nnapi import Operand
from gpuacc.frontends.nnapi.operands import ModelGraph
from gpuacc.frontends.nnapi.operators import CONVERTERS
from gpuacc.frontends.nnapi.source import constants, convert
from gpuacc.graph import Layer, Network, Node, TensorInfo
from gpuacc.layers import Cast

_HOST_OPERATIONS = (
    "BOX_WITH_NMS_LIMIT",
    "GENERATE_PROPOSALS",
    "LSH_PROJECTION",
    "RANDOM_MULTINOMIAL",
)


def refusals(
    model: ModelGraph,
    backends: Sequence[Backend],
    judged: dict[ModelGraph, list[list[str]]] | None = None,
) -> list[list[str]]:
    """Returns, for each operation, the reasons why no backend runs it. Raises for an invalid model.

    An operation is judged by its layers. Where those depend on what an execution gives (options,
    shapes or omitted inputs), it is judged by its kind and its operands. IF and WHILE are judged by
    their models' operations.
    """
    if model in (judged := {} if judged is None else judged):
        return judged[model]
    network, tensors = Network(), constants(model)
    judged[model] = reasons = [list[str]() for _ in model.operations]
    against = cache(lambda layer, infos: _against(backends, layer, infos))

    def by_layers(position: int) -> Sequence[Node] | None:
        inputs = [i for i in model.operations[position].inputs if i not in tensors]
        operands = {
            i: model.operands[i] for i in inputs if model.operands[i].lifetime != "no_value"
        }
        if not all(o.has_rank and not o.info.is_dynamic for o in operands.values()):
            return None
        tensors.update({i: network.input(str(i), o.info) for i, o in operands.items()})
        known = len(network.nodes)
        try:
            convert(model, position, network, tensors)
        except NeedsData:
            return None
        except ModelError:
            if any(map(model.may_be_omitted, model.operations[position].inputs)):
                return None
            raise
        return network.nodes[known:]

    for position in model.order:
        operation = model.operations[position]
        if inner := [m for i in operation.inputs if (m := model.operands[i].model)]:
            reasons[position] = [
                f"{each.label(at)}: {reason}"
                for each in dict.fromkeys(inner)
                for at, own in enumerate(refusals(each, backends, judged))
                for reason in own
            ]
            continue
        try:
            if operation.type not in CONVERTERS:
                raise UnsupportedError("it has no layers")
            nodes = by_layers(position)
        except UnsupportedError as error:
            reasons[position] = [str(error)]
            continue
        if nodes is not None:
            asked = [(node.layer, node.infos) for node in nodes if not node.is_static]
        elif operation.type in _HOST_OPERATIONS and all(b.name != "CpuRef" for b in backends):
            reasons[position], asked = ["it runs only on CpuRef"], []
        else:
            asked = [_probe(model.operands[i]) for i in operation.inputs + operation.outputs]
        reasons[position] += [reason for question in asked for reason in against(*question)]
    return reasons


def holds(backends: Sequence[Backend], operand: Operand) -> bool:
    """Whether some backend takes an operand of this type and size."""
    return not _against(backends, *_probe(operand))


def _probe(operand: Operand) -> tuple[Layer, tuple[TensorInfo, ...]]:
    info = operand.info.with_shape(max(n, 1) for n in operand.dimensions)
    return Cast(info.dtype), (info,)


def _against(backends: Sequence[Backend], layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
    reasons = []
    for backend in backends:
        if not (own := backend.refusals(layer, inputs)):
            return []
        reasons += [f"{backend.name}: {reason}" for reason in own]
    return reasons
