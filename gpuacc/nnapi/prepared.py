"""A model that is ready to execute."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpuacc import runtime
from gpuacc.errors import InputError
from gpuacc.frontends.nnapi import Model, NnapiSource, Operand
from gpuacc.graph import Array


class PreparedModel:
    """A model that is ready to execute. Its methods are safe to call from several threads."""

    def __init__(self, model: Model, load: Callable[[NnapiSource], runtime.Model]) -> None:
        self._model, self._load = model, load
        self._loaded: dict[tuple[tuple[int, int], ...], runtime.Model] | None = {}
        """The loaded models, keyed by the (index, rank) of each input that is fed."""
        self._last: runtime.Model | None = None
        self._lock = threading.Lock()
        inputs = {index: model.operands[index] for index in model.inputs}
        if all(o.has_rank and not model.may_be_omitted(i) for i, o in inputs.items()):
            self._for({index: len(operand.dimensions) for index, operand in inputs.items()})

    @property
    def placement(self) -> list[runtime.Placed]:
        """Where the last execution's layers ran. Each name starts with its operation's index."""
        return self._last.placement if self._last else []

    def execute(self, inputs: Sequence[ArrayLike | None]) -> list[Array]:
        """Runs the model on its inputs in order. An omitted input is `None` or an empty array."""
        model, fed = self._model, {}
        if len(inputs) != len(model.inputs):
            raise InputError(f"{len(inputs)} inputs were given, not {len(model.inputs)}")
        for index, value in zip(model.inputs, inputs, strict=True):
            array = None if value is None else _shaped(value, model.operands[index])
            if model.may_be_omitted(index) and (array is None or not array.size):
                continue
            if array is None:
                reader = model.label(model.required[index])
                raise InputError(f"operand {index} is omitted, but {reader} needs it")
            fed[index] = array
        loaded = self._for({index: array.ndim for index, array in fed.items()})
        return list(loaded.run(list(fed.values())).values())

    def close(self) -> None:
        """Frees device memory."""
        with self._lock:
            for loaded in (self._loaded or {}).values():
                loaded.close()
            self._loaded = self._last = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _for(self, ranks: dict[int, int]) -> runtime.Model:
        with self._lock:
            if self._loaded is None:
                raise InputError("the model is closed")
            if (key := tuple(ranks.items())) not in self._loaded:
                self._loaded[key] = self._load(NnapiSource(self._model, ranks))
            self._last = self._loaded[key]
            return self._last


def _shaped(value: ArrayLike, operand: Operand) -> Array:
    """Converts a value for an operand, accepting NNAPI's flat buffers and its bytes as booleans."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"the value of a {operand} is not an array: {error}") from None
    if operand.type.dtype.kind == "b" and array.dtype.kind in "iu":
        array = array != 0
    is_whole = operand.has_rank and array.size == math.prod(operand.dimensions)
    return array.reshape(operand.dimensions) if array.ndim == 1 and is_whole else array
