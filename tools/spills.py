"""Builds the default GPU kernels with Intel's and AMD's offline compilers, and reports spills.

It needs no GPU. On Debian: apt-get install intel-opencl-icd clang-15 rocm-device-libs
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gpuacc.backends.opencl.codegen.sources import program_source
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.target import Target
from gpuacc.devices import device_profile
from gpuacc.frontends import open_model
from tools import zoo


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
    options = "-x cl -cl-std=CL1.2 -target amdgcn-amd-amdhsa -mcpu=gfx90c -O3 -S -o -".split()  # noqa: SIM905
    command = ["clang-15", *options, f"--rocm-device-lib-path={libraries}", source.name]
    listing = _output_of(command, source.parent)
    scratch = re.findall(r"\.amdhsa_kernel (\w+).*?; ScratchSize: (\d+)", listing, re.DOTALL)
    if len(scratch) != source.read_text().count("__kernel"):
        sys.exit("clang's listing does not give a scratch size for every kernel")
    return [f"{name} uses {size} bytes of scratch memory" for name, size in scratch if int(size)]


COMPILERS: dict[str, Callable[[Path], list[str]]] = {
    "intel-iris-xe": intel_spills,
    "amd-gfx90c": amd_spills,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: MobileNetV2 and ResNet-50")
    paths = parser.parse_args().models or [zoo.onnx_file(n, trained=False) for n in zoo.NETWORKS]
    spilled = False
    for path in paths:
        model = open_model(path)
        for name, spills_of in COMPILERS.items():
            plan = Plan.of(
                model.build(model.usual_shapes), Target(device_profile(name), for_cpu=False)
            )
            sources = {kernel.name: kernel.source for kernel in plan.kernels}
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder) / "kernels.cl"
                source.write_text(program_source(sources.values()))
                spills = spills_of(source)
            print(
                f"{path.name} for {name}: {len(sources)} kernels, {len(spills)} spills",
                *spills,
                sep="\n  ",
            )
            spilled |= bool(spills)
    sys.exit(spilled)


if __name__ == "__main__":
    main()
