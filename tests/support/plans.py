"""Plans networks without a device."""

from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.runtime.compiler import Compiler


def plans_of(network, *backends):
    """Those of each OpenCL partition, in branches and loops too."""
    plans = []

    def prepare(backend, part):
        if isinstance(backend, OpenClBackend):
            plans.append(Plan.of(part, backend.target))
        return CpuRef().prepare(part)

    Compiler(backends, prepare, {}).variant(network)
    return plans
