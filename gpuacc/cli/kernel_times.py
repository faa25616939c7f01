"""The table of `gpuacc bench --layers`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuacc.backends.base import Backend
from gpuacc.backends.opencl.calibration.ceilings import measure
from gpuacc.cli.terminal import print_table, say, shortened
from gpuacc.devices.ceilings import Ceilings
from gpuacc.diagnose.timing import Step


def kernel_report(
    steps: Sequence[Step], seconds: Sequence[float], backends: Sequence[Backend]
) -> dict[str, Any]:
    used = {step.backend for step in steps}
    ceilings = {b.name: measure(b.device) for b in backends if b.device and b.name in used}
    rows = [
        _row(step, taken, ceilings.get(step.backend))
        for step, taken in zip(steps, seconds, strict=True)
    ]
    return {"ceilings": {name: asdict(peak) for name, peak in ceilings.items()}, "layers": rows}


def _row(step: Step, seconds: float, peak: Ceilings | None) -> dict[str, Any]:
    least = max(seconds, 1e-9)
    limits = peak.limits(step.flops, step.bytes) if peak else {}
    shares = {name: allowed / least for name, allowed in limits.items()}
    return asdict(step) | {
        "milliseconds": seconds * step.calls * 1e3,
        "gflops": step.flops / least / 1e9,
        "gigabytes_per_second": step.bytes / least / 1e9,
        "share_of_gflops": shares.get("arithmetic"),
        "share_of_bandwidth": shares.get("memory"),
        "share_of_ceilings": max(shares.values(), default=None),
        "bound": max(shares, key=shares.__getitem__, default=None),
    }


def print_kernels(report: dict[str, Any]) -> None:
    total = sum(row["milliseconds"] for row in report["layers"]) or 1e-9
    rows = [
        (
            _name(row),
            f"{row['milliseconds']:7.3f}",
            f"{row['milliseconds'] / total:5.1%}".rjust(6),
            _against(row["gflops"], row["share_of_gflops"]),
            _against(row["gigabytes_per_second"], row["share_of_bandwidth"]),
            row["bound"] or "-",
            row["kernel"] or f"{row['kind']} {'as a whole' if row['is_loop'] else 'in NumPy'}",
            row["schedule"] or "",
        )
        for row in report["layers"]
    ]
    heading = ("Layer", "     ms", " Share", "GFLOP/s", "GB/s", "Bound", "Kernel", "Schedule")
    say()
    print_table([heading, *rows])
    say()
    say(f"These add up to {total:.3f} ms. In brackets: the share of the device's ceiling.")
    for name, peak in report["ceilings"].items():
        own = [row for row in report["layers"] if row["backend"] == name]
        allowed = sum(row["milliseconds"] * row["share_of_ceilings"] for row in own)
        say(f"Ceilings of {name}: {Ceilings(**peak)}")
        say(f"  Estimate: they allow {allowed:.3f} ms for its kernels, without the launches")


def _name(row: dict[str, Any]) -> str:
    fused, calls = len(row["layers"]) - 1, int(row["calls"])
    return shortened(row["name"]) + f" +{fused}" * (fused > 0) + f" (x{calls})" * (calls > 1)


def _against(rate: float, share: float | None) -> str:
    if not rate:
        return "-"
    return f"{rate:.1f}" if share is None else f"{rate:.1f} ({share:.0%})"
