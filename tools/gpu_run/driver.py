"""Finds NVIDIA's OpenCL driver where no .icd file names it, as is usual in containers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_ELF_64 = b"\x7fELF\x02"
_FOLDERS = (
    "usr/local/nvidia/**",
    "usr/lib/*-linux-gnu",
    "usr/lib/*-linux-gnu/nvidia/*",
    "usr/lib64",
    "usr/lib",
)


def nvidia_libraries(root: Path = Path("/")) -> list[Path]:
    """Returns all NVIDIA libraries, for the report.

    A missing compiler library fails every build.
    """
    return [path for folder in _FOLDERS for path in sorted(root.glob(f"{folder}/libnvidia-*.so*"))]


def nvidia_environment(
    libraries: Iterable[Path], vendors: Path, environment: Mapping[str, str]
) -> dict[str, str]:
    """Writes an .icd file into `vendors`, and returns the variables that lead a loader to it.

    Returns none if the driver is not among the libraries.
    """
    driver = next(filter(_is_driver, libraries), None)
    if driver is None:
        return {}
    vendors.mkdir()
    (vendors / "nvidia.icd").write_text(f"{driver}\n")
    # The driver opens its compiler's libraries by name.
    search = filter(None, (str(driver.parent), environment.get("LD_LIBRARY_PATH")))
    return {"OCL_ICD_VENDORS": str(vendors), "LD_LIBRARY_PATH": os.pathsep.join(search)}


def _is_driver(library: Path) -> bool:
    """Whether a file is NVIDIA's 64-bit OpenCL driver, and not a 32-bit copy or a broken link."""
    if not (library.name.startswith("libnvidia-opencl.so.") and library.exists()):
        return False
    with library.open("rb") as file:
        return file.read(len(_ELF_64)) == _ELF_64
