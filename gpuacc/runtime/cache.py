"""Keeps a model's compiled module from one process to the next."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import suppress

from gpuacc.backends.base import Backend
from gpuacc.devices.cache import entry_name, trim
from gpuacc.errors import InputError
from gpuacc.module.format import Function, constants_of
from gpuacc.runtime.model_file import CachedSource
from gpuacc.runtime.store import Store

MOST_BYTES = 2**32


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

    def write(self, main: Function) -> bool:
        folder, size = self._file.folder, sum(c.nbytes for c in set(constants_of(main)))
        with suppress(OSError, InputError):
            # A dynamic model's file is copied too, and a cache must not fill the disk.
            room = min(MOST_BYTES, shutil.disk_usage(folder.parent).free // 2)
            if (name := self._name()) and 2 * size <= room:
                folder.mkdir(0o700, exist_ok=True)
                self._store.write(name, main)
                self._release(main)
                trim(folder.parent, MOST_BYTES)
                return True
        return False

    def _name(self) -> str | None:
        """Returns the cache entry's name. It can change if compiling finds a faulty fast path."""
        identities = [backend.identity() for backend in self._backends]
        key = self._file.external_digests, self._options, identities
        return None if None in identities else entry_name(repr(key))

    def _release(self, main: Function) -> None:
        is_dynamic = any(info.is_dynamic for info in self._file.inputs.values())
        steps = (step for variant in main.variants for step in variant.steps)
        self._file.release(is_dynamic or any(step.binds or step.ranks for step in steps))
