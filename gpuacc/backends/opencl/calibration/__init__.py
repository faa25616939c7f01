"""Times small kernels on a device, to correct the cost model, and keeps what they show.

Every start reads the stored result, so the search and the compiler are imported only to run one.
"""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuacc.backends.base import Progress
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.cache import entry_name, private_folder
from gpuacc.devices.calibration import Calibration
from gpuacc.devices.verdicts import is_trusted, verdicts_of
from gpuacc.errors import DeviceError, InputError
from gpuacc.files import write_whole
from gpuacc.version import VERSION

SECONDS = 10.0
_RETRY_SECONDS = 24 * 60 * 60
"""A calibration that failed, perhaps on a busy device, is tried again after this long."""
_WATCHED, _MOST_CRASHES = "calibration", 2
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    calibration: Calibration | None
    failure: str | None = None
    """Why there is no calibration, so that the vendor table holds."""


def is_wanted() -> bool:
    return os.environ.get("GPUACC_CALIBRATE") != "0" and not is_trusted()


def with_stored(device: Device) -> DeviceProfile:
    """Returns the device's profile, with its calibration if one is stored and wanted."""
    found = _stored(device) if is_wanted() else None
    return replace(device.profile, calibration=found.calibration if found else None)


def calibrated(device: Device, progress: Progress | None = None) -> DeviceProfile:
    """Returns the same, but first calibrates a device that never was, if the result can be kept."""
    with _LOCK:
        is_due = is_wanted() and not _stored(device) and _path(device)
        if is_due and verdicts_of(device.profile).crashes(_WATCHED) < _MOST_CRASHES:
            calibrate(device, SECONDS, progress)
    return with_stored(device)


def calibrate(device: Device, seconds: float, progress: Progress | None = None) -> Outcome:
    """Calibrates anew. If that fails, an earlier calibration stays."""
    from gpuacc.backends.opencl.calibration.search import PERCENT, Search

    try:
        with verdicts_of(device.profile).watching([_WATCHED]):
            found = Outcome(Search(device, seconds, progress).run())
    except DeviceError as error:
        found = Outcome(None, str(error))
    if progress:
        progress(PERCENT, PERCENT)
    earlier = _stored(device)
    if (path := _path(device)) and (found.calibration or not (earlier and earlier.calibration)):
        stored = found.calibration and found.calibration.to_dict()
        document = {"calibration": stored, "failure": found.failure}
        with suppress(InputError):
            write_whole(path, json.dumps(document, indent=1).encode())
    return found


def _stored(device: Device) -> Outcome | None:
    """Returns nothing for a missing or damaged file, or for an old failure."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        if path := _path(device):
            stored = json.loads(path.read_bytes())
            if Calibration.is_valid(stored["calibration"]):
                return Outcome(Calibration.from_dict(stored["calibration"]))
            if stored["failure"] and time.time() - path.stat().st_mtime < _RETRY_SECONDS:
                return Outcome(None, str(stored["failure"]))
    return None


def _path(device: Device) -> Path | None:
    """The name covers gpuacc's version too, since the factors correct its own cost model."""
    p, folder = device.profile, private_folder("calibration")
    identity = p.name, p.platform, p.driver_version, p.opencl_version, p.compute_units, VERSION
    return folder and folder / f"{entry_name(repr(identity))}.json"
