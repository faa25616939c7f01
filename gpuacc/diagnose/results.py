"""What `compare` finds."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from gpuacc.diagnose.differences import Difference, Tolerance
from gpuacc.errors import InputError


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong values"
    NOT_FINITE = "NaN or infinity"
    OVERFLOW = "float16 overflow"
    LOST_PRECISION = "lost precision"
    DRIFT = "accumulated error"
    """The layer is right alone, but the end-to-end error first passes the limit here."""
    UNJUDGED = "input does not fit"
    """The layer cannot be judged, because float16 cannot hold the reference's input."""
    FALLBACK = "not tested"
    """The backend under test refused the layer."""

    @property
    def is_fault(self) -> bool:
        return self not in (Status.OK, Status.UNJUDGED, Status.FALLBACK)


@dataclass(frozen=True)
class LayerComparison:
    """The result for one layer, together with the layers that are fused into its kernel."""

    name: str
    kind: str
    layers: tuple[str, ...]
    backend: str
    kernels: tuple[str, ...]
    type: str
    status: Status
    alone: Difference
    """The error that the layer itself makes, when it is given the reference's inputs."""
    end_to_end: Difference
    """The error in a whole run, which includes the error of earlier layers."""
    tolerance: Tolerance

    @property
    def ok(self) -> bool:
        return not self.status.is_fault

    def describe(self) -> str:
        d = self.end_to_end if self.status is Status.DRIFT else self.alone
        others = ", ".join(repr(name) for name in self.layers if name != self.name)
        fused = f" (fused with {others})" if others else ""
        return (
            f"{self.kind} layer {self.name!r}{fused}: {self.status}. "
            f"{d.wrong:,} of {d.size:,} elements are off; the worst, at {list(d.worst)}, "
            f"is {d.actual:.7g} and should be {d.expected:.7g}."
        )


@dataclass(frozen=True)
class Comparison:
    tested: str
    reference: str
    """`tested` and `reference` each name a backend, its device and its precision."""
    layers: list[LayerComparison]
    outputs: dict[str, Difference]
    output_limit: float
    """The largest relative L2 error that an output may have."""
    keep_float32: tuple[str, ...] = ()
    """The layers that made the comparison pass when they were given as `keep_float32`."""
    dynamic_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The one shape at which each dynamic input was compared."""
    not_reached: tuple[str, ...] = ()
    """The branches and loop bodies that these inputs did not run, and that were not compared."""
    culprit_source: str | None = field(default=None, repr=False)
    """The OpenCL C of the culprit's kernels."""
    _save_repro: Callable[[Path], None] | None = field(default=None, repr=False, compare=False)

    @property
    def culprit(self) -> LayerComparison | None:
        """The first layer at fault, or `None` if all agree."""
        return next((layer for layer in self.layers if not layer.ok), None)

    @property
    def ok(self) -> bool:
        outputs_agree = all(d.is_within(self.output_limit) for d in self.outputs.values())
        return outputs_agree and self.culprit is None

    @property
    def verdict(self) -> str:
        untested = {n for row in self.layers if row.status is Status.FALLBACK for n in row.layers}
        verdict = f"{self.tested} {'agrees with' if self.ok else 'differs from'} {self.reference}."
        if sizes := ", ".join(f"{name} {list(s)}" for name, s in self.dynamic_shapes.items()):
            verdict += f" Only one size of its dynamic inputs was checked: {sizes}."
        if self.not_reached:
            verdict += (
                f" Not checked, since these inputs do not reach it: {', '.join(self.not_reached)}."
            )
        return verdict + (f" Layers refused, and so not tested: {len(untested)}." * bool(untested))

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "tested": self.tested,
            "reference": self.reference,
            "culprit": self.culprit and asdict(self.culprit),
            "keep_float32": self.keep_float32,
            "dynamic_shapes": self.dynamic_shapes,
            "not_reached": self.not_reached,
            "output_limit": self.output_limit,
            "outputs": {name: asdict(d) for name, d in self.outputs.items()},
            "layers": [asdict(layer) | {"ok": layer.ok} for layer in self.layers],
        }

    def save_repro(self, folder: str | os.PathLike[str]) -> None:
        """Writes the culprit's kernels and data, and a script that replays them without gpuacc."""
        if self._save_repro is None:
            raise InputError("no single kernel is at fault, so there is nothing to reproduce")
        self._save_repro(Path(folder))
