"""A comparison as one web page, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from mako.template import Template

from gpuacc.diagnose.results import Comparison, Status


@dataclass(frozen=True)
class Chart:
    """Relative error by depth on a logarithmic axis. Zero and infinity have lanes of their own."""

    count: int
    decades: range
    width = 960
    left, right, top, bottom = 64, 944, 16, 256
    lane = 26

    @staticmethod
    def of(errors: Sequence[float], count: int) -> Chart:
        powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [-7.5, -3.5]
        low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
        stride = math.ceil((high - low) / 8)
        return Chart(count, range(low, high + stride, stride))

    def x(self, depth: int) -> float:
        return round(self.left + (self.right - self.left) * (depth + 0.5) / self.count, 1)

    def y(self, error: float) -> float:
        if not 0 < error < math.inf:
            return self.top if error else self.bottom
        share = (math.log10(error) - self.decades[0]) / (self.decades[-1] - self.decades[0])
        return round(self.bottom - self.lane - share * (self.bottom - self.top - 2 * self.lane), 1)

    @property
    def ticks(self) -> dict[str, float]:
        powers = {f"1e{power}": self.y(float(f"1e{min(power, 308)}")) for power in self.decades}
        return {"exact": self.bottom, **powers, "∞": self.top}


def figure(value: float | None) -> str:
    return (
        "-"
        if value is None
        else f"{value:.2g}"
        if 1e-2 <= value < 100 or not value
        else f"{value:.1e}"
    )


def render_page(result: Comparison, title: str, notes: Sequence[str], advice: Sequence[str]) -> str:
    errors = [d.relative_l2 for row in result.layers for d in (row.alone, row.end_to_end)]
    chart = Chart.of([*errors, result.output_limit], max(len(result.layers), 1))
    text = files("gpuacc.templates").joinpath("report/compare.html.mako").read_text("utf-8")
    # Everything is escaped, so that no name from a model can become markup.
    template = Template(text, default_filters=["str", "h"], strict_undefined=True)
    names = {"title": title, "notes": notes, "advice": advice, "figure": figure, "Status": Status}
    return str(template.render(result=result, chart=chart, **names))
