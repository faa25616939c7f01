"""Unpacks Debian unstable's GPU compilers into a folder, and runs programs from there.

Nothing is installed in the system. Debian builds Mali's driver only for Arm, so there are two
roots, and the one for Arm runs under qemu.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tools import debian

PROJECT = Path(__file__).parents[2]
FOLDER = PROJECT / "build" / "gpu-compilers"

_MESA = ("mesa-opencl-icd", "mesa-drm-shim", "python3-pyopencl")
_PACKAGES = {"amd64": (*_MESA, "intel-ocloc", "libigc2", "libigdfcl2", "qemu-user"), "arm64": _MESA}
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def root(architecture: str) -> Path:
    """Returns the root folder for an architecture, and unpacks it on first use."""
    return debian.unpacked(FOLDER / architecture, "unstable", architecture, _PACKAGES[architecture])


def inside(architecture: str, command: Sequence[str], preload: str = "") -> list[str]:
    """Returns the command line that runs a program of that root, given by its path in `/usr`."""
    path, libraries = root(architecture), f"/usr/lib/{_MACHINES[architecture]}-linux-gnu"
    # BLAS is found through links that only a real installation makes.
    search = f"{libraries}:{libraries}/blas:{libraries}/lapack"
    if architecture == "arm64":
        qemu = [f"{root('amd64')}/usr/bin/qemu-aarch64", "-cpu", "cortex-a76", "-L", str(path)]
        variables = (f"LD_LIBRARY_PATH={search}", f"LD_PRELOAD={preload}", f"PYTHONHOME={path}/usr")
        settings = (word for variable in variables for word in ("-E", variable))
        return [*qemu, *settings, f"{path}{command[0]}", *command[1:]]
    # Mesa opens files in /usr by their full paths, so the process gets a /usr of its own.
    loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", search, "--preload", preload]
    return [*debian.with_usr_of(path), *loader, *command]
