"""The parts of the cost model that all of a GPU's kernels share. Times are in the GPU's cycles.

A *slot* is the time in which one lane issues one multiply-add. The vendor table gives the model's
constants, and a profile's calibration multiplies them, and the traits of schedules, by its factors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from gpuacc.backends.opencl.compiler.fusion import keeps_bytes
from gpuacc.backends.opencl.compiler.lowering import AnchorOp
from gpuacc.backends.opencl.compiler.target import Cost, ceil_div, round_up
from gpuacc.devices import DeviceProfile
from gpuacc.devices.ceilings import ceilings_of, clock_mhz
from gpuacc.devices.vendors import architecture_of
from gpuacc.graph import Node
from gpuacc.layers import Activation, Cast, ElementwiseBinary, Resize, Select
from gpuacc.layers.elementwise import Elementwise

CONSTANTS = ("slot", "waiting", "load", "local load", "merging")
"""The names under which calibration corrects the constants that all kernels share."""
LOAD_CYCLES = 200
"""How long a work-item waits for its operands."""
STORE_SLOTS, ITEM_SLOTS = 40, 100
"""The cost of storing one vector, and of starting one work-item."""
USUAL_REGISTERS = 32
_CACHED_BYTES, _CACHED_SHARE = 2**18, 0.25
"""A tensor up to this size is taken to stay in the cache, where moving it costs this share."""
_CHEAP = ("add", "sub", "mul", "max", "min", "abs", "neg", "square", "linear", "leaky_relu")
_PIECEWISE = ("hard_sigmoid", "hard_swish")


def corrected(profile: DeviceProfile, cost: Cost) -> float:
    """Returns the cycles of a kernel, with what calibration found out about its traits."""
    factors = (profile.factor(trait) ** amount for trait, amount in cost.traits.items())
    return cost.cycles * math.prod(factors) if profile.calibration else cost.cycles


def launch_cycles(profile: DeviceProfile) -> float:
    return ceilings_of(profile).launch_microseconds * clock_mhz(profile)


def traffic_cycles(profile: DeviceProfile, nbytes: int) -> float:
    """Returns the time to read a tensor of this size once, or to write it."""
    bytes_in_cycle = 1e3 * ceilings_of(profile).gigabytes_per_second / clock_mhz(profile)
    return nbytes / bytes_in_cycle * (_CACHED_SHARE if nbytes <= _CACHED_BYTES else 1)


def issue_cycles(profile: DeviceProfile, slots: float) -> float:
    """Returns the time of so many slots, spread over the whole GPU."""
    lanes = profile.compute_units * architecture_of(profile).lanes
    return profile.factor("slot") * slots / lanes


def kernel_cycles(
    profile: DeviceProfile,
    groups: int,
    size: int,
    slots: float,
    waiting: float,
    registers: int = USUAL_REGISTERS,
    local_bytes: int = 0,
) -> float:
    """Returns the time of `groups` work-groups of `size` items, each with its slots and waiting.

    A compute unit issues its work-items' instructions, and waits once for each set it holds.
    """
    gpu = architecture_of(profile)
    least = max(size // gpu.units_for_group, gpu.simd_width)
    items = max(groups * round_up(size, gpu.simd_width) / profile.compute_units, least)
    held: float = gpu.items_held(registers)
    if local_bytes and gpu.local_memory:
        held = min(held, gpu.local_memory / local_bytes * size)
    issuing = profile.factor("slot") * items * slots / gpu.lanes
    return issuing + profile.factor("waiting") * max(items / held, 1) * waiting


def item_cycles(profile: DeviceProfile, slots: float, waiting: float) -> float:
    """Returns the time of one work-item, which bounds that of a kernel however empty the GPU is."""
    return profile.factor("slot") * slots + profile.factor("waiting") * waiting


def grid_cycles(profile: DeviceProfile, items: int, slots: float, rounds_of_loads: int) -> float:
    """Returns the time of independent work-items, which need no particular work-group."""
    waiting = rounds_of_loads * LOAD_CYCLES
    return kernel_cycles(profile, ceil_div(items, 64), 64, slots + ITEM_SLOTS, waiting)


def group_traits(profile: DeviceProfile, groups: int, size: int) -> dict[str, float]:
    """Returns the traits of a launch of `groups` work-groups of `size` items."""
    idleness = math.log(whole_rounds(profile, max(groups, 1)) / max(groups, 1))
    return size_traits(size) | {"idle units": idleness}


def size_traits(size: int, kernels: str = "") -> dict[str, float]:
    """Returns how often a work-group's size was doubled, or halved, from the usual."""
    doublings = math.log2(size / 64)
    name = "larger work-groups" if doublings > 0 else "smaller work-groups"
    return {f"{name}{kernels}": abs(doublings)}


def whole_rounds(profile: DeviceProfile, groups: int) -> int:
    """Counts large work-groups as whole rounds of the GPU, whose last leaves some units idle."""
    at_once = max(profile.compute_units // architecture_of(profile).units_for_group, 1)
    return round_up(groups, at_once)


def fits_registers(profile: DeviceProfile, registers: int, size: int) -> bool:
    """Whether a work-group neither spills nor leaves three quarters of a compute unit empty."""
    gpu = architecture_of(profile)
    most = min(gpu.item_registers, 4 * gpu.register_file // gpu.resident_items)
    return registers <= most and can_launch(profile, registers, size)


def can_launch(profile: DeviceProfile, registers: int, size: int) -> bool:
    """Whether the register file holds one whole work-group."""
    gpu = architecture_of(profile)
    return registers <= gpu.register_file * gpu.units_for_group // size


def arithmetic_slots(nodes: Iterable[Node]) -> int:
    """Estimates what the injective ops among `nodes` take for a vector of four, without loads."""
    return sum(map(_slots, nodes))


def _slots(node: Node) -> int:
    layer = node.layer
    if isinstance(layer, AnchorOp) or keeps_bytes(node):
        return 0
    if not isinstance(layer, Elementwise):
        return 60 if isinstance(layer, Resize) else 8
    name = getattr(layer, "function", None) or getattr(layer, "operation", None)
    if name in _PIECEWISE or (isinstance(layer, Activation) and layer.bounds):
        return 16
    is_plain = isinstance(layer, Activation | ElementwiseBinary) and name in _CHEAP
    return 4 if is_plain or isinstance(layer, Cast | Select) else 48
