"""Measures how fast a device can compute, move memory and start a kernel."""

from __future__ import annotations

import time
from importlib.resources import files
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.runtime.errors import driver_errors
from gpuacc.devices import Device, DeviceType
from gpuacc.devices.ceilings import Ceilings
from gpuacc.devices.discovery import opencl

_CHAINS = 12
_LONG_ENOUGH = 0.003
"""The least seconds of a timed launch: far above launch overhead, and far below a watchdog."""
_TRAFFIC_BYTES = 2**27
_LAUNCHES = 200
_REPEATS, _QUICK_REPEATS = 12, 3


def measure(device: Device, is_quick: bool = False) -> Ceilings:
    """Measures a device's arithmetic rate, bandwidth and launch time, each as its best try."""
    cl, profile = opencl(), device.profile
    target = Target(profile, for_cpu=profile.type == DeviceType.CPU)
    width = target.vector_width
    source = files("gpuacc.kernels_cl").joinpath("ceilings.cl").read_text("utf-8")
    most = _TRAFFIC_BYTES // 4 if is_quick else _TRAFFIC_BYTES
    size = min(most, profile.max_allocation, profile.global_memory // 8) // 2**14 * 2**14
    vectors = size // (4 * width)

    def seconds(kernel: Any, items: int, *arguments: Any, launches: int = 1) -> float:
        kernel.set_args(*arguments)
        times = []
        for _ in range(1 + (_QUICK_REPEATS if is_quick else _REPEATS)):
            started = time.perf_counter()
            for _ in range(launches):
                cl.enqueue_nd_range_kernel(queue, kernel, (items,), None)
            queue.finish()
            times.append(time.perf_counter() - started)
        return min(times[1:]) / launches

    with driver_errors(device, "to run the measurements"):
        program = device.build(f"#define FLOATS float{width}\n{source}")
        arithmetic, traffic, idle = (
            cl.Kernel(program, n) for n in ("arithmetic", "traffic", "idle")
        )
        queue = cl.CommandQueue(device.context)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        ones = np.ones(size // 4, np.float32)
        first, second = (cl.Buffer(device.context, flags, hostbuf=ones) for _ in range(2))
        items, rounds, taken = min(16 * target.busy_items, vectors), 16, 0.0
        while taken < _LONG_ENOUGH and rounds < 2**28:
            rounds *= 4
            taken = seconds(arithmetic, items, first, np.float32(0.5), np.int32(rounds))
        return Ceilings(
            2 * _CHAINS * width * items * rounds / taken / 1e9,
            2 * size / seconds(traffic, vectors, first, second) / 1e9,
            seconds(idle, 1, first, launches=_LAUNCHES) * 1e6,
        )
