"""The table of `gpuacc bench --layers`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuacc.backends.base import Backend
from gpuacc.cli.terminal import print_table, say, shortened
from gpuacc.diagnose.ceilings import Ceilings, measure
from gpuacc.diagnose.timing import Step


def kernel_report(
    steps: Sequence[Step], seconds: Sequence[float], backends: Sequence[Backend]
) -> dict[str, Any]:
    used = {step.backend for step in steps}
    ceilings = {b.name: measure(b.device) for b in backends if b.device and b.name in used}
    rows = []
    for step, taken in zip(steps, seconds, strict=True):
        nanoseconds = max(taken * 1e9, 1)
        gflops, traffic, peak = (
            step.flops / nanoseconds,
            step.bytes / nanoseconds,
            ceilings.get(step.backend),
        )
        rows.append(
            asdict(step)
            | {
                "milliseconds": taken * 1e3,
                "gflops": gflops,
                "gigabytes_per_second": traffic,
                "share_of_gflops": peak and gflops / peak.gflops,
                "share_of_bandwidth": peak and traffic / peak.gigabytes_per_second,
            }
        )
    return {"ceilings": {name: asdict(peak) for name, peak in ceilings.items()}, "layers": rows}


def print_kernels(report: dict[str, Any]) -> None:
    total = sum(row["milliseconds"] for row in report["layers"])
    rows = [
        (
            shortened(row["name"]) + f" +{len(row['layers']) - 1}" * (len(row["layers"]) > 1),
            f"{row['milliseconds']:7.3f}",
            f"{row['milliseconds'] / (total or 1):5.1%}".rjust(6),
            _against(row["gflops"], row["share_of_gflops"]),
            _against(row["gigabytes_per_second"], row["share_of_bandwidth"]),
            row["kernel"] or f"{row['kind']} in NumPy",
            row["schedule"] or "",
        )
        for row in report["layers"]
    ]
    say()
    print_table([("Layer", "     ms", " Share", "GFLOP/s", "GB/s", "Kernel", "Schedule"), *rows])
    say()
    say(f"These add up to {total:.3f} ms. In brackets: the share of the device's ceiling.")
    for name, peak in report["ceilings"].items():
        say(f"Ceilings of {name}: {Ceilings(**peak)}")


def _against(rate: float, share: float | None) -> str:
    if not rate:
        return "-"
    return f"{rate:.1f}" if share is None else f"{rate:.1f} ({share:.0%})"
