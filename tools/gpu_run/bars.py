"""The bars that gpuacc is to meet on a large GPU, beside the figures of a run's steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tools.gpu_run import steps


@dataclass(frozen=True)
class Bar:
    name: str
    limit: float
    step: str
    keys: tuple[str | int, ...]
    """The way to the figure through the step's first result."""
    is_floor: bool = False
    rests_on: str | None = None
    """Another step, which would flatter the figure if it did not finish."""


def _bars() -> Iterator[Bar]:
    for model in steps.NETWORKS:
        step = steps.benchmark_name(model, "fp32", "torch")
        keys = "results", 0, "engines", steps.GRAPHS_PEER, "ratio"
        yield Bar(f"{model}: time / CUDA graphs' time", 1, step, keys)
    for precision in steps.PRECISIONS:
        name = f"{steps.LARGE_LLAMA} at {precision}: a token's share of the bandwidth"
        step = steps.tokens_name("time", steps.LARGE_LLAMA, precision)
        yield Bar(name, 0.35, step, ("prompts", 0, "bandwidth_share"), is_floor=True)
    for model in steps.NETWORKS:
        name, step = f"{model}: untuned time / tuned time", steps.untuned_name("time", model)
        tuning = steps.untuned_name("tune", model)
        yield Bar(name, 1.1, step, ("calibrated", "ratio"), rests_on=tuning)
    yield Bar("seconds of calibration", 10, steps.CALIBRATION, ("seconds",))


def bars(done: Mapping[str, Mapping[str, Any]], is_real: bool) -> list[dict[str, Any]]:
    """Returns the bars whose steps the run has. Only real sizes on a GPU can meet or miss one."""
    return [_judged(bar, done, is_real) for bar in _bars() if bar.step in done]


def line(bar: Mapping[str, Any]) -> str:
    figure = "-" if bar["measured"] is None else f"{bar['measured']:.3g}"
    return f"{figure:>8}  {bar['bar']:13}  {bar['name']}: {bar['verdict']}"


def _judged(bar: Bar, done: Mapping[str, Mapping[str, Any]], is_real: bool) -> dict[str, Any]:
    figure = _figure(bar, done[bar.step])
    statuses = {n: done.get(n, {}).get("status", "not run") for n in (bar.step, bar.rests_on) if n}
    if unfinished := [f"{name} ({s})" for name, s in statuses.items() if s != "passed"]:
        verdict = f"not judged, for want of {' and '.join(unfinished)}"
    elif figure is None:
        verdict = "not measured"
    elif not is_real:
        verdict = "not judged in a rehearsal"
    else:
        is_met = figure >= bar.limit if bar.is_floor else figure <= bar.limit
        verdict = "met" if is_met else "missed"
    limit = f"at {'least' if bar.is_floor else 'most'} {bar.limit}"
    return {"name": bar.name, "bar": limit, "measured": figure, "verdict": verdict}


def _figure(bar: Bar, step: Mapping[str, Any]) -> float | None:
    with suppress(LookupError, TypeError):
        found = step["results"][0]
        for key in bar.keys:
            found = found[key]
        return float(found)
    return None
