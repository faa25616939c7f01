"""ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gpuacc.compat.notice import announce
from gpuacc.compat.ort_devices import OrtEpDevice, OrtMemoryInfo
from gpuacc.compat.ort_errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile, translated
from gpuacc.compat.ort_options import SessionOptions
from gpuacc.compat.ort_values import IOBinding, OrtValue, type_name
from gpuacc.errors import ModelError
from gpuacc.frontends import ModelLike, open_model
from gpuacc.graph import Array, TensorInfo
from gpuacc.runtime import Model, load
from gpuacc.runtime.model_file import open_cached


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]
    """A dynamic dimension is given as its name in the file, or as `None`."""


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
    """Stands in for ONNX Runtime's session. Options of `gpuacc.load` choose the device.

    Providers have no effect, and other keywords are ignored, as in ONNX Runtime.
    """

    default_options: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **load_options: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        # Libraries read these private attributes of ONNX Runtime's session.
        self._model_path = str(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._sess_options = sess_options or SessionOptions()
        own = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        self._given, self._sizes = path_or_bytes, dict(own.sizes)
        self._initializers = dict(own.initializers)
        known = inspect.signature(load).parameters
        options = {name: value for name, value in load_options.items() if name in known}
        self._options = {**self.default_options, **options}
        is_missing = self._model_path is not None and not Path(self._model_path).exists()
        with translated(NoSuchFile if is_missing else InvalidProtobuf):
            own.require_supported()
            self._source = source = open_cached(path_or_bytes)
            if not source.metadata:
                raise ModelError("an InferenceSession takes an ONNX model; use gpuacc.load")
        self._models: dict[frozenset[str], Model] = {}
        """The loaded models, by the initializers that each takes as inputs."""
        with translated():
            self.model = self._model_for(self._initializers)
        announce(self.model)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(name, self.model.inputs[name]) for name in self._source.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(*pair) for pair in self.model.outputs.items()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._described(*pair) for pair in self._source.overridable.items()]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._source.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._source.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._source.inputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._source.metadata)

    def get_session_options(self) -> object:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Returns the backends' names, in order of preference."""
        return [backend.name for backend in self.model.backends]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Does nothing. The model stays on its device."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Does nothing. These options control ONNX Runtime's own providers."""

    def disable_fallback(self) -> None:
        """Does nothing, since there is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Returns an empty path, since no profile is written. Use `gpuacc bench --layers`."""
        return ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Array]:
        """Returns the named outputs, or all of them."""
        names = self._named(output_names)
        results = self._run(input_feed, (), run_options)
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        names = self._named(output_names)
        results = self._run(input_dict_ort_values, names, run_options)
        return [OrtValue(results[name]) for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        kept = [
            name for name in self._named([*iobinding.outputs]) if not iobinding.outputs.get(name)
        ]
        iobinding.deliver(self._run(iobinding.inputs, kept, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Runs in the background, then calls `callback(outputs, user_data, error)`.

        `error` is a message, or an empty string if the run succeeded.
        """

        def report(done: Future[dict[str, Array]]) -> None:
            error = done.exception()
            callback(
                [] if error else [done.result()[n] for n in names], user_data, str(error or "")
            )

        names = self._named(output_names)
        with translated():
            model, feeds = self._prepared(input_feed, run_options)
            model.submit(feeds).add_done_callback(report)

    def _run(self, feed: Mapping[str, Any], kept: Sequence[str], options: object) -> dict[str, Any]:
        with translated():
            model, feeds = self._prepared(feed, options)
            return model.run(feeds, kept)

    def _prepared(self, feed: Mapping[str, Any], options: object) -> tuple[Model, dict[str, Any]]:
        if getattr(options, "terminate", False):
            raise Fail("the run was not started, since `terminate` is set")
        model = self._model_for([*self._initializers, *feed.keys() & self._source.overridable])
        feeds = {**self._initializers, **feed}
        for name, value in feeds.items():
            if isinstance(value, OrtValue):
                feeds[name] = value.value
            elif isinstance(value, list) and name in model.inputs and model.inputs[name].is_float:
                feeds[name] = _floats(name, value)
        return model, feeds

    def _model_for(self, initializers: Collection[str]) -> Model:
        if (names := frozenset(initializers)) not in self._models:
            source: Any = self._source
            if names:
                (source := open_model(self._given)).feed_initializers(sorted(names))  # type: ignore[attr-defined]
            self._models[names] = load(source, **self._options)
        return self._models[names]

    def _named(self, output_names: Sequence[str] | None) -> Sequence[str]:
        known = list(self.model.outputs)
        if unknown := [name for name in output_names or () if name not in self.model.outputs]:
            raise InvalidArgument(f"no output is named {unknown[0]!r}; the model has {known}")
        return output_names or known

    def _described(self, name: str, info: TensorInfo) -> NodeArg:
        names = self._source.dimension_names.get(name) or [None] * info.rank
        sizes: Sequence[int | None] = () if info.has_rank(0) else info.shape
        shape = [
            self._sizes.get(names[axis] or "", names[axis]) if size is None else size
            for axis, size in enumerate(sizes)
        ]
        return NodeArg(name, type_name(info.dtype), shape)


def _floats(name: str, numbers: list[Any]) -> Array:
    try:
        return np.asarray(numbers, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"input {name!r} is not an array: {error}") from None
