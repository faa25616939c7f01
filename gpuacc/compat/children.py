"""Hands the stand-ins and their options to child processes, through the environment."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpuacc.devices import Device, DeviceProfile

_OPTIONS = "GPUACC_COMPAT_OPTIONS"
_STARTUP = str(Path(__file__).with_name("startup"))
_PROFILE = "device profile"


def pass_on(load_options: Mapping[str, Any]) -> None:
    """Makes every Python process that starts from now on install the stand-ins."""
    options = {name: value for name, value in load_options.items() if not callable(value)}
    os.environ[_OPTIONS] = json.dumps(options, default=_encoded)
    others = filter(None, [os.environ.get("PYTHONPATH")])
    if _STARTUP not in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others])


def inherited_options() -> dict[str, Any]:
    """Returns the options that the parent process gave to `install`."""
    return dict(json.loads(os.environ.get(_OPTIONS, "{}"), object_hook=_decoded))


def _encoded(value: Any) -> object:
    if isinstance(value, Device):
        return value.index
    if isinstance(value, DeviceProfile):
        return {_PROFILE: value.to_json()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Collection):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return operator.index(value)


def _decoded(fields: dict[str, Any]) -> object:
    return DeviceProfile.from_json(fields[_PROFILE]) if _PROFILE in fields else fields
