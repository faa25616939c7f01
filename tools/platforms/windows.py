"""A Python for Windows and Intel's CPU runtime for Windows, under Wine."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from tools import debian
from tools.platforms.base import FOLDER, PIP, SUITE, Platform, make_conda_environment

_PYTHON = "3.13"
_PACKAGES = ("wine", "wine64", "libc-bin", "dash", "coreutils")
_WINE = "/usr/lib/wine"
_DRIVERS_KEY = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors"
_ONLY_ON_WINDOWS = ("colorama", "intel-opencl-rt", "intel-cmplr-lib-rt")
"""The host's pip evaluates markers for the host, so it has to be told of these."""
_LIBRARIES = {
    "opencl": "native",
    "ucrtbase": "native,builtin",  # Wine's lacks functions that NumPy calls.
    "mscoree,mshtml,winemenubuilder.exe,winedbg.exe,winewayland.drv": "",
}
"""Whose version of each library Wine loads. Those with none would open a window or a download."""


class Windows(Platform):
    name = "windows"
    folder = FOLDER / "windows"
    compiler = "x86_64-w64-mingw32-gcc"
    system = "Windows"

    @property
    def _root(self) -> Path:
        return debian.unpacked(self.folder / "wine", SUITE, "amd64", _PACKAGES)

    @property
    def _drive(self) -> Path:
        return self.folder / "prefix" / "drive_c"

    def set_up(self, requirement: str) -> None:
        system = self._drive / "windows" / "system32"
        system.mkdir(parents=True, exist_ok=True)
        # Installing Wine's package would copy this library.
        shutil.copy(self._root / "usr" / "x86_64-w64-mingw32" / "lib" / "zlib1.dll", system)
        self.run([*self.launcher(), "wineboot", "--init"])
        make_conda_environment(self._drive / "Python", "win-64", [f"python={_PYTHON}"])
        self._pip_install(requirement, *_ONLY_ON_WINDOWS)

        # A graphics driver's installer would bring the loader, and register the driver.
        shutil.copy(
            self._drive / "Python" / "Library" / "bin" / "OpenCL.dll", system / "opencl.dll"
        )
        entry = ("/v", r"C:\Python\Library\bin\intelocl64.dll", "/t", "REG_DWORD", "/d", "0")
        self.run([*self.launcher(), "reg", "add", _DRIVERS_KEY, "/f", *entry])

    def install(self, wheel: Path) -> None:
        self._pip_install(str(wheel), is_alone=True)

    def _pip_install(self, *requirements: str, is_alone: bool = False) -> None:
        """Downloads wheels on the host, whose pip has the user's settings, and installs in Wine."""
        with tempfile.TemporaryDirectory(dir=self.folder) as wheels:
            download = [*PIP, "download", f"--dest={wheels}", "--platform=win_amd64"]
            download += [f"--python-version={_PYTHON}", "--only-binary=:all:"]
            download += ["--no-deps"] * is_alone
            subprocess.run([*download, "pip", *requirements], check=True)
            [pip] = Path(wheels).glob("pip-*.whl")
            install = [*self.python(), f"Z:{pip}/pip", "--isolated", "--quiet", "install"]
            install += ["--no-index", "--no-compile", "--no-deps", "--force-reinstall"]
            self.run([*install, *(f"Z:{path}" for path in Path(wheels).iterdir() if path != pip)])

    def python(self) -> list[str]:
        return [*self.launcher(), r"C:\Python\python.exe"]

    def launcher(self) -> list[str]:
        # Wine starts its own parts by their full paths.
        return [*debian.with_usr_of(self._root), f"{_WINE}/wine64"]

    def variables(self) -> dict[str, str]:
        return {
            "WINEPREFIX": str(self._drive.parent),
            "WINEDEBUG": "-all",
            "WINEPATH": r"C:\Python;C:\Python\Scripts;C:\Python\Library\bin",
            "WINEDLLOVERRIDES": ";".join(f"{name}={order}" for name, order in _LIBRARIES.items()),
            "LC_ALL": "C.UTF-8",
            # Wine's symbolic links make nothing, and its first connection is slow.
            "HF_HUB_DISABLE_SYMLINKS": "1",
            "HF_HUB_ETAG_TIMEOUT": "30",
        }

    def stop(self) -> None:
        command = [*debian.with_usr_of(self._root), f"{_WINE}/wineserver64", "--kill"]
        subprocess.run(command, env=self.environment(), check=False)
