"""Debian's Python and PoCL for 64-bit Arm, under qemu. Results are real, and times mean nothing."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from pathlib import Path

from tools import debian
from tools.platforms.base import FOLDER, PIP, SUITE, Platform

PROCESSORS = ("neoverse-n1", "cortex-a72", "neoverse-v1")
"""Cores that both qemu and llvm-mca know: one with sdot, which is a Cortex-A76 for servers; one
with plain NEON; and one with smmla."""
_PACKAGES = ("python3", "pocl-opencl-icd", "ocl-icd-libopencl1", "binutils", "libc6-dev")
_WHEELS = ("manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 42)))
"""The tags of wheels that suit the release's glibc 2.41. pip derives none of them by itself."""


class Arm(Platform):
    folder = FOLDER / "arm"
    compiler = "aarch64-linux-gnu-gcc"

    def __init__(self, processor: str) -> None:
        self.name = processor

    @property
    def _host_root(self) -> Path:
        """The x86-64 programs: qemu, and an LLVM that has models of Arm's cores."""
        return debian.unpacked(self.folder / "amd64", SUITE, "amd64", ("qemu-user", "llvm"))

    @property
    def _root(self) -> Path:
        return debian.unpacked(self.folder / "arm64", SUITE, "arm64", _PACKAGES)

    def set_up(self, requirement: str) -> None:
        self._pip_install("libraries", requirement)
        for stale in (self.folder / "libraries").glob("gpuacc*"):
            shutil.rmtree(stale)

    def install(self, wheel: Path) -> None:
        # Linux cannot start an Arm program by itself, so child processes start through scripts.
        programs = self._root / "usr" / "bin"
        self._write_script("python3", programs / "python3")
        self._write_script("ld", programs / "aarch64-linux-gnu-ld", f"--sysroot={self._root}")
        self._pip_install("wheel", "--no-deps", str(wheel))

    def _write_script(self, name: str, *command: Path | str) -> None:
        script = self.folder / "bin" / name
        script.parent.mkdir(exist_ok=True)
        words = shlex.join([*self.launcher(), *map(str, command)])
        script.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        script.chmod(0o755)

    def _pip_install(self, target: str, *arguments: str) -> None:
        version = (self._root / "usr" / "bin" / "python3").readlink().name.removeprefix("python")
        shutil.rmtree(self.folder / target, ignore_errors=True)
        command = [*PIP, "install", f"--target={self.folder / target}", "--no-compile"]
        command += ["--no-warn-conflicts", "--only-binary=:all:", f"--python-version={version}"]
        command += [f"--platform={tag}" for tag in _WHEELS]
        subprocess.run([*command, *arguments], check=True)

    def python(self) -> list[str]:
        return [str(self.folder / "bin" / "python3")]

    def launcher(self) -> list[str]:
        qemu = self._host_root / "usr" / "bin" / "qemu-aarch64"
        libraries = self._root / "usr" / "lib" / "aarch64-linux-gnu"
        return [str(qemu), "-L", str(self._root), "-E", f"LD_LIBRARY_PATH={libraries}"]

    def llvm(self, program: str) -> list[str]:
        """Returns the command line that starts one of LLVM's programs on the host."""
        libraries = self._host_root / "usr" / "lib" / "x86_64-linux-gnu"
        loader = [str(libraries / "ld-linux-x86-64.so.2"), "--library-path", str(libraries)]
        return [*loader, str(self._host_root / "usr" / "bin" / program)]

    def variables(self) -> dict[str, str]:
        return {
            "QEMU_CPU": self.name,
            "OCL_ICD_VENDORS": str(self._root / "etc" / "OpenCL" / "vendors"),
            "COMPILER_PATH": str(self.folder / "bin"),  # PoCL finds its linker there.
            "PYTHONHOME": str(self._root / "usr"),
            "PYTHONPATH": f"{self.folder / 'wheel'}:{self.folder / 'libraries'}",
            "PYTHONEXECUTABLE": self.python()[0],
        }
