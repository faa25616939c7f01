"""Runs under a Mesa driver. It prints the device's profile, and then builds programs.

Standard input has a line of JSON for each program: its source and its options. The driver prints
its listings, and after each this prints `MARK` and the kernel's bytes of scratch memory.
"""

from __future__ import annotations

import ctypes
import json
import sys
from importlib import import_module

MARK = "=== gpuacc:"


def main() -> None:
    # Apple's driver prints to both streams, whose lines must stay in order.
    libc = ctypes.CDLL(None)
    libc.setlinebuf(ctypes.c_void_p.in_dll(libc, "stdout"))
    # Installing would put these folders inside gpuacc, but it is not installed here.
    sys.modules.update({f"gpuacc.{n}": import_module(n) for n in ("templates", "kernels_cl")})
    discovery = import_module("gpuacc.devices.discovery")
    cl, (device,) = discovery.opencl(), discovery.devices()
    print(MARK, json.dumps(device.profile.to_json()), flush=True)
    for line in sys.stdin:
        source, options = json.loads(line)
        program = cl.Program(device.context, source).build(options, cache_dir=False)
        (kernel,) = program.all_kernels()
        query = cl.kernel_work_group_info.PRIVATE_MEM_SIZE
        print(MARK, kernel.get_work_group_info(query, device.handle), flush=True)


if __name__ == "__main__":
    main()
