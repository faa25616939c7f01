"""Runs every suite, each in a process of its own, and fails if any does."""

import subprocess
import sys

_NODE_TESTS = [
    ["onnx", "--backends", backends, "--sizes", sizes]
    for sizes in ("constant", "open", "computed")
    for backends in ("CpuRef", "GpuAcc,CpuRef", "CpuAcc,CpuRef")
]

statuses = [
    subprocess.run([sys.executable, "-m", f"{__package__}.{suite}", *options]).returncode
    for suite, *options in (["nnapi"], *_NODE_TESTS)
]
sys.exit(any(statuses))
