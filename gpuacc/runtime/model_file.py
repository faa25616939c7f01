"""A model's file, which is parsed only when something has to be compiled."""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import astuple
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from io import FileIO
from pathlib import Path

from gpuacc.devices.cache import (
    entry_name,
    has_room_for,
    mark_used,
    private_folder,
    read_checked,
    write_checked,
)
from gpuacc.errors import InputError, ModelError
from gpuacc.files import open_to_keep, write_whole
from gpuacc.frontends import ModelLike, open_model, read_model
from gpuacc.frontends.decoders.source import DecoderSource
from gpuacc.frontends.external_data import MOST_OPEN_FILES, resolve
from gpuacc.frontends.file_kinds import refuse_other_kinds
from gpuacc.frontends.hub import local_path
from gpuacc.frontends.source import Source
from gpuacc.graph import Network, Shape, Tensor
from gpuacc.module.encoding import Undecodable, decode, encode
from gpuacc.runtime.digests import digest_of
from gpuacc.runtime.store import PACKAGES

_INTERFACE = (
    "inputs",
    "outputs",
    "variables",
    "dimension_names",
    "metadata",
    "overridable",
    "short_rope_length",
    "external_locations",
)
_LIBRARIES = ("flatbuffers", "mako", "ml_dtypes", "numpy", "onnx", "protobuf", "tflite")
"""The libraries whose versions decide a module. onnx's schemas hold operators' bodies, for one."""


def open_cached(model: ModelLike, signature: str | None = None, cache: bool = True) -> Source:
    """Opens a model as `open_model` does, but a plain file as a `ModelFile` if there is a cache."""
    if cache and isinstance(model, DecoderSource) and (root := private_folder("modules")):
        return CachedDecoder(model, root)
    if isinstance(model, str | os.PathLike):
        model = local_path(model)
    if cache and isinstance(model, Path):
        with suppress(OSError):  # `open_model` names the cause.
            if Path(model).is_file() and (root := private_folder("modules")):
                return ModelFile(Path(model), signature, root)
    return open_model(model, signature)


class CachedSource(Source):
    """A model whose compiled modules are kept in the cache."""

    folder: Path
    """The cache's folder for this content."""
    external_digests: Sequence[str] = ()
    """The hashes of the files that the folder's name does not cover."""

    @abstractmethod
    def release(self, is_needed_later: bool) -> None:
        """Frees what only compiling needs."""


class CachedDecoder(CachedSource):
    """A decoder that is built from mapped weights. Opening it costs little, so it stays open."""

    def __init__(self, source: DecoderSource, root: Path) -> None:
        self._source, self.inputs, self.outputs = source, source.inputs, source.outputs
        self.external_files = source.external_files
        self.short_rope_length = source.short_rope_length
        digests = [digest_of(file.opened, root) for file in source.files]
        description = hashlib.sha256(encode(astuple(source.architecture))).hexdigest()
        self.folder = root / entry_name(repr((_code_digest(), digests, description, source.bits)))
        mark_used(self.folder)

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self._source.trace(network, inputs)

    def release(self, is_needed_later: bool) -> None:
        self._source.release()


class ModelFile(CachedSource):
    """A model on disk. `folder` caches its interface, its compiled modules and a copy of it."""

    def __init__(self, path: Path, signature: str | None, root: Path) -> None:
        self._name, self._path, self._signature = str(path), path.absolute(), signature
        self._lock = threading.RLock()
        self._parsed: Source | None = None
        self._external: dict[str, FileIO] = {}
        self._files = [self._held(open_to_keep(path))]
        """The model's own file, and then the cache's copy once there is one."""
        refuse_other_kinds(self._files[0], self._name)
        self._digest = digest_of(self._files[0], root)
        self.folder = root / entry_name(repr((_code_digest(), self._digest, signature)))
        self.is_cacheable = self._read_interface()
        if not self.is_cacheable:
            self._write_interface()
        self._hold_external_data()
        self.external_digests = self._digests_of(self.external_files)
        mark_used(self.folder)

    def __reduce__(self) -> tuple[object, ...]:
        """Has a helper process open the same file, and refuse one that has changed since."""
        return _reopened, (self._path, self._signature, self.folder, self.external_digests)

    @property
    def usual_shapes(self) -> dict[str, Shape]:
        return dict(self._usual_shapes)

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self._source().trace(network, inputs)

    def release(self, is_needed_later: bool) -> None:
        """Frees the parsed model, unless it is needed later and has no copy to be parsed from."""
        with self._lock:
            if is_needed_later and not self._has_copy():
                self._source()
            else:
                self._parsed = None

    def _source(self) -> Source:
        with self._lock:
            if self._parsed is None:
                known, held = self.external_digests, self._external
                parsed = read_model(self._content(), self._name, self._path, self._signature, held)
                if known and known != self._digests_of(parsed.external_files):
                    raise ModelError(f"the data of {self._name} has changed; load the model again")
                self._parsed = parsed
            return self._parsed

    def _content(self) -> bytes:
        for file in self._files:
            file.seek(0)
            if hashlib.sha256(content := file.read()).hexdigest() == self._digest:
                return content
        raise ModelError(f"{self._name} has changed since it was loaded; load it again")

    def _has_copy(self) -> bool:
        """Copies the model into the cache if it can. External data is large, and is kept open."""
        if len(self._files) == 1 and len(self._external) == len(self.external_locations):
            with suppress(OSError, InputError, ModelError):
                if not (copy := self.folder / "model").exists():
                    if not has_room_for(os.fstat(self._files[0].fileno()).st_size, self.folder):
                        return False
                    write_whole(copy, self._content(), 0o600)
                self._files.append(self._held(FileIO(copy)))
        return len(self._files) > 1

    def _hold_external_data(self) -> None:
        if len(self.external_locations) <= MOST_OPEN_FILES // 2:
            for location in self.external_locations:
                path = resolve(self._path, location)
                self._external[location] = self._held(open_to_keep(path))

    def _digests_of(self, paths: Sequence[Path]) -> list[str]:
        held = {Path(file.name): file for file in self._external.values()}

        def digest(path: Path) -> str:
            with nullcontext(held[path]) if path in held else FileIO(path) as file:
                return digest_of(file, self.folder.parent)

        return [*map(digest, paths)]

    def _held(self, file: FileIO) -> FileIO:
        """Keeps a file open for as long as this object lives."""
        weakref.finalize(self, file.close)
        return file

    def _read_interface(self) -> bool:
        if (stored := read_checked(self.folder / "interface")) is None:
            return False
        with suppress(OSError, ModelError, Undecodable):  # Parsing names the cause.
            interface, self._usual_shapes = decode(stored, PACKAGES)
            vars(self).update({name: interface[name] for name in _INTERFACE})
            paths = (resolve(self._path, location) for location in self.external_locations)
            self.external_files = list(dict.fromkeys(paths))
            return True
        return False

    def _write_interface(self) -> None:
        source = self._source()
        interface = {name: getattr(source, name) for name in _INTERFACE}
        interface = {n: dict(v) if isinstance(v, Mapping) else v for n, v in interface.items()}
        vars(self).update(interface)
        self._usual_shapes, self.external_files = source.usual_shapes, source.external_files
        self.is_cacheable = source.is_cacheable
        if self.is_cacheable:
            self.folder.mkdir(0o700, exist_ok=True)
            write_checked(self.folder / "interface", encode((interface, self._usual_shapes)))


def _reopened(
    path: Path, signature: str | None, folder: Path, external_digests: Sequence[str]
) -> ModelFile:
    file = ModelFile(path, signature, folder.parent)
    if (file.folder, file.external_digests) != (folder, external_digests):
        raise ModelError(f"{path} has changed since it was loaded")
    return file


@cache
def _code_digest() -> str:
    """Returns a hash of all the code that decides what a model compiles to."""
    digest = hashlib.sha256(repr([*map(version, _LIBRARIES)]).encode())
    parts = {"gpuacc": "*.py", "gpuacc.templates": "*.mako", "gpuacc.kernels_cl": "*.cl"}
    for package, pattern in parts.items():
        for path in sorted(map(str, Path(str(files(package))).rglob(pattern))):
            with FileIO(path) as file:
                digest.update(file.read())
    return digest.hexdigest()
