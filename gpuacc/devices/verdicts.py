"""What the self-test found, kept in one small file for each device, driver and gpuacc version.

Every start reads this, so it imports nothing of the compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpuacc.devices import crashes
from gpuacc.devices.cache import cache_folder, private_folder
from gpuacc.devices.profile import DeviceProfile
from gpuacc.errors import InputError
from gpuacc.files import write_whole
from gpuacc.version import VERSION

PLAIN = "plain kernels"
"""Names the check of the kernels that use no fast path. The other checks have their path's name."""


@dataclass
class _Record:
    failures: dict[str, str | None] = field(default_factory=dict)
    """For each check that has run, why it failed, or `None` if it passed."""
    crashes: dict[str, int] = field(default_factory=dict)
    """How many processes died during each check, kernel build or candidate of the tuner."""


class Verdicts:
    """One device's verdicts and crashes. With no `path`, they do not outlive the process."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._record = self._read()
        self._has_counted_crashes = False

    @property
    def failures(self) -> dict[str, str | None]:
        return self._record.failures

    def note(self, check: str, failure: str | None, lasting: bool = True) -> None:
        """Records a verdict. One that is not `lasting` holds only for this process."""
        if lasting:
            self._update(lambda record: record.failures.update({check: failure}))
        else:
            self._update(lambda record: record.failures.pop(check, None))
            self.failures[check] = failure

    def crashes(self, name: str) -> int:
        """How many processes in a row have died while `name` was watched."""
        if self._path and not self._has_counted_crashes:
            self._has_counted_crashes = True
            if names := crashes.collect(self._path):
                self._update(lambda record: _count(record, names))
        return self._record.crashes.get(name, 0)

    @contextmanager
    def watching(self, names: Iterable[str]) -> Iterator[None]:
        """If the process dies in here, later ones count a crash against each name."""
        names = list(names)
        suspects = [name for name in names if self.crashes(name)]
        with crashes.noted(self._path, names):
            yield
        if suspects:
            self._update(lambda record: [record.crashes.pop(name, 0) for name in suspects])

    def read_again(self) -> None:
        """Takes in what other processes have found."""
        self._record, self._has_counted_crashes = self._read(), False

    def forget_checks(self) -> None:
        self._update(lambda record: record.failures.clear())

    def forget_crashes(self) -> None:
        self.crashes(PLAIN)  # Collects the notes that are still lying about.
        self._update(lambda record: record.crashes.clear())

    def _update(self, change: Callable[[_Record], object]) -> None:
        """Changes the file as it is now, since another process may have added to it."""
        change(self._record)
        if self._path:
            change(stored := self._read())
            with suppress(InputError):  # A cache that cannot be written only costs time.
                write_whole(self._path, json.dumps(vars(stored), indent=1).encode())

    def _read(self) -> _Record:
        """Returns the stored record, or an empty one if the file is missing or damaged."""
        with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            record = _Record(**json.loads(self._path.read_bytes())) if self._path else _Record()
            has_reasons = all(r is None or (type(r) is str and r) for r in record.failures.values())
            if has_reasons and all(type(count) is int for count in record.crashes.values()):
                return record
        return _Record()


def is_trusted() -> bool:
    """Whether the user has turned the self-test off."""
    return os.environ.get("GPUACC_TRUST_DEVICE") == "1"


def verdicts_of(profile: DeviceProfile) -> Verdicts:
    """Returns the verdicts for a device's own profile. A trusted device reads and saves none."""
    p, forced = profile, os.environ.get("PYOPENCL_BUILD_OPTIONS")
    identity = repr((p.name, p.platform, p.driver_version, p.opencl_version, forced, VERSION))
    return _verdicts(identity, None if is_trusted() else cache_folder())


def failed_paths(profile: DeviceProfile) -> frozenset[str]:
    """Returns the fast paths that are known to fail on the device whose own profile this is.

    Planning tests each path that it wants, so this may grow while a model is prepared. Nothing is
    tested while `is_trusted()`, so what was planned then is not to be used without it.
    """
    failures = verdicts_of(profile).failures
    return frozenset(name for name, failure in list(failures.items()) if failure) - {PLAIN}


@cache
def _verdicts(identity: str, root: Path | None) -> Verdicts:
    folder = root and private_folder("selftest", root)
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return Verdicts(folder and folder / f"{digest[:16]}.json")


def _count(record: _Record, names: list[str]) -> None:
    for name in names:
        record.crashes[name] = record.crashes.get(name, 0) + 1
