"""Compiles a traced network into a variant: places layers, partitions, and compiles parts."""

from __future__ import annotations

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress

from gpuacc.backends.base import Backend, Executable
from gpuacc.backends.cpuref import CpuRef
from gpuacc.errors import GpuAccError
from gpuacc.graph import Network, Node, Shape, Tensor, TensorInfo
from gpuacc.graph.buckets import typical_sizes
from gpuacc.graph.evaluate import Sample
from gpuacc.graph.sizes import current, expression, varies
from gpuacc.graph.symbols import Symbols
from gpuacc.layers.control import Control, If, Loop, ReadBack
from gpuacc.layers.subgraph import Subgraph, fitted
from gpuacc.module.expressions import Expression, last_symbol
from gpuacc.module.format import (
    Branch,
    Command,
    Function,
    Generality,
    Placed,
    Read,
    Repeat,
    Spec,
    Step,
    Variant,
)
from gpuacc.passes import as_loops
from gpuacc.runtime.executor import Call
from gpuacc.runtime.partition import HOST, extract, partition
from gpuacc.runtime.placement import place, require_placed, require_room

_HEAVY_MULTIPLY_ADDS = 100_000
_COLLECTED_BYTES = 2**22

Prepare = Callable[[Backend, Network], Executable]


class Compiler:
    """Compiles variants, and remembers each subgraph so that it can compile more variants of it."""

    def __init__(
        self,
        backends: Sequence[Backend],
        prepare: Prepare,
        executables: MutableMapping[Step, Executable],
    ) -> None:
        self.backends, self.prepare, self.executables = backends, prepare, executables
        self._subgraphs: weakref.WeakKeyDictionary[Function, tuple[Subgraph, Backend | None]]
        self._subgraphs = weakref.WeakKeyDictionary()

    def variant(self, network: Network, owner: Backend | None = None) -> Variant:
        """Compiles a network. With `owner`, every layer goes to that backend.

        That is for a loop that implements one layer which the backend has accepted.
        """
        if network.symbols is None:
            network.symbols = symbols = Symbols()
            for tensor in network.inputs.values():
                fitted(symbols, tensor.shape, tensor.shape)
        placed = self.placed(network, owner)
        rows = tuple(r for n, r in placed.items() if not (owner or isinstance(n.layer, ReadBack)))
        slow = tuple(node.name for node, row in placed.items() if row.refusals and _is_heavy(node))
        steps = _Steps(self, network.symbols, len(network.inputs))
        results = steps.add(network, placed, range(len(network.inputs)), owner)
        specs = tuple(_spec(tensor.info) for tensor in network.outputs.values())
        if sum(t.info.nbytes for n in placed for t in n.inputs if t.is_static) > _COLLECTED_BYTES:
            gc.collect()  # Graphs are cyclic, and would hold folded copies of the weights.
        ranks = tuple(tensor.info.rank for tensor in network.inputs.values())
        first_guards, guarded = steps.with_guards()
        count = len(network.symbols.values)
        return Variant(ranks, count, first_guards, guarded, tuple(results), specs, rows, slow)

    def main_variant(self, network: Network, generality: Generality) -> Variant:
        """Compiles the model's own network, and notes which sizes it is made for."""
        variant, shapes = self.variant(network), [x.shape for x in network.inputs.values()]
        sizes = enumerate(size for shape in shapes for size in shape)
        variant.generality = generality
        variant.open_sizes = tuple(position for position, size in sizes if varies(size))
        variant.typical = typical_sizes([*map(current, shape)] for shape in shapes)
        return variant

    def knows(self, function: Function) -> bool:
        return function in self._subgraphs

    def first_shapes(self, function: Function) -> list[Shape]:
        return [tuple(map(current, info.shape)) for info in self._subgraphs[function][0].infos]

    def subgraph_variant(self, function: Function, call: Call) -> Variant:
        subgraph, owner = self._subgraphs[function]
        sample = Sample(lambda name: call.arguments[int(name)], dict(call.observed))
        network = subgraph.trace([value.shape for value in call.arguments], call.outer, sample)
        return self.variant(network, owner)

    def function(self, subgraph: Subgraph, owner: Backend | None, must_fit: bool) -> Function:
        function = Function(len(subgraph.outer))
        self._subgraphs[function] = subgraph, owner
        first, subgraph.first = subgraph.first, None
        # An empty argument is a stand-in, such as the cache of a first token. The branch that reads
        # it will be given a real one.
        if first and (must_fit or not any(x.info.is_empty for x in _read_inputs(first))):
            # A branch that fails here raises again if a run takes it.
            with suppress(*() if must_fit else (GpuAccError,)):
                function.variants.append(self.variant(first, owner))
        return function

    def placed(self, network: Network, owner: Backend | None) -> dict[Node, Placed]:
        if owner:
            return {n: Placed(n.name, n.layer.kind, owner.name, {}) for n in network.live_nodes()}
        if any(backend.device for backend in self.backends):  # An export may be for a larger one.
            require_room(network, self.backends)
        placed = place(network, self.backends)
        require_placed(list(placed.values()))
        return placed


class _Steps:
    """Collects the steps of one variant."""

    def __init__(self, compiler: Compiler, symbols: Symbols, arguments: int) -> None:
        self._compiler, self._symbols, self._values = compiler, symbols, arguments
        self._backends = {backend.name: backend for backend in compiler.backends} | {HOST: CpuRef()}
        self._steps: list[Step] = []

    def add(
        self,
        network: Network,
        placed: dict[Node, Placed],
        arguments: Sequence[int],
        owner: Backend | None,
    ) -> list[int]:
        """Adds the steps of a network, and returns the value numbers of its outputs."""
        values = dict(zip(network.inputs.values(), arguments, strict=True))

        def numbered(tensors: Sequence[Tensor]) -> list[int]:
            """Returns the tensors' value numbers, adding a host step for constants and sizes."""
            if missing := [tensor for tensor in dict.fromkeys(tensors) if tensor not in values]:
                made = self._run(HOST, extract(network, (), missing)[0], ())
                values.update(zip(missing, made, strict=True))
            return [values[tensor] for tensor in tensors]

        for part in partition(network, placed, self._compiler.backends):
            node, backend = part.control, self._backends[part.backend]
            if node is None:
                results = self._run(part.backend, part.network, numbered(part.inputs))
            elif isinstance(node.layer, Control):
                results = self._control(node, node.layer, numbered(node.inputs), owner)
            else:
                looped = as_loops(part.network)
                placed_there = self._compiler.placed(looped, backend)
                results = self.add(looped, placed_there, numbered(part.inputs), backend)
            values.update(zip(part.outputs, results, strict=True))
        return numbered(list(network.outputs.values()))

    def with_guards(self) -> tuple[tuple[Expression, ...], tuple[Step, ...]]:
        """Returns the entry guards and the steps.

        Each other guard is checked after the step that binds the last of its symbols.
        """
        binder = {symbol: at for at, step in enumerate(self._steps) for symbol in step.binds}
        guards: defaultdict[int, list[Expression]] = defaultdict(list)
        for guard in dict.fromkeys(self._symbols.guards):
            guards[last_symbol(guard, lambda symbol: binder.get(symbol, -1))].append(guard)
        for at, step in enumerate(self._steps):
            step.guards = tuple(guards[at])
        return tuple(guards[-1]), tuple(self._steps)

    def _run(self, backend: str, network: Network, inputs: Sequence[int]) -> Sequence[int]:
        executable = self._compiler.prepare(self._backends[backend], network)
        step = self._step(backend, executable.command, inputs, len(network.outputs))
        self._compiler.executables[step] = executable
        return step.outputs

    def _control(
        self, node: Node, layer: Control, inputs: Sequence[int], owner: Backend | None
    ) -> Sequence[int]:
        command: Command = Read()
        if isinstance(layer, If):
            then, otherwise = (
                self._compiler.function(side, owner, must_fit=False)
                for side in (layer.then, layer.otherwise)
            )
            command = Branch(then, otherwise, len(layer.then.passed))
        elif isinstance(layer, Loop):
            body = self._compiler.function(layer.body, owner, must_fit=True)
            command = Repeat(body, layer.carried, tuple(map(_spec, layer.items)))
        step = self._step(node.name, command, inputs, len(node.outputs))
        step.ranks, step.binds = tuple(info.rank for info in layer.results), layer.binds
        if not layer.binds:  # The layer was traced without symbols, so guard its output sizes.
            first = len(self._symbols.values)
            for info in layer.results:
                fitted(self._symbols, tuple(map(current, info.shape)), info.shape)
            step.binds = tuple(range(first, len(self._symbols.values)))
        return step.outputs

    def _step(self, name: str, command: Command, inputs: Sequence[int], count: int) -> Step:
        outputs = tuple(range(self._values, self._values + count))
        self._values += count
        self._steps.append(step := Step(name, command, tuple(inputs), outputs))
        return step


def _read_inputs(network: Network) -> list[Tensor]:
    uses = network.use_counts()
    return [tensor for tensor in network.inputs.values() if uses[tensor]]


def _spec(info: TensorInfo) -> Spec:
    return Spec(info.dtype, tuple(map(expression, info.shape)))


def _is_heavy(node: Node) -> bool:
    return current(node.layer.multiply_adds(node.infos)) >= _HEAVY_MULTIPLY_ADDS
