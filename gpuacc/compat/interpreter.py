"""The calls of LiteRT's `Interpreter`, so that a script changes only its import."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from gpuacc.compat.arena import Arena, BadValue, Session
from gpuacc.frontends.tflite.file import Signature
from gpuacc.graph import Array


class OpResolverType(Enum):
    """LiteRT's choice of kernels. gpuacc always gives the results of the reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@dataclass(frozen=True)
class Delegate:
    """A delegate whose library is never loaded. A model that needs its operators is refused."""

    library: str
    options: Mapping[str, object] | None = None


load_delegate = Delegate


class Interpreter:
    """Stands in for LiteRT's `Interpreter`, and also takes the options of `gpuacc.load`.

    `num_threads`, delegates and LiteRT's other choices of kernels are accepted, and do nothing.
    """

    default_options: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = None,
        experimental_preserve_all_tensors: bool = False,
        **options: Any,
    ) -> None:
        model = model_path or model_content
        if not model or (model_path and model_content):
            raise BadValue("give either `model_path` or `model_content`")
        own = {name: value for name, value in options.items() if "experimental_" not in name}
        self._session = Session(
            model, experimental_preserve_all_tensors, {**self.default_options, **own}
        )
        self._main = self._session.arena(0)

    def allocate_tensors(self) -> None:
        """Compiles the model, and works out the shapes of its outputs."""
        self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """Sets an input's shape. With `strict`, only the file's dynamic dimensions may change."""
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.write(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        return self._session.arena(subgraph_index).read(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Returns a function that gives the tensor's own array, so an input can be set in place."""
        return lambda: self._main.read(tensor_index)

    def reset_all_variables(self) -> None:
        """As in LiteRT, this clears variable tensors, and leaves resource variables."""
        self._main.reset_variables()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        arena = self._session.arena(subgraph_index)
        return [arena.details(index) for index in range(len(arena.graph.tables))]

    def num_subgraphs(self) -> int:
        return len(self._session.file.graphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(ends.inputs), "outputs": sorted(ends.outputs)}
            for key, ends in self._session.file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """Returns the runner of a signature. The key is optional if the model has only one."""
        known = self._session.file.signatures
        key = next(iter(known)) if signature_key is None and len(known) == 1 else signature_key
        if key is None or key not in known:
            raise BadValue(f"no signature is named {key!r}; the model has {list(known) or 'none'}")
        return SignatureRunner(self._session.arena(known[key].graph.number), known[key])


class SignatureRunner:
    """Runs one signature on inputs of any shape. All signatures share the model's variables."""

    def __init__(self, arena: Arena, ends: Signature) -> None:
        self._arena, self._ends = arena, ends

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        wanted, arena = self._ends.inputs, self._arena
        if inputs.keys() != wanted.keys():
            raise BadValue(f"the signature takes {sorted(wanted)}, not {sorted(inputs)}")
        for name, value in inputs.items():
            arena.resize(wanted[name], value.shape)
        arena.allocate(with_output_shapes=False)
        for name, value in inputs.items():
            arena.write(wanted[name], value)
        arena.invoke()
        return {name: arena.read(i).copy() for name, i in sorted(self._ends.outputs.items())}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._arena.details(i) for name, i in sorted(self._ends.inputs.items())}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._arena.details(i) for name, i in sorted(self._ends.outputs.items())}
