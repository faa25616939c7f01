"""The newest PoCL and Python that gpuacc is known to run on, natively."""

from __future__ import annotations

import subprocess
from pathlib import Path

from tools.platforms.base import FOLDER, PIP, Platform, make_conda_environment


class Pocl(Platform):
    name = "pocl"
    folder = FOLDER / "pocl"

    @property
    def _prefix(self) -> Path:
        return self.folder / "environment"

    def set_up(self, requirement: str) -> None:
        make_conda_environment(self._prefix, "linux-64", ["pocl-cpu=7.1", "python=3.14"])
        self._pip_install(requirement)

    def install(self, wheel: Path) -> None:
        self._pip_install("--no-deps", "--force-reinstall", str(wheel))

    def _pip_install(self, *arguments: str) -> None:
        command = [*PIP, "--python", *self.python(), "install", "--no-compile", *arguments]
        subprocess.run(command, check=True)

    def python(self) -> list[str]:
        return [str(self._prefix / "bin" / "python")]

    def variables(self) -> dict[str, str]:
        return {"OCL_ICD_VENDORS": str(self._prefix / "etc" / "OpenCL" / "vendors")}
