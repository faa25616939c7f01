"""ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from gpuacc.errors import InputError, ModelError
from gpuacc.frontends import ModelLike
from gpuacc.graph import Array, TensorInfo
from gpuacc.runtime import load
from gpuacc.runtime.model_file import open_cached

_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]
    """A dynamic dimension has the file's name for it, if any."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes the options of `gpuacc.load`. ONNX Runtime's own are accepted, and have no effect."""

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **load_options: Any,
    ) -> None:
        source = open_cached(path_or_bytes)
        if not source.metadata:
            raise ModelError("an InferenceSession takes an ONNX model; use gpuacc.load")
        self.model = load(source, **load_options)
        self._dimension_names, self._metadata = source.dimension_names, source.metadata

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(*pair) for pair in self.model.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(*pair) for pair in self.model.outputs.items()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._metadata)

    def get_providers(self) -> list[str]:
        """The backends, in order of preference."""
        return [backend.name for backend in self.model.backends]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        known = self.model.outputs
        if unknown := [name for name in output_names or () if name not in known]:
            raise InputError(f"no output is named {unknown[0]!r}; the model has {list(known)}")
        results = self.model.run(input_feed)
        return [results[name] for name in output_names or known]

    def _described(self, name: str, info: TensorInfo) -> NodeArg:
        names = self._dimension_names[name]
        sizes: Sequence[int | None] = () if info.has_rank(0) else info.shape
        shape = [names[axis] if size is None else size for axis, size in enumerate(sizes)]
        return NodeArg(name, f"tensor({_TYPE_NAMES.get(info.dtype.name, info.dtype.name)})", shape)
