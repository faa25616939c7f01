"""Builds GPU kernels with the vendors' offline compilers, and reports register spills.

It needs no GPU. On Debian: apt-get install intel-opencl-icd clang-15 rocm-device-libs
With CUDA's `ptxas` on the path, and libclc-15, it also builds the kernels that the tuner would try
first on an NVIDIA card, with `dp4a` and the matrix instruction.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gpuacc.backends.opencl.codegen.sources import program_source
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.target import Chooser, Target, best_guess
from gpuacc.devices import device_profile
from gpuacc.frontends import open_model
from tools import zoo

_CLANG = "clang-15 -x cl -cl-std=CL1.2 -O3 -S".split()  # noqa: SIM905
_NVIDIA_LIBRARY = "/usr/lib/clc/nvptx64--nvidiacl.bc"


def _output_of(command: list[str], folder: Path) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def intel_spills(source: Path) -> list[str]:
    log = _output_of(["ocloc", "compile", "-file", source.name, "-device", "tgllp"], source.parent)
    return [line.strip() for line in log.splitlines() if "spill" in line.lower()]


def amd_spills(source: Path) -> list[str]:
    libraries = next(Path("/usr/lib").glob("*/amdgcn/bitcode"), "rocm-device-libs-is-missing")
    target = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90c", f"--rocm-device-lib-path={libraries}"]
    listing = _output_of([*_CLANG, *target, "-o", "-", source.name], source.parent)
    scratch = re.findall(r"\.amdhsa_kernel (\w+).*?; ScratchSize: (\d+)", listing, re.DOTALL)
    if len(scratch) != source.read_text().count("__kernel"):
        sys.exit("clang's listing does not give a scratch size for every kernel")
    return [f"{name} uses {size} bytes of scratch memory" for name, size in scratch if int(size)]


def nvidia_spills(source: Path) -> list[str]:
    """Clang and libclc stand in for the front half of NVIDIA's own compiler."""
    target = ["--target=nvptx64-nvidia-nvcl", "-march=sm_80"]
    inner = ["-target-feature", "+ptx70", "-mlink-builtin-bitcode", _NVIDIA_LIBRARY]
    options = [*target, *(word for option in inner for word in ("-Xclang", option))]
    _output_of([*_CLANG, *options, "-o", "kernels.ptx", source.name], source.parent)
    log = _output_of(["ptxas", "-v", "-arch=sm_80", "kernels.ptx"], source.parent)
    stores = re.findall(r"properties for (\w+).*?(\d+) bytes spill stores", log, re.DOTALL)
    if len(stores) < source.read_text().count("__kernel"):
        sys.exit("ptxas does not give the spills of every kernel")
    return [f"{name} spills {size} bytes" for name, size in stores if int(size)]


COMPILERS: dict[str, tuple[Callable[[Path], list[str]], Chooser]] = {
    "intel-iris-xe": (intel_spills, best_guess),
    "amd-gfx90c": (amd_spills, best_guess),
} | ({"rtx-3050-laptop": (nvidia_spills, best_guess)} if shutil.which("ptxas") else {})


def check(path: Path, profile: str, precision: str) -> list[str]:
    model, (spills_of, chooser) = open_model(path), COMPILERS[profile]
    target = Target(device_profile(profile), False, precision == "fp16", chooser)
    plan = Plan.of(model.build(model.usual_shapes), target)
    sources = {kernel.name: kernel.source for kernel in plan.kernels}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "kernels.cl"
        source.write_text(program_source(sources.values()))
        spills = spills_of(source)
    print(
        f"{path.name}, {precision}, {profile}: {len(sources)} kernels, {len(spills)} spills",
        *spills,
        sep="\n  ",
    )
    return spills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: MobileNetV2 and ResNet-50")
    parser.add_argument("--batch", type=int, default=1, help="for the default models")
    options = parser.parse_args()
    paths = options.models or [zoo.onnx_file(name, False, options.batch) for name in zoo.NETWORKS]
    cases = [
        (path, name, kind) for path in paths for name in COMPILERS for kind in ("fp32", "fp16")
    ]
    sys.exit(any([check(*case) for case in cases]))  # noqa: C419


if __name__ == "__main__":
    main()
