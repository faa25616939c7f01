"""Holds the checker to its word on random layers. To run it for longer than the tests do:

python -m tests.support.properties --rounds 50 [--backend CpuAcc] [--only Pad] [--sizes open]
"""

import re
import sys
import traceback
import zlib
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import typer

import gpuacc
from gpuacc.graph import Layer, Tensor
from gpuacc.layers import Merge, Pad, Permute, Reverse, Switch, Transpose
from gpuacc.layers.spatial import TO_NCHW
from gpuacc.module.kernels import program_source
from tests.support.cases import Cases
from tests.support.machine import device_for, load
from tests.support.plans import plans_of
from tests.support.sweeps import ResizableNetwork, sweep
from tests.support.uneven import check_uneven
from tools.conformance.sweep import EVERY_RESIZING, assert_agrees
from tools.generators import GENERATORS, TYPES, Draw

_TRIES = 150


@dataclass
class Drawn:
    layer: Layer
    inputs: list[Tensor]
    is_fed: list[bool]
    """The other inputs are constants."""
    seed: str
    has_neighbours: bool = False
    """Whether layers that move elements stand before and after it, for passes and fusion."""

    def __str__(self):
        inputs = zip(self.inputs, self.is_fed, strict=True)
        listed = ", ".join(f"{'' if fed else 'constant '}{x.info}" for x, fed in inputs)
        return f"{self.layer} on {listed} (seed {self.seed})"

    def is_accepted(self, checker):
        support = checker.is_supported(self.layer, [x.info for x in self.inputs])
        assert support or (support.reasons and all(support.reasons)), self
        return bool(support)

    def add_to(self, cases):
        d, pairs = Draw(f"around {self.seed}", "bool"), zip(self.inputs, self.is_fed, strict=True)
        inputs = [self._fed(cases, d, x) if fed else x for x, fed in pairs]
        outputs = cases.net.add_node(self.layer, inputs).outputs
        if isinstance(self.layer, Switch):
            outputs = [cases.add(Merge(), *outputs)]
        for position, tensor in enumerate(outputs):
            if self.has_neighbours and not tensor.info.is_per_axis and d.flag():
                tensor = cases.add(d.pick(_moves(d, tensor.info.rank)), tensor)
            cases.net.output(f"output {position} of {self}", tensor)

    def _fed(self, cases, d, x):
        if not self.has_neighbours or x.info.is_per_axis or d.flag():
            return cases.fed(x.data, x.info.quantization)
        transpose, reverse, _ = _moves(d, x.info.rank)
        move, undo = d.pick(((transpose, Permute(transpose.order)), (reverse, reverse)))
        return cases.add(move, cases.fed(undo.compute([x.data], [x.info]), x.info.quantization))


def _moves(d, rank):
    """The passes treat a turn to NCHW apart."""
    order = TO_NCHW if rank == 4 and d.flag() else d.random.sample(range(rank), rank)
    return Transpose(order), Reverse(d.axes(rank)), Pad(d.margins(rank, 1))


def draw(kind, seed, type_name=None, edgy=True):
    """If `edgy`, an input is now and then missing, or of another type or shape."""
    d = Draw(seed, type_name or Draw(f"type {seed}", "bool").pick(("float32",) * 4 + TYPES), edgy)
    layer, inputs = GENERATORS[kind](d)
    if edgy and d.whole(0, 4) == 0:
        spoilt = d.whole(0, len(inputs) - 1)
        stranger = Draw(seed, d.pick(TYPES)).x(inputs[spoilt].shape)
        inputs[spoilt : spoilt + 1] = d.pick(([], [d.x(d.shape())], [stranger], [stranger]))
    fed = d.whole(0, len(inputs) - 1) if d.whole(0, 3) == 0 else 0
    return Drawn(layer, inputs, [i == fed or d.flag() for i in range(len(inputs))], seed)


def accepted(checker, kinds, seed, type_name=None):
    """For each kind of layer, the first draw that the checker accepts, if any."""
    found = []
    for kind in kinds:
        draws = (draw(kind, f"{seed} {kind.__name__} {n}", type_name) for n in range(_TRIES))
        if drawn := next((drawn for drawn in draws if drawn.is_accepted(checker)), None):
            found.append(replace(drawn, has_neighbours=Draw(f"beside {drawn.seed}", "bool").flag()))
    return found


def together(draws):
    cases = Cases(zlib.crc32(next(iter(draws)).seed.encode()))
    for drawn in draws:
        drawn.add_to(cases)
    return cases


def check_kernels(draws, backend):
    """Compiles and runs them as one network, and compares with CpuRef."""
    cases = together(draws)
    model = load(cases.net, backend)
    actual = model.run(cases.feeds)
    for name, expected in cases.expected().items():
        assert_agrees(actual[name], expected, name)
    check_uneven(cases, lambda feeds: model.run(feeds).values())


def check_symbolic(draws, backend, sizes, resizings=EVERY_RESIZING):
    """Runs them as one network whose inputs' dimensions are all symbolic, at several shapes."""
    cases = together(draws)
    return sweep(ResizableNetwork(cases.net), cases.feeds, backend, sizes, resizings)


def check_plan(drawn, checker):
    """Renders the kernels, which needs no device, and holds them to the profile's limits."""
    profile = checker.target.profile
    for kernel in (k for plan in plans_of(together([drawn]).net, checker) for k in plan.kernels):
        assert profile.fits(kernel.schedule.work_group, kernel.schedule.local_bytes), drawn
        assert all(t.info.nbytes <= profile.max_allocation for t in kernel.tensors), drawn
        assert 8 * len(kernel.arguments) <= profile.max_parameter_size, drawn
        code = re.sub("//.*", "", program_source([kernel.code]))
        assert profile.float64 or not re.search(r"\bdouble", code), drawn
        assert profile.int64 or not re.search(r"\bu?long\d*\b", code), drawn


def _faults(draws, check):
    """Halves a batch that fails, until each fault stands alone."""
    try:
        check(draws)
    except Exception:
        if len(draws) == 1:
            yield f"{draws[0]}\n{traceback.format_exc(-2)[:1500]}"
            return
        for half in (draws[: len(draws) // 2], draws[len(draws) // 2 :]):
            yield from _faults(half, check)


def main(
    rounds: int = 10,
    seed: int = 1,
    backend: str = "GpuAcc",
    only: str = "",
    types: str = "",
    sizes: str = "constant",
):
    device = None if backend == "CpuRef" else device_for(backend)
    checker, count, faults = gpuacc.layer_support(backend, device), 0, 0
    kinds = [kind for kind in GENERATORS if re.search(only, kind.__name__)]
    type_names = cycle(types.split(","))
    for number in range(rounds):
        draws = accepted(checker, kinds, f"{seed}.{number}", next(type_names))
        assert draws, "the backend accepts none of the layers that were drawn"
        if sizes == "constant":
            found = _faults(draws, partial(check_kernels, backend=backend))
        else:  # Alone, since layers in one network would fix each other's symbols.
            check = partial(check_symbolic, backend=backend, sizes=sizes)
            found = (fault for drawn in draws for fault in _faults([drawn], check))
        for fault in found:
            print(fault, flush=True)
            faults += 1
        count += len(draws)
        print(f"{backend}: {count} layers ran, {faults} faults", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    typer.run(main)
