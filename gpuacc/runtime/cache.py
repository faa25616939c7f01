"""Keeps a model's compiled module from one process to the next."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress

from gpuacc.backends.base import Backend
from gpuacc.devices.cache import entry_name, has_room_for, mark_used, size_of, trim
from gpuacc.errors import InputError
from gpuacc.module.constants import Constant
from gpuacc.module.format import Function, constants_of
from gpuacc.runtime.model_file import CachedSource
from gpuacc.runtime.store import Store

MOST_BYTES = 2**32
"""The cache's limit, unless its largest entry calls for more."""
_LARGE_ENTRIES = 3
"""The cache has room for this many entries like its largest, if the disk has."""


class ModuleCache:
    """Reads and writes one model's compiled module in the cache. Failures are silent.

    `options` are the options of `load` that affect the module and are not part of a backend's
    identity.
    """

    def __init__(self, file: CachedSource, backends: Sequence[Backend], options: object) -> None:
        self._file, self._backends, self._options = file, backends, options
        self._store = Store(file.folder)

    def read(self) -> Function | None:
        main = (name := self._name()) and self._store.read(name)
        if main:
            self._release(main)
        return main or None

    def keep(self, constants: Sequence[Constant]) -> bool:
        """Moves packed weights to disk before their module is whole, to keep them out of memory."""
        with suppress(OSError, InputError):
            if self._make_room(constants):
                self._store.write_constants(constants)
                return True
        return False

    def write(self, main: Function) -> bool:
        with suppress(OSError, InputError):
            if (name := self._name()) and self._make_room(constants_of(main)):
                self._store.write(name, main)
                self._release(main)
                self._trim()
                return True
        return False

    def _make_room(self, constants: Iterable[Constant]) -> bool:
        """Makes the model's folder, unless these constants would take half of the free disk."""
        size = sum(c.nbytes for c in set(constants) if not self._store.holds(c))
        if has_room := has_room_for(size, self._file.folder.parent):
            self._file.folder.mkdir(0o700, exist_ok=True)
        return has_room

    def _trim(self) -> None:
        own, root = self._file.folder, self._file.folder.parent
        sizes = {entry: size_of(entry) for entry in root.iterdir()}
        half_disk = (shutil.disk_usage(root).free + sum(sizes.values())) // 2
        for_large = min(_LARGE_ENTRIES * max(sizes.values()), half_disk)
        mark_used(own)
        trim(root, max(MOST_BYTES, for_large, sizes.get(own, 0)))

    def _name(self) -> str | None:
        """Returns the cache entry's name. It can change if compiling finds a faulty fast path."""
        identities = [backend.identity() for backend in self._backends]
        key = self._file.external_digests, self._options, identities
        return None if None in identities else entry_name(repr(key))

    def _release(self, main: Function) -> None:
        is_dynamic = any(info.is_dynamic for info in self._file.inputs.values())
        steps = (step for variant in main.variants for step in variant.steps)
        self._file.release(is_dynamic or any(step.binds or step.ranks for step in steps))
