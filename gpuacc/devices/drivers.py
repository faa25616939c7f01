"""Why a driver is not found, and what to install on this system."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuacc.devices import intel_extra

ROOT = Path("/")
RUSTICL_ADVICE = (
    "Mesa's driver rusticl offers a GPU only if RUSTICL_ENABLE names it (radeonsi for AMD, iris, "
    "panfrost, freedreno or asahi), and AMD's from Mesa 23.1 on, which Debian 12 has as a backport"
)
# Otherwise pyopencl imports the functions of OpenCL 2.1 to 3.0, which a phone's library may lack.
_REBUILD = (
    "PYOPENCL_PRETEND_CL_VERSION=1.2 "
    "pip install --force-reinstall --no-deps --no-binary pyopencl pyopencl"
)
_PHONE_LIBRARIES = (
    "usr/lib/libmali*.so*",
    "usr/lib/*-linux-gnu*/libmali*.so*",
    "usr/lib/*-linux-gnu*/*mali*/libmali*.so*",
    "vendor/lib64/egl/libGLES_mali.so",
    "vendor/lib64/libOpenCL_adreno.so",
    "vendor/lib64/libOpenCL.so",
)
_NODES = ("dev/dri/renderD*", "dev/kfd", "dev/mali[0-9]", "dev/kgsl-3d0")
_PCI_VENDORS = {"0x8086": "Intel", "0x1002": "AMD", "0x10de": "NVIDIA"}
_PACKAGES = {
    "debian": {
        "command": "apt install",
        "loader": "ocl-icd-libopencl1",
        "Intel": "intel-opencl-icd",
        "AMD": "mesa-opencl-icd",
        "NVIDIA": "nvidia-opencl-icd",
        "CPU": "pocl-opencl-icd",
    },
    "fedora": {
        "command": "dnf install",
        "loader": "ocl-icd",
        "Intel": "intel-compute-runtime",
        "AMD": "rocm-opencl",
        "CPU": "pocl",
    },
    "arch": {
        "command": "pacman -S",
        "loader": "ocl-icd",
        "Intel": "intel-compute-runtime",
        "AMD": "rocm-opencl-runtime",
        "NVIDIA": "opencl-nvidia",
        "CPU": "pocl",
    },
}


@contextmanager
def unlisted_driver_adopted() -> Iterator[None]:
    """Shows the loader, as it starts, a Mali or Adreno library that no .icd file names.

    Only `OCL_ICD_VENDORS` is read by every loader. It hides the usual folders, so their drivers
    are listed again beside the library.
    """
    is_chosen = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OCL_ICD_FILENAMES")
    libraries = [] if is_chosen else _unlisted_libraries()
    adopted = next((path for path in libraries if _exports(path, b"clIcdGetPlatformIDsKHR")), None)
    with ExitStack() as stack:
        if adopted:
            with suppress(OSError):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuacc-"))
                for number, library in enumerate([*_icd_files().values(), str(adopted)]):
                    Path(folder, f"{number:03}.icd").write_bytes(os.fsencode(library) + b"\n")
                os.environ["OCL_ICD_VENDORS"] = folder + os.sep
                stack.callback(os.environ.pop, "OCL_ICD_VENDORS")
        yield


def loader_problem(error: ImportError) -> str:
    """Says why pyopencl cannot be imported."""
    if re.search(r"symbol\W+cl[A-Z]", str(error)):
        return (
            f"pyopencl calls a function that this OpenCL library lacks ({error}): "
            f"build it for OpenCL 1.2, with `{_REBUILD}`"
        )
    return f"the OpenCL loader is missing ({error})"


def driver_problems(has_device: bool, has_gpu: bool) -> list[str]:
    """Lists the faults that keep the loader from the drivers, each with its cure."""
    if platform.system() not in ("Linux", "Android"):
        return [] if has_device else intel_extra.problems()
    listed, problems = _icd_files(), []
    if not (listed or has_device):
        problems.append(f"there is no .icd file in {' or '.join(map(str, _vendor_places()))}")
    for path, library in listed.items():
        if fault := _loading_fault(library):
            problems.append(f"{path} {fault}: install that driver again, or delete the file")
    if has_gpu:
        return problems
    has_rusticl = any("Rusticl" in library for library in listed.values())
    if has_rusticl and _found(_NODES) and not os.environ.get("RUSTICL_ENABLE"):
        problems.append(RUSTICL_ADVICE)
    for node in _found(_NODES):
        if not os.access(node, os.R_OK | os.W_OK):
            problems.append(f"you have no permission for {node}: {_how_to_join(node)}")
    for found in _unlisted_libraries()[:1]:
        problems.append(
            f"the loader gets no device from {found}: build pyopencl against it, with "
            f"`CL_INC_DIR={sys.base_prefix}/include CL_LIB_DIR={found.parent} CL_LIBNAME={found} "
            f"{_REBUILD}`, and run with LD_LIBRARY_PATH={found.parent}"
        )
    return problems


def installation_advice(needs_loader: bool = False) -> str:
    if platform.system() == "Windows":
        return (
            "Install your GPU's graphics driver, or run on the CPU after "
            '`pip install ".[intel]"` in a checkout of gpuacc.'
        )
    if "com.termux" in sys.base_prefix:
        return (
            "Install the loader and the phone's driver: `pkg install ocl-icd opencl-vendor-driver`."
        )
    packages = _packages()
    if not packages:
        return "Install your GPU's OpenCL driver, or PoCL (package pocl) to run on the CPU."

    def command(wanted: str) -> str:
        loader = f" {packages['loader']}" if needs_loader else ""
        return f"`sudo {packages['command']}{loader} {packages[wanted]}`"

    drivers = [
        f"your {gpu} GPU's driver" + (f" with {command(gpu)}" if gpu in packages else "")
        for gpu in gpu_vendors()
    ]
    choices = ", ".join(drivers) or "your GPU's OpenCL driver"
    return f"Install {choices}, or run on the CPU after {command('CPU')}."


def gpu_vendors() -> list[str]:
    """Returns the vendors of the GPUs that Linux sees, with or without OpenCL."""
    names = []
    for path in _found(("sys/class/drm/card*/device/vendor",)):
        with suppress(OSError, KeyError):
            names.append(_PCI_VENDORS[path.read_text().strip()])
    return list(dict.fromkeys(names))


def _packages() -> dict[str, str] | None:
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        family = f"{release['ID']} {release.get('ID_LIKE', '')}".split()
        return next((_PACKAGES[name] for name in family if name in _PACKAGES), None)
    return None


def _vendor_places() -> list[Path]:
    if chosen := os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH"):
        return [Path(chosen)]
    # Conda's loader and Termux's look under their own prefix.
    prefixed = Path(sys.base_prefix, "etc/OpenCL/vendors")
    return [ROOT / "etc/OpenCL/vendors", *([prefixed] if prefixed.is_dir() else [])]


def _icd_files() -> dict[Path, str]:
    """Returns the library that each .icd file names, or "" for an empty or unreadable file."""
    listed = {}
    for place in _vendor_places():
        for path in [place] if place.suffix == ".icd" else sorted(place.glob("*.icd")):
            listed[path] = ""
            with suppress(OSError):
                listed[path] = os.fsdecode(path.read_bytes()).removesuffix("\n")
    return listed


def _loading_fault(library: str) -> str | None:
    if not library:
        return "is empty or unreadable"
    try:
        ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        return f"names the library {library!r}, which cannot be loaded ({error})"
    return None


def _unlisted_libraries() -> list[Path]:
    libraries = [path for path in _found(_PHONE_LIBRARIES) if _exports(path, b"clGetPlatformIDs")]
    named = " ".join(_icd_files().values()).lower() if libraries else ""
    return [] if any(name in named for name in ("mali", "adreno", "/vendor/")) else libraries


def _found(patterns: tuple[str, ...]) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        with suppress(OSError):  # Android hides some of these folders.
            paths += sorted(ROOT.glob(pattern))
    return paths


def _exports(library: Path, symbol: bytes) -> bool:
    """Searches the file for a symbol without loading it. Some builds are for graphics alone."""
    with (
        suppress(OSError, ValueError),
        library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(symbol) >= 0
    return False


def _how_to_join(node: Path) -> str:
    with suppress(OSError, KeyError):
        if (group := node.group()) != "root":
            return f"run `sudo usermod -aG {group} $USER`, and log in again"
    return "let your user read and write it"
