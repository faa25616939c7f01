"""Takes a network through the compiler and into the runtime."""

from __future__ import annotations

from dataclasses import replace

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.compiler.linking import link
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.fallbacks import PlanRefused
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused, WorkGroupTooLarge
from gpuacc.backends.opencl.runtime.executor import Executor, LauncherTest, load_step
from gpuacc.graph import Network
from gpuacc.module.constants import Keep


def plan_and_load(
    network: Network,
    backend: str,
    context: Context,
    target: Target,
    may_launch: LauncherTest | None = None,
    progress: Progress | None = None,
    keep: Keep | None = None,
) -> tuple[Plan, Executor]:
    """Plans again if a built kernel allows smaller work-groups than its device does."""
    sizes = network.symbols.values if network.symbols else ()
    while True:
        plan = Plan.of(network, target)
        try:
            return plan, load_step(link(plan, backend, keep), context, sizes, may_launch, progress)
        except KernelRefused as error:
            raise PlanRefused(error, [k for k in plan.kernels if k.name in error.names]) from error
        except WorkGroupTooLarge as error:
            smaller = replace(target.profile, max_work_group_size=error.limit)
            target = replace(target, profile=smaller)
