"""Prints one line that names the backend and device, for `python -m gpuacc.compat`."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuacc.runtime import Model

_TOKEN = "GPUACC_COMPAT_NOTICE"
"""The environment variable that names an empty file. The process that removes it prints the line.
"""


def request() -> None:
    """Asks for the line at the first load of a model, in this process or in a child."""
    descriptor, os.environ[_TOKEN] = tempfile.mkstemp(prefix="gpuacc-")
    os.close(descriptor)
    atexit.register(Path(os.environ[_TOKEN]).unlink, missing_ok=True)


def announce(model: Model) -> None:
    """Prints the line, if it was requested and no process has printed it yet."""
    with suppress(KeyError, FileNotFoundError):
        Path(os.environ[_TOKEN]).unlink()
        backend = model.backends[0]
        device = backend.device.profile.name if backend.device else "NumPy"
        print(f"gpuacc: models run on {backend.name} ({device})", file=sys.stderr)
