"""The compiled stages that a model keeps: many, since planning takes far longer than a run."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

from gpuacc.graph import Array, TensorInfo
from gpuacc.runtime.program import Program

Path: TypeAlias = tuple[Hashable, ...]
"""The input shapes, and a digest of the values that were asked for so far."""
Values: TypeAlias = dict[int, Array]
"""Tensors are numbered in the order of their making, which is the same along the same path."""


_STAGES_KEPT = 256
_LAYERS_KEPT = 50_000
"""In all stages together, so that a large model keeps fewer."""
_STAGES_AWAKE = 64
_SHAPES_AWAKE = 4


@dataclass(frozen=True)
class Stage:
    program: Program
    reads: list[int]
    writes: list[int]
    asks: int | None
    """The tensor whose value picks the next stage; `None` in the last."""
    results: dict[str, int]
    infos: dict[str, TensorInfo]

    def run(self, values: Values) -> None:
        results = self.program.run([values[number] for number in self.reads])
        values.update(zip(self.writes, results, strict=True))


class Shelf:
    """Only the stages of the last few shapes hold memory to work in."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Path, Stage] = OrderedDict()
        self._awake: OrderedDict[Path, Stage] = OrderedDict()

    def get(self, path: Path) -> Stage | None:
        if stage := self._kept.get(path):
            self._use(path, stage)
        return stage

    def put(self, path: Path, stage: Stage) -> None:
        self._kept[path] = stage
        self._use(path, stage)
        layers = sum(len(kept.program.placement) for kept in self._kept.values())
        while len(self._kept) > len(self._awake) and (
            len(self._kept) > _STAGES_KEPT or layers > _LAYERS_KEPT
        ):
            layers -= len(self._kept.popitem(last=False)[1].program.placement)

    def _use(self, path: Path, stage: Stage) -> None:
        self._kept.move_to_end(path)
        self._awake[path] = stage
        self._awake.move_to_end(path)
        while len(self._awake) > _STAGES_AWAKE or len({p[0] for p in self._awake}) > _SHAPES_AWAKE:
            for executable in self._awake.popitem(last=False)[1].program.executables:
                executable.rest()
