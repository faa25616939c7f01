"""LiteRT's access to tensors by index, implemented on a `Model`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.compat.notice import announce
from gpuacc.errors import InputError, ModelError, NeedsData
from gpuacc.frontends import open_model
from gpuacc.frontends.source import Source
from gpuacc.frontends.tflite.file import Signature, Subgraph
from gpuacc.frontends.tflite.options import items
from gpuacc.frontends.tflite.source import TfliteSource
from gpuacc.frontends.tflite.tensors import StoredTensor
from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo
from gpuacc.module.format import Placed
from gpuacc.runtime import Model, load


class BadValue(InputError, ValueError):
    """An `InputError` that is also a `ValueError`, which scripts for LiteRT catch."""


class BadCall(InputError, RuntimeError):
    """An `InputError` that is also a `RuntimeError`, which scripts for LiteRT catch."""


@contextmanager
def _as_bad_value() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise BadValue(str(error)) from None


class Session:
    """Holds what the subgraphs of one file share: the file, the options and the variables."""

    def __init__(
        self, model: str | os.PathLike[str] | bytes, keeps_all: bool, options: dict[str, Any]
    ) -> None:
        with _as_bad_value():
            source = open_model(model)
        if not isinstance(source, TfliteSource):
            raise BadValue("the model is not TFLite; `InferenceSession` runs ONNX")
        self.file, self.keeps_all, self.options = source.file, keeps_all, options
        self.state: dict[str, Array] = {}
        self._arenas: dict[int, Arena] = {}

    def arena(self, number: int) -> Arena:
        if number not in self._arenas:
            with _as_bad_value():
                self._arenas[number] = Arena(self, self.file.subgraph(number))
        return self._arenas[number]

    def close(self) -> None:
        """Releases the loaded models."""
        self._arenas.clear()


class _Stateless(Source):
    """A source of any input sizes, whose variables are ordinary inputs and outputs."""

    def __init__(self, inner: TfliteSource, shapes: Mapping[str, Shape]) -> None:
        self.inner = inner
        state = {name: TensorInfo(v.shape, v.dtype) for name, v in inner.variables.items()}
        self.inputs = {n: inner.inputs[n].with_shape([None] * len(s)) for n, s in shapes.items()}
        self.inputs |= state
        self.outputs = inner.outputs | state

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self.inner.trace(network, inputs)


class Arena:
    """Holds the current values of one subgraph's tensors.

    The inputs and outputs of its `Model` are named by their tensor index.
    """

    def __init__(self, session: Session, graph: Subgraph) -> None:
        self.graph, self._session = graph, session
        self._shapes: dict[int, Shape] = {}
        self._arrays: dict[int, Array] = {}
        self._is_allocated = False
        self._source: _Stateless | None = None
        self._model: Model | None = None

    @property
    def placement(self) -> list[Placed]:
        return self._model.placement if self._model else []

    def resize(self, index: int, size: ArrayLike, strict: bool = False) -> None:
        shape, declared = tuple(map(int, np.ravel(size))), self._stored(index).declared
        fixed = zip(declared.shape, shape, strict=False)
        keeps_fixed = len(shape) == declared.rank and all(n in (None, m) for n, m in fixed)
        if index not in self.graph.inputs:
            raise BadValue(f"tensor {index} is not an input")
        if min(shape, default=0) < 0 or (strict and not keeps_fixed):
            raise BadCall(f"shape {list(shape)} cannot stand for input {index}, {declared}")
        if shape != self._shape(index):
            self._is_allocated = False
            if len(shape) != len(self._shape(index)):
                self._model = None
            self._shapes[index] = shape

    def allocate(self, with_output_shapes: bool = True) -> None:
        if self._is_allocated:
            return
        shapes = {str(index): self._shape(index) for index in self.graph.inputs}
        if self._model is None:
            self._source = _Stateless(self._inner_source(), shapes)
            self._model = load(self._source, shapes=shapes, **self._session.options)
            announce(self._model)
        assert self._source is not None
        inner = self._source.inner
        for name, value in inner.variables.items():
            self._session.state.setdefault(name, value.copy())
        if with_output_shapes:
            with suppress(NeedsData):  # Such shapes are known only after a run.
                results = inner.build(shapes).outputs
                self._shapes |= {int(name): results[name].shape for name in inner.outputs}
        self._arrays = {
            index: np.zeros(self._shape(index), self._stored(index).info.dtype)
            for index in map(int, (*inner.inputs, *inner.outputs))
        }
        self._is_allocated = True
        self.reset_variables()

    def invoke(self) -> None:
        self._require_allocated()
        assert self._model is not None
        state = self._session.state
        feeds = {n: state[n] if n in state else self._arrays[int(n)] for n in self._model.inputs}
        try:
            results = self._model.run(feeds)
        except InputError as error:
            raise BadCall(str(error)) from None
        for name, value in results.items():
            if name in state:
                state[name] = value
            else:
                self._arrays[int(name)], self._shapes[int(name)] = value, value.shape

    def reset_variables(self) -> None:
        if self._source:
            first = self._source.inner.variables
            self._session.state |= {name: first[name].copy() for name in self.graph.variables}

    def read(self, index: int) -> Array:
        stored = self._stored(index)
        name = next((name for name, i in self.graph.variables.items() if i == index), None)
        if stored.data is not None and index not in self._arrays and name is None:
            return stored.data
        self._require_allocated(BadValue)
        if name is None and index not in self._arrays:
            raise BadValue(
                f"tensor {index} is not kept; ask for `experimental_preserve_all_tensors=True`"
            )
        return self._session.state[name] if name else self._arrays[index]

    def write(self, index: int, value: ArrayLike) -> None:
        array, held = np.asarray(value), self.read(index)
        if index not in (*self.graph.inputs, *self.graph.variables.values()):
            raise BadValue(f"tensor {index} is neither an input nor a variable")
        if (array.shape, array.dtype) != (held.shape, held.dtype):
            raise BadValue(
                f"tensor {index}, {self.graph.name(index)!r}, is {held.dtype}{list(held.shape)}, "
                f"not {array.dtype}{list(array.shape)}"
            )
        held[...] = array

    def details(self, index: int) -> dict[str, Any]:
        """Returns LiteRT's description of a tensor, with the scales as the file has them."""
        stored, table, shape = self._stored(index), self.graph.tables[index], self._shape(index)
        qparams = table.Quantization()
        scales = items(qparams, "Scale") if qparams else []
        zeros = items(qparams, "ZeroPoint") if scales else []
        return {
            "name": stored.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(items(table, "ShapeSignature") or shape, np.int32),
            "dtype": stored.info.dtype.type,
            "quantization": (*scales, *zeros) if len(scales) == len(zeros) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zeros, np.int32),
                "quantized_dimension": qparams.QuantizedDimension() if scales else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def _inner_source(self) -> TfliteSource:
        graph, file = self.graph, self._session.file
        made = [i for op in graph.operators for i in op.outputs if self._session.keeps_all]
        inputs, outputs = ({str(i): i for i in row} for row in (graph.inputs, graph.outputs + made))
        peers = (file.signature(None), *file.signatures.values())
        return TfliteSource(file, Signature(graph, inputs, outputs), *peers)

    def _stored(self, index: int) -> StoredTensor:
        with _as_bad_value():
            return self.graph.tensor(int(index))

    def _shape(self, index: int) -> Shape:
        return self._shapes.get(index, self._stored(index).info.shape)

    def _require_allocated(self, error: type[InputError] = BadCall) -> None:
        if not self._is_allocated:
            raise error("call `allocate_tensors` first, and again after an input is resized")
