"""Makes sure that this virtual environment has an OpenCL driver that works.

The PoCL of the `pocl` extra cannot compile for processors newer than its LLVM 14, and needs the
system's linker. Where it fails and there is no other driver, Intel's CPU runtime is installed.
"""

from __future__ import annotations

import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

from gpuacc.devices.drivers import installation_advice

_TRIAL = """
import numpy, gpuacc
from gpuacc.backends.policy import backend_for, best_device
net = gpuacc.Network()
net.output("y", net.add(gpuacc.layers.Activation("relu"), net.input("x", gpuacc.TensorInfo([4]))))
gpuacc.load(net, backends=[backend_for(best_device().type)]).run(numpy.ones(4))
"""


def driver_works() -> bool:
    """Whether a small model runs. It uses a child process, since a broken driver may abort."""
    return subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True).returncode == 0


def install_intel_runtime() -> None:
    print("No OpenCL driver works here, so Intel's CPU runtime is being installed.", flush=True)
    checkout = Path(__file__).parents[1]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "-e", f"{checkout}[intel]"], check=True
    )
    # The loader in pyopencl's wheel reads this folder as well as the system's.
    vendors = Path(sysconfig.get_path("platlib")) / "pyopencl" / ".libs"
    (vendors / "pocl.icd").unlink(missing_ok=True)
    (vendors / "intel-cpu.icd").write_text(f"{Path(sys.prefix) / 'lib' / 'libintelocl.so'}\n")


def main() -> None:
    if driver_works():
        return
    is_ours_to_change = sys.prefix != sys.base_prefix
    if is_ours_to_change and (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        install_intel_runtime()
        if driver_works():
            return
    sys.exit(f"No OpenCL driver works here. {installation_advice()}")


if __name__ == "__main__":
    main()
