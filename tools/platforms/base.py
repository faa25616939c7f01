"""What every platform offers: a Python with an OpenCL driver, and a C compiler that targets it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO

PROJECT = Path(__file__).parents[2]
FOLDER = PROJECT / "build" / "platforms"
SUITE = "trixie"
"""The release of Debian that Wine, qemu and Arm's packages come from."""
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_SOURCES = ("gpuacc", "kernels_cl", "templates", "README.md", "pyproject.toml", "setup.py")
_NOT_INHERITED = ("GPUACC_DEVICE", "GPUACC_TRUST_DEVICE")
_NO_BYTECODE = shutil.ignore_patterns("__pycache__")


class Failure(Exception):
    """A program failed on a platform, or gave a wrong result."""


class Platform(ABC):
    name: str
    folder: Path
    """Where its programs lie. Arm's processors share theirs."""
    compiler = "cc"
    """The host's C compiler whose programs run on this platform."""
    system = "Linux"
    """The platform's name for CMake."""

    @property
    def work(self) -> Path:
        """The folder in which its programs start, and which holds their cache."""
        return FOLDER / "work" / self.name

    @abstractmethod
    def set_up(self, requirement: str) -> None:
        """Fetches Python, the driver, and the packages that pip needs for `requirement`."""

    @abstractmethod
    def install(self, wheel: Path) -> None:
        """Installs the wheel alone, in place of any earlier one."""

    @abstractmethod
    def python(self) -> list[str]:
        """Returns the command line that starts the platform's Python."""

    def launcher(self) -> list[str]:
        """Returns what a command line needs before one of the platform's programs."""
        return []

    @abstractmethod
    def variables(self) -> dict[str, str]:
        """Returns the environment variables that leave this platform's driver as the only one."""

    def stop(self) -> None:  # noqa: B027
        """Ends any service that running a program has started."""

    def environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "OCL_ICD_")) and name not in _NOT_INHERITED
        }
        samples = {"GPUACC_SAMPLES": str(PROJECT.parent / "shared")}
        cache = {"GPUACC_CACHE_DIR": str(self.work / "cache")}
        return samples | inherited | cache | self.variables()

    def run(self, command: Sequence[str], text: str = "", **variables: str) -> str:
        """Feeds `text` to a command of the platform's, and returns its standard output."""
        # Wine's services outlive the command, and would hold a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            done = subprocess.run(
                command,
                input=text.encode(),
                stdout=output,
                stderr=errors,
                cwd=self.work,
                env=self.environment() | variables,
            )
            printed, complaints = (_text_of(file) for file in (output, errors))
        if done.returncode:
            raise Failure(f"{shlex.join(command)} gave {done.returncode}:\n{printed}{complaints}")
        return printed

    def prepare(self, wheel: Path) -> None:
        """Installs the wheel, after setting the platform up unless it has the same dependencies."""
        self.work.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
        wanted = repr([project["dependencies"], project["optional-dependencies"]])
        marker = self.folder / "dependencies.txt"
        if not marker.exists() or marker.read_text() != wanted:
            self.set_up(f"{wheel}[dev]")
            marker.write_text(wanted)
        self.install(wheel)


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def built_wheel() -> Path:
    """Builds a wheel from a copy of the sources, so that no file of an earlier build gets in."""
    folder = FOLDER / "wheel"
    shutil.rmtree(folder, ignore_errors=True)
    copy_from_project(_SOURCES, folder / "sources")
    command = [*PIP, "wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={folder}"]
    subprocess.run([*command, str(folder / "sources")], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def copy_from_project(names: Sequence[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (PROJECT / name).is_dir():
            shutil.rmtree(target / name, ignore_errors=True)
            shutil.copytree(PROJECT / name, target / name, ignore=_NO_BYTECODE)
        else:
            shutil.copy(PROJECT / name, target)


def make_conda_environment(prefix: Path, platform: str, packages: Sequence[str]) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "--quiet", "--yes", f"--prefix={prefix}"]
    command += [f"--root-prefix={FOLDER / 'micromamba'}", f"--platform={platform}"]
    command += ["--override-channels", "--channel=conda-forge", *packages]
    subprocess.run(command, check=True)
