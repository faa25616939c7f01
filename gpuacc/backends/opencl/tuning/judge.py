"""Checks each kernel of a plan against CpuRef, so that the tuner trusts no schedule's answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.backends.opencl.watching import Result, run_watched
from gpuacc.errors import InputError
from gpuacc.graph import Array, Network, Node, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.passes.provenance import provenance_of

_TOLERANCES = {2: 5e-3, 4: 1e-4, 8: 1e-10}
"""The largest difference, as a share of a tensor's largest value, by the bytes of its floats."""
_AFTER_QUANTIZED_INPUT = 2e-2
_ROUNDINGS = ("round", "floor", "ceil", "sign")
_MOST_FLIPPED = 0.01
"""The share of elements that may fall the other way, where a kernel rounds inexact floats."""


class Judge:
    def __init__(self, network: Network, inputs: Sequence[Array]) -> None:
        self._inputs, self._layers = inputs, {node.name: node for node in network.live_nodes()}
        self._answers = dict(zip(network.inputs.values(), inputs, strict=True))
        self._unanswered: set[Tensor] = set()

    def verdicts(self, plan: Plan, executor: Executor) -> list[bool | None]:
        """Returns whether each kernel is right, or `None` if CpuRef has no answer to go by.

        Each right value replaces the kernel's, so no error reaches the next. A kernel whose output
        is none of the model's tensors shares the verdict of the kernels that read it.
        """
        lowered = plan.lowered
        verdicts: list[bool | None] = [None] * len(plan.kernels)
        waiting: dict[Tensor, set[int]] = {}

        def watch(position: int, result: Result) -> None:
            group = lowered.groups[position]
            involved = {position}.union(*(waiting.get(lowered.owner(t), ()) for t in group.reads))
            sources = provenance_of(lowered.network, result.tensor)
            if not (source := next((s for s in sources if s.layer in self._layers), None)):
                for part, _ in result.places:
                    waiting.setdefault(part.whole, set()).update(involved)
                return
            tensor = self._layers[source.layer].outputs[source.position]
            actual = result.read()
            try:
                answer = static_value(tensor, self._answers)
            except InputError:  # A made-up index may be out of range.
                answer = source.as_in_model(actual, tensor.shape).astype(tensor.info.dtype)
                self._answers[tensor] = answer
                self._unanswered.add(tensor)
            with np.errstate(over="ignore"):
                expected = source.as_held(answer).astype(actual.dtype)
            result.write(expected)
            if tensor not in self._unanswered:
                nodes = [node for at in involved for node in lowered.groups[at].nodes]
                least = _TOLERANCES[2] * lowered.target.half_storage
                if any(plan.kernels[at].rounds_input for at in involved):
                    least = _AFTER_QUANTIZED_INPUT
                is_right = _agree(actual, expected, nodes, least)
                for at in involved:
                    verdicts[at] = is_right and verdicts[at] is not False

        run_watched(plan, executor, self._inputs, watch)
        return verdicts


def _agree(actual: Array, expected: Array, nodes: Sequence[Node], least: float) -> bool:
    """Whether the result of `nodes` is as expected, with a tolerance of at least `least`."""
    if expected.dtype.kind in "iub":
        right = actual == expected
    else:
        wanted = expected.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        allowed = max(_TOLERANCES[expected.itemsize], least) * largest
        right = np.isclose(actual.astype(np.float64), wanted, 0, allowed, equal_nan=True)
    flips = _MOST_FLIPPED * right.size if any(map(_rounds, nodes)) else 0
    return bool(right.size - np.count_nonzero(right) <= flips)


def _rounds(node: Node) -> bool:
    takes_floats = any(info.is_float for info in node.infos)
    function = getattr(node.layer, "function", None)
    return takes_floats and (function in _ROUNDINGS or not node.output.info.is_float)
