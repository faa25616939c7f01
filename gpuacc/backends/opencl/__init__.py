"""GpuAcc, CpuAcc and NpuAcc: rewrite, lower, fuse, render, compile, replay."""

from gpuacc.backends.opencl.backend import OpenClBackend

__all__ = ["OpenClBackend"]
