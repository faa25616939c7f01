"""A model, built by the calls of NNAPI's `ANeuralNetworksModel`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operands import Lifetime, ModelGraph, Operand, OperandType, Operation
from gpuacc.frontends.nnapi.signatures import optional_inputs
from gpuacc.frontends.source import reading
from gpuacc.graph import limits

DEEPEST_NESTING = 16


class Model(ModelGraph):
    """An NNAPI model. Operands and operations are numbered in the order in which they are added.

    >>> model = Model()
    >>> x, y = (model.add_operand("TENSOR_FLOAT32", [1, 8]) for _ in range(2))
    >>> model.add_operation("SOFTMAX", [x, model.add_constant("FLOAT32", 1.0)], [y])
    >>> model.identify_inputs_and_outputs([x], [y])
    """

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> Self:
        """Builds and finishes a model from a dictionary. `data` is read only for constants."""
        model = cls()
        with reading("the model"):
            keys = ("operands", "operations", "inputs", "outputs")
            operands, operations, inputs, outputs = (list(description[key]) for key in keys)
        limits.Tally().add(len(operations))
        for operand in operands:
            model._add_described(operand)
        for position, operation in enumerate(operations):
            with reading(f"operation {position}"):
                parts = operation["type"], operation["inputs"], operation["outputs"]
            model.add_operation(*parts)
        for index, operand in enumerate(operands):
            if "model" in operand:
                with reading(f"operand {index}"):
                    model.set_operand_value_from_model(index, cls.from_dict(operand["model"]))
            elif operand.get("lifetime") in ("constant", "no_value"):
                is_constant = operand["lifetime"] == "constant"
                model.set_operand_value(index, operand.get("data", ()) if is_constant else None)
        model.identify_inputs_and_outputs(inputs, outputs)
        is_tagged = "relaxed" in description.get("tags", ())
        model.relax_computation_float32_to_float16(description.get("relaxed", is_tagged))
        return model.finish()

    def add_operand(
        self,
        type: OperandType | str | int,
        dimensions: Sequence[int] = (),
        scale: float = 0,
        zero_point: int = 0,
        *,
        channel_scales: Sequence[float] = (),
        channel_dim: int = 0,
    ) -> int:
        """Adds an operand, and returns its index."""
        self._require_unfinished()
        with reading(f"operand {len(self.operands)}"):
            self.operands.append(
                Operand(
                    OperandType.of(type),
                    _integers(dimensions),
                    float(scale),
                    operator.index(zero_point),
                    tuple(channel_scales),
                    channel_dim,
                )
            )
        return len(self.operands) - 1

    def set_operand_value(self, index: int, values: ArrayLike | bytes | None) -> None:
        """Copies the values of a constant. `None` omits an optional operand."""
        self._require_unfinished()
        (operand,) = self._named([index])
        try:
            with reading(f"operand {index}"):
                if operand.lifetime in ("input", "output"):
                    raise ModelError(f"an {operand.lifetime} of the model cannot have a value")
                data = None if values is None else operand.fitted(values)
        except ModelError as error:
            readers = (f"{self.label(at)}: " for at, read in self._uses("inputs") if read == index)
            raise ModelError(f"{next(readers, '')}{error}") from None
        is_omitted = data is None or not data.size
        operand.lifetime, operand.data = ("no_value", None) if is_omitted else ("constant", data)

    def set_operand_value_from_model(self, index: int, model: Model) -> None:
        """Sets a MODEL operand to `model`, and finishes that model if necessary."""
        self._require_unfinished()
        (operand,) = self._named([index])
        with reading(f"operand {index}"):
            if operand.type is not OperandType.MODEL or not isinstance(model, Model):
                raise ModelError(f"{operand} cannot hold a {type(model).__name__}")
            if model is self or model.finish().depth >= DEEPEST_NESTING:
                raise ModelError(f"models are nested more than {DEEPEST_NESTING} deep")
        operand.lifetime, operand.model = "constant", model
        self.depth = max(self.depth, model.depth + 1)

    def add_constant(
        self, type: OperandType | str | int, values: ArrayLike, **quantization: Any
    ) -> int:
        """Adds an operand with the shape of `values`, sets its value, and returns its index."""
        index = self.add_operand(type, np.shape(values), **quantization)
        self.set_operand_value(index, values)
        return index

    def add_operation(self, type: str, inputs: Sequence[int], outputs: Sequence[int]) -> int:
        """Adds an operation whose `type` is a name such as "CONV_2D", and returns its index."""
        self._require_unfinished()
        with reading(f"operation {len(self.operations)} ({type})"):
            operation = Operation(type, _integers(inputs), _integers(outputs))
            self._named(operation.inputs + operation.outputs)
        self.operations.append(operation)
        return len(self.operations) - 1

    def identify_inputs_and_outputs(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._require_unfinished()
        with reading("the model's inputs and outputs"):
            if self.outputs:
                raise ModelError("they are identified already")
            inputs, outputs = _integers(inputs), _integers(outputs)
            ends = inputs + outputs
            for index, operand in zip(ends, self._named(ends), strict=True):
                if ends.count(index) > 1:
                    raise ModelError(f"operand {index} is listed twice")
                if operand.type is OperandType.MODEL:
                    raise ModelError(f"operand {index} is a MODEL")
                if operand.lifetime != "temporary":
                    raise ModelError(f"operand {index} is {operand.lifetime}")
        for index in ends:
            self.operands[index].lifetime = "input" if index in inputs else "output"
        self.inputs, self.outputs = inputs, outputs

    def relax_computation_float32_to_float16(self, allow: bool = True) -> None:
        self._require_unfinished()
        self.relaxed = bool(allow)

    def finish(self) -> Self:
        """Checks the model as a whole, and freezes it."""
        if self.order:
            return self
        if not self.outputs:
            raise ModelError("the model has no output")
        limits.Tally().add(len(self.operations))
        required: dict[int, int] = {}
        for position, operation in enumerate(self.operations):
            with reading(self.label(position)):
                optional = optional_inputs(operation, self.operands)
            required |= {i: position for at, i in enumerate(operation.inputs) if at not in optional}
        self.order, self.required = self._sorted(self._writers()), required
        return self

    def _add_described(self, described: Mapping[str, Any]) -> None:
        with reading(f"operand {len(self.operands)}"):
            kind, lifetime = described["type"], described.get("lifetime", "temporary")
            if lifetime not in get_args(Lifetime):
                raise ModelError(f"{lifetime!r} is not a lifetime")
        keys = ("dimensions", "scale", "zero_point", "channel_scales", "channel_dim")
        self.add_operand(kind, **{key: described[key] for key in keys if key in described})

    def _writers(self) -> dict[int, int]:
        writers: dict[int, int] = {}
        for position, index in self._uses("outputs"):
            lifetime = self.operands[index].lifetime
            if index in writers or lifetime not in ("temporary", "output"):
                why = f"{self.label(writers[index])} writes" if index in writers else None
                why = why or f"has lifetime {lifetime}"
                raise ModelError(f"{self.label(position)} writes operand {index}, which {why}")
            writers[index] = position
        reads = [(f"{self.label(position)} reads", i) for position, i in self._uses("inputs")]
        for reader, index in (*reads, *(("the model gives", index) for index in self.outputs)):
            if index not in writers and self.operands[index].lifetime in ("temporary", "output"):
                raise ModelError(f"{reader} operand {index}, which nothing writes")
        return writers

    def _sorted(self, writers: Mapping[int, int]) -> list[int]:
        sources = {
            position: {writers[index]: index for index in operation.inputs if index in writers}
            for position, operation in enumerate(self.operations)
        }
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            writer, reader, *_ = error.args[1]
            raise ModelError(
                f"{self.label(reader)} is in a cycle: it reads operand {sources[reader][writer]}, "
                "which depends on its own result"
            ) from None

    def _uses(self, side: str) -> Iterator[tuple[int, int]]:
        for position, operation in enumerate(self.operations):
            yield from ((position, index) for index in getattr(operation, side))

    def _named(self, indices: Sequence[int]) -> list[Operand]:
        for index in indices:
            if not 0 <= index < len(self.operands):
                raise ModelError(f"operand {index} is out of range: there are {len(self.operands)}")
        return [self.operands[index] for index in indices]

    def _require_unfinished(self) -> None:
        if self.order:
            raise ModelError("the model is finished, and cannot change")


def _integers(values: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, values))
