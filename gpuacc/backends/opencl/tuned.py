"""The schedules that the tuner found, stored for each device and driver."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from gpuacc.backends.opencl.target import Schedule
from gpuacc.devices import DeviceProfile
from gpuacc.devices.cache import cache_folder
from gpuacc.errors import InputError
from gpuacc.files import write_whole

FORMAT_VERSION = 1


class TunedSchedules:
    """A `Chooser`. The file only names one of the candidates, so it cannot cause a wrong result."""

    def __init__(self, profile: DeviceProfile, variant: str) -> None:
        self._device = {
            "device": profile.name,
            "platform": profile.platform,
            "driver": profile.driver_version,
        }
        digest = hashlib.sha256(json.dumps(self._device).encode()).hexdigest()
        self.path, self._variant = cache_folder() / "tuning" / f"{digest[:16]}.json", variant
        stored = self._read()
        self._schedules = stored["schedules"] if stored["format_version"] == FORMAT_VERSION else {}

    def key(self, problem: object) -> str:
        return f"{self._variant} {problem!r}"

    def __call__(self, problem: object, candidates: Sequence[Schedule]) -> Schedule:
        return named(
            self._schedules.get(self.key(problem)) if self._schedules else None, candidates
        )

    def save(self, found: Mapping[str, str]) -> None:
        """Adds to the file as it is now, since another process may have tuned meanwhile."""
        stored = self._read()
        if stored["format_version"] != FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer gpuacc, and is left as it is")
        self._schedules = stored["schedules"] | dict(found)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None
        document = {"format_version": FORMAT_VERSION, **self._device, "schedules": self._schedules}
        write_whole(self.path, json.dumps(document, indent=1).encode())

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
            return {
                "format_version": stored["format_version"],
                "schedules": dict(stored.get("schedules", {})),
            }
        except (OSError, ValueError, TypeError, KeyError):
            return {"format_version": FORMAT_VERSION, "schedules": {}}


def named(name: str | None, candidates: Sequence[Schedule]) -> Schedule:
    """The candidate of that name, or else the best guess."""
    return next((s for s in candidates if name and repr(s) == name), candidates[0])
