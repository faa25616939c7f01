"""A process's peak memory on Linux. `getrusage` would count its parent's."""

from pathlib import Path


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
