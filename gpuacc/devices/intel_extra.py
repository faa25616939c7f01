"""Shows Windows' OpenCL loader the CPU driver of the `intel` extra, which pip cannot register."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

_VENDORS_KEY = r"SOFTWARE\Khronos\OpenCL\Vendors"
_LIBRARY = "intelocl64.dll"


def settings() -> dict[str, str]:
    """Returns the environment that adds the driver to those in the registry."""
    library = _unregistered_library()
    is_wanted = library and "OCL_ICD_FILENAMES" not in os.environ
    return {"OCL_ICD_FILENAMES": str(library)} if is_wanted else {}


def problems() -> list[str]:
    """Says how to register the driver, since an administrator's loader ignores the environment."""
    if not (library := _unregistered_library()):
        return []
    command = rf'reg add HKLM\{_VENDORS_KEY} /v "{library}" /t REG_DWORD /d 0'
    return [f"Intel's CPU runtime is not registered: as an administrator, run `{command}`"]


def _unregistered_library() -> Path | None:
    """Returns the driver unless a copy is registered, since two copies would share their DLLs."""
    library = Path(sys.prefix, "Library", "bin", _LIBRARY)
    if not library.is_file() or any(path.lower().endswith(_LIBRARY) for path in _registered()):
        return None
    return library


def _registered() -> list[str]:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _VENDORS_KEY) as key:
            _, count, _ = winreg.QueryInfoKey(key)
            return [winreg.EnumValue(key, number)[0] for number in range(count)]
    return []
