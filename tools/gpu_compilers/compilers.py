"""The compilers, each with the profile that its kernels are planned for."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from gpuacc.devices import DeviceProfile, device_profile
from tools.gpu_compilers import listings, roots, worker
from tools.gpu_compilers.listings import Counts

_CLANG_OPTIONS = ("-x", "cl", "-cl-std=CL1.2", "-O3", "-S")


class Compiler(ABC):
    @property
    @abstractmethod
    def profile(self) -> DeviceProfile: ...

    @abstractmethod
    def listing(self, source: str, options: Sequence[str]) -> str:
        """Compiles a program of one kernel, and returns the compiler's listing."""

    @abstractmethod
    def counts(self, listing: str) -> Counts: ...


@dataclass
class Mesa(Compiler):
    """A real Mesa driver on a no-op shim for its kernel module. It compiles but cannot run."""

    shim: str
    variables: Mapping[str, str]
    read: Callable[[str, int], Counts]
    architecture: str = "amd64"
    compute_units: int = 0
    """The real chip's compute units, for a shim that reports none."""

    @property
    def profile(self) -> DeviceProfile:
        reported = self._started[1]
        return replace(reported, compute_units=self.compute_units or reported.compute_units)

    def listing(self, source: str, options: Sequence[str]) -> str:
        process = self._started[0]
        print(json.dumps([source, options]), file=process.stdin, flush=True)
        return _until_mark(process)

    def counts(self, listing: str) -> Counts:
        text, _, scratch_bytes = listing.rpartition(worker.MARK)
        return self.read(text, int(scratch_bytes))

    @cached_property
    def _started(self) -> tuple[subprocess.Popen[str], DeviceProfile]:
        """The worker process and its device's profile. The worker ends when this process does."""
        program = ["/usr/bin/python3", "-m", worker.__name__]
        command = roots.inside(self.architecture, program, f"lib{self.shim}_noop_drm_shim.so")
        environment = {
            "PATH": os.environ["PATH"],
            "OCL_ICD_VENDORS": str(roots.root(self.architecture) / "etc/OpenCL/vendors"),
            "GPUACC_CACHE_DIR": str(roots.FOLDER / "cache"),
            "GPUACC_TRUST_DEVICE": "1",
            "MESA_SHADER_CACHE_DISABLE": "true",
            "PYTHONPYCACHEPREFIX": str(roots.FOLDER / "bytecode"),
            **self.variables,
        }
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            command,
            cwd=roots.PROJECT,
            env=environment,
            stderr=subprocess.STDOUT,
            text=True,
            **pipes,
        )
        described = _until_mark(process).rpartition(worker.MARK)[2]
        return process, DeviceProfile.from_json(json.loads(described))


def _until_mark(process: subprocess.Popen[str]) -> str:
    lines = []
    for line in process.stdout or ():
        lines.append(line)
        if worker.MARK in line:
            return "".join(lines)
    sys.exit(f"The driver ended with status {process.wait()}:\n{''.join(lines[-30:])}")


@dataclass
class Offline(Compiler):
    """A vendor's compiler that needs no driver, with a built-in profile."""

    profile_name: str
    build: Callable[[Path, Sequence[str]], str]
    read: Callable[[str], Counts]

    @property
    def profile(self) -> DeviceProfile:
        return device_profile(self.profile_name)

    def listing(self, source: str, options: Sequence[str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "kernel.cl").write_text(source)
            return self.build(Path(folder), options)

    def counts(self, listing: str) -> Counts:
        return self.read(listing)


def _output_of(command: Sequence[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def _ocloc(device: str, folder: Path, options: Sequence[str]) -> str:
    name = next((roots.root("amd64") / "usr/bin").glob("ocloc*")).name
    output = ("-output", "kernel", "-output_no_suffix")
    for arguments in (
        ("compile", "-file", "kernel.cl", *output, "-options", " ".join(("-w", *options))),
        ("disasm", "-file", "kernel.bin"),
    ):
        _output_of(
            roots.inside("amd64", [f"/usr/bin/{name}", *arguments, "-device", device]), folder
        )
    (assembly,) = folder.glob("dump/.text.*.asm")
    return f"{(folder / 'dump/.ze_info').read_text()}\n{assembly.read_text()}"


def _rocm(chip: str, folder: Path, _: Sequence[str]) -> str:
    """Debian 12's device libraries know no RDNA 3, which takes the same paths there as RDNA 2."""
    (libraries,) = Path("/usr/lib").glob("*/amdgcn/bitcode")
    shutil.copytree(libraries, own := folder / "libraries")
    shutil.copy(own / "oclc_isa_version_1036.bc", own / "oclc_isa_version_1103.bc")
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", f"--rocm-device-lib-path={own}"]
    return _output_of(["clang-19", *_CLANG_OPTIONS, *target, "-o", "-", "kernel.cl"], folder)


def _ptxas(folder: Path, _: Sequence[str]) -> str:
    """Compiles with `ptxas`. Clang and libclc stand in for NVIDIA's OpenCL front end."""
    library = "/usr/lib/clc/nvptx64--nvidiacl.bc"
    inner = ["-target-feature", "+ptx70", "-mlink-builtin-bitcode", library]
    options = ["--target=nvptx64-nvidia-nvcl", "-march=sm_80"]
    options += [word for option in inner for word in ("-Xclang", option)]
    _output_of(["clang-15", *_CLANG_OPTIONS, *options, "-o", "kernel.ptx", "kernel.cl"], folder)
    return _output_of(["ptxas", "-v", "-arch=sm_80", "kernel.ptx"], folder)


# fmt: off
COMPILERS: dict[str, Compiler] = {
    "mali-g610": Mesa("panfrost", {"RUSTICL_ENABLE": "panfrost", "PAN_GPU_ID": "a867",
                                   "BIFROST_MESA_DEBUG": "shaderdb,shaders"},
                      listings.mali, architecture="arm64"),
    "adreno-730": Mesa("freedreno", {"RUSTICL_ENABLE": "freedreno", "FD_GPU_ID": "730",
                                     "IR3_SHADER_DEBUG": "cs"}, listings.adreno),
    "apple-m1": Mesa("asahi", {"RUSTICL_ENABLE": "asahi", "AGX_MESA_DEBUG": "shaderdb,shaders"},
                     listings.apple, compute_units=8),
    "amd-renoir": Mesa("amdgpu", {"RUSTICL_ENABLE": "radeonsi", "AMDGPU_GPU_ID": "renoir",
                                  "AMD_DEBUG": "cs,asm,stats"}, listings.amd_mesa),
    "amd-renoir-rocm": Offline("amd-gfx90c", partial(_rocm, "gfx90c"), listings.amd_llvm),
    "radeon-780m": Mesa("amdgpu", {"RUSTICL_ENABLE": "radeonsi", "AMDGPU_GPU_ID": "phoenix",
                                   "AMD_DEBUG": "cs,asm,stats"},
                        partial(listings.amd_mesa, most_waves=16)),
    "radeon-780m-rocm": Offline("radeon-780m", partial(_rocm, "gfx1103"),
                                partial(listings.amd_llvm, most_waves=16)),
    "intel-iris-xe": Offline("intel-iris-xe", partial(_ocloc, "tgllp"), listings.intel),
    "intel-arc-140v": Offline("intel-arc-140v", partial(_ocloc, "lnl-m"), listings.intel),
}
# fmt: on
if shutil.which("ptxas"):  # It comes with CUDA, which Debian's main archive lacks.
    COMPILERS["rtx-3050-laptop"] = Offline("rtx-3050-laptop", _ptxas, listings.nvidia)
