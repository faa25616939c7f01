"""Finds the vector instructions of this machine's processor, for which OpenCL has no query.

A CPU driver's compiler is no guide: it may be older than the processor, or aim at a generic one.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

_KNOWN_TO_NUMPY = ("SSSE3", "AVX2", "AVX512BW", "AVX512VNNI", "ASIMD", "ASIMDDP")
_LINUX_FLAGS = {"AVXVNNI": "avx_vnni", "I8MM": "i8mm"}
"""The features that NumPy does not look for, and their names in /proc/cpuinfo."""
_CPUID_7_1 = bytes.fromhex("53 b807000000 b901000000 0fa2 5b c3")
"""push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret"""
_AVX_VNNI_BIT = 4
_COMMIT_AND_RESERVE, _RELEASE, _WRITABLE, _EXECUTABLE = 0x3000, 0x8000, 0x04, 0x20


@cache
def cpu_features() -> tuple[str, ...]:
    """Returns the features that a `DeviceProfile` lists for a CPU device."""
    present = import_module("numpy._core._multiarray_umath").__cpu_features__
    features = [name for name in _KNOWN_TO_NUMPY if present.get(name)]
    if sys.platform == "win32":
        features += ["AVXVNNI"] * ("AVX2" in features and _windows_has_avx_vnni())
    elif sys.platform == "darwin":
        features += ["I8MM"] * _macos_has(b"hw.optional.arm.FEAT_I8MM")
    else:
        features += linux_features(Path("/proc/cpuinfo"))
    return tuple(features)


def linux_features(cpuinfo: Path) -> list[str]:
    """Reads only the first core's flags, since the file is slow to make on a large machine."""
    try:
        with cpuinfo.open(encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        return []
    return [name for name, flag in _LINUX_FLAGS.items() if flag in flags.split()]


def _macos_has(setting: bytes) -> bool:
    value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    query = ctypes.CDLL(None).sysctlbyname
    has_failed = query(setting, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
    return bool(value.value and not has_failed)


def _windows_has_avx_vnni() -> bool:
    """Runs `cpuid`, since Windows has no query for this feature."""
    if sys.platform != "win32":
        return False
    kernel, size = ctypes.WinDLL("kernel32"), ctypes.c_size_t(len(_CPUID_7_1))
    kernel.VirtualAlloc.restype = ctypes.c_void_p
    page = ctypes.c_void_p(kernel.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _WRITABLE))
    if not page.value:
        return False
    ctypes.memmove(page, _CPUID_7_1, size.value)
    # A system's policy may forbid code that no file holds.
    may_run = kernel.VirtualProtect(page, size, _EXECUTABLE, ctypes.byref(ctypes.c_uint32()))
    bits = ctypes.CFUNCTYPE(ctypes.c_uint32)(page.value)() if may_run else 0
    kernel.VirtualFree(page, ctypes.c_size_t(), _RELEASE)
    return bool(bits >> _AVX_VNNI_BIT & 1)
