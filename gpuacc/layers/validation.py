"""A layer that stops a run whose data is invalid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.errors import InputError
from gpuacc.graph import Array, TensorInfo, rules
from gpuacc.layers.elementwise import Elementwise


@dataclass(frozen=True)
class Require(Elementwise):
    """Passes its first input on, if all values of its second input lie in [`start`, `stop`).

    Otherwise the run raises `InputError(message)`. The default range accepts only true.
    """

    arity = (2, 2)
    # Invalid constants fail the runs that reach them, and not the load.
    folds = False

    message: str
    start: int = 1
    stop: int = 2

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, values = inputs
        return (
            rules.not_per_axis(input=x)
            + rules.type_any_of(("bool", "int32", "int64"), values=values)
            + (
                rules.broadcast_compatible(input=x, values=values)
                or rules.shape_is(self.output_shape(inputs), input=x)
            )
            + rules.holds(
                self.start > -(2**31) and self.stop < 2**31, "the range does not fit 32 bits"
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def accepts(self, values: Array) -> bool:
        if not values.size:
            return True
        return self.start <= int(values.min()) and int(values.max()) < self.stop

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        if not self.accepts(arrays[1]):
            raise InputError(self.message)
        return arrays[0]
