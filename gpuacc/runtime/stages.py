"""Runs a model whose graph may depend on its data.

A front end that needs a value to go on, such as a condition or a count of boxes, asks for it. All
that the value depends on is then compiled as one stage and run. Stages are kept by the input
shapes and the values that led to them, so a run that takes a known path only replays.
Most models never ask, and have one stage.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager

from gpuacc.errors import DeviceError, NeedsData
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Node, Shape, Tensor
from gpuacc.runtime.partition import extract
from gpuacc.runtime.program import Program
from gpuacc.runtime.shelf import Path, Shelf, Stage, Values
from gpuacc.runtime.variation import Variation


class Stages:
    def __init__(self, source: Source, compile_network: Callable[[Network], Program]) -> None:
        self.source = source
        self.compile = compile_network
        self.last: list[Stage] = []
        """Those of the last run, or what was compiled ahead."""
        self.last_shapes: Mapping[str, Shape] | None = None
        self.variation = Variation()
        self.needed_later: set[int] = set()
        self._known = Shelf()
        self._lock = threading.RLock()

    def prepare(self, shapes: Mapping[str, Shape]) -> Stage:
        """Compiles as far as is possible without data."""
        with self._lock, _host_memory():
            trace = _Trace(self, shapes, None)
            trace.finish()
            self.last, self.last_shapes = trace.stages, shapes
            return trace.stages[0]

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        with _host_memory():
            return self._run(arrays)

    def _run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        shapes = {name: array.shape for name, array in arrays.items()}
        values, taken = dict(enumerate(arrays.values())), []
        path: Path = (tuple(shapes.values()), b"")
        while stage := self.find(path, values):
            stage.run(values)
            taken.append(stage)
            if stage.asks is None:
                break
            path = _extended(path, values[stage.asks])
        else:
            with self._lock:
                trace = _Trace(self, shapes, values, taken)
                trace.finish()
                taken = trace.stages
        self.last, self.last_shapes = taken, shapes
        results: dict[str, Array] = {}
        for name, number in taken[-1].results.items():
            is_shared = number < len(arrays) or any(values[number] is r for r in results.values())
            results[name] = values[number].copy() if is_shared else values[number]
        return results

    def find(self, path: Path, at_hand: Container[int]) -> Stage | None:
        """Another thread may have compiled it to read what this run's earlier stages let go."""
        with self._lock:
            stage = self._known.get(path)
            return stage if stage and all(number in at_hand for number in stage.reads) else None

    def keep(self, path: Path, stage: Stage) -> None:
        self._known.put(path, stage)

    def forget(self) -> None:
        with self._lock:
            self._known = Shelf()


class _Trace:
    """One pass of the front end, which compiles and runs each stage as its end is reached."""

    def __init__(
        self,
        owner: Stages,
        shapes: Mapping[str, Shape],
        values: Values | None,
        done: Sequence[Stage] = (),
    ) -> None:
        self.stages: list[Stage] = []
        self._owner, self._shapes, self._values, self._done = owner, shapes, values, done
        self._path: Path = (tuple(shapes.values()), b"")
        self._network = Network(self._resolve)
        self._numbers: dict[Tensor, int] = {}
        self._at_hand: set[int] = set(range(len(shapes)))
        self._ran: set[Node] = set()
        self._order: dict[Node, int] = {}
        self._is_wasteful = False

    def finish(self) -> None:
        try:
            self._owner.source.trace_into(self._network, self._shapes)
            self._advance(list(self._network.outputs.values()), None)
        except NeedsData:
            return
        finally:
            self._network.resolver = None  # A cycle would keep device memory after `close`.
        if self._is_wasteful:
            self._owner.forget()

    def _resolve(self, tensor: Tensor, keep: Sequence[Tensor]) -> Array:
        self._advance([tensor, *(t for t in keep if not t.is_static)], tensor)
        if self._values is None:
            raise NeedsData("only a run can go further")
        value = self._values[self._numbers[tensor]]
        self._path = _extended(self._path, value)
        return value

    def _advance(self, wanted: list[Tensor], asked: Tensor | None) -> None:
        self._number_new_tensors(wanted)
        nodes = self._missing(wanted)
        if len(self.stages) < len(self._done):
            stage = self._done[len(self.stages)]
        else:
            known = self._owner.find(self._path, self._at_hand)
            stage = known or self._compile(nodes, wanted, asked)
            self._owner.keep(self._path, stage)
            if self._values is not None:
                stage.run(self._values)
        self.stages.append(stage)
        self._at_hand.update(stage.writes)
        self._ran.update(nodes)

    def _compile(self, nodes: list[Node], wanted: list[Tensor], asked: Tensor | None) -> Stage:
        numbers, later = self._numbers, self._owner.needed_later
        # What an earlier stage made but did not hand on is made again, once: next time it is kept.
        fresh = (node for node in nodes if node not in self._ran)
        for tensor in (*wanted, *(t for node in fresh for t in node.inputs)):
            is_lost = tensor.producer in self._ran and not tensor.is_static
            if is_lost and all(numbers[tensor] not in known for known in (later, self._at_hand)):
                later.add(numbers[tensor])
                self._is_wasteful = True
        made = (t for node in nodes if asked and not node.is_static for t in node.outputs)
        exported = [*wanted, *(tensor for tensor in made if numbers[tensor] in later)]
        writes = [t for t in dict.fromkeys(exported) if numbers[t] not in self._at_hand]
        network, reads = extract(nodes, writes)
        outputs = self._network.outputs
        return Stage(
            self._owner.compile(self._owner.variation.marked(network)),
            [numbers[tensor] for tensor in reads],
            [numbers[tensor] for tensor in writes],
            numbers[asked] if asked else None,
            {name: numbers[tensor] for name, tensor in outputs.items()},
            {name: tensor.info for name, tensor in outputs.items()},
        )

    def _number_new_tensors(self, wanted: Sequence[Tensor]) -> None:
        new = self._network.nodes[len(self._order) :]
        self._order.update({node: len(self._order) + i for i, node in enumerate(new)})
        made = (tensor for node in new for tensor in node.outputs)
        for tensor in (*self._network.inputs.values(), *made, *wanted):
            self._numbers.setdefault(tensor, len(self._numbers))

    def _missing(self, wanted: Sequence[Tensor]) -> list[Node]:
        """The nodes that lie between what is at hand and what is wanted."""
        nodes, pending = set(), list(wanted)
        while pending:
            tensor = pending.pop()
            source = tensor.producer
            if source and source not in nodes and self._numbers[tensor] not in self._at_hand:
                nodes.add(source)
                pending += source.inputs
        return sorted(nodes, key=self._order.__getitem__)


@contextmanager
def _host_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DeviceError("the host is out of memory; try smaller inputs") from None


def _extended(path: Path, value: Array) -> Path:
    return path[0], hashlib.sha256(repr(path[1]).encode() + value.tobytes()).digest()
