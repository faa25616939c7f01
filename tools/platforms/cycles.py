"""Estimates the multiply-adds in a cycle of CpuAcc's inner loops on Arm's cores.

Arm's PoCL compiles the default kernels under qemu, and llvm-mca simulates each innermost loop with
all its data in the first cache. The figures are estimates, and no timings. It fails if a loop
spills a register, or misses its bar.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.writer import Kernel
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.runtime.programs import build_options
from gpuacc.devices import DeviceProfile
from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.frontends.decoders.weights import PackedWeights
from gpuacc.graph import Network, Quantization, TensorInfo
from gpuacc.layers import BlockFullyConnected, FullyConnected
from gpuacc.module.kernels import program_source
from tools.platforms.arm import PROCESSORS, Arm
from tools.platforms.base import built_wheel

_ROWS, _COLUMNS, _DEPTH = 240, 768, 1024
_ITERATIONS = 200
_MULTIPLY_ADDS = {"sdot": 16, "smmla": 32, "smull": 8, "smull2": 8, "smlal": 8, "smlal2": 8}
_FLOAT_MULTIPLY_ADDS = {"fmla": 4}
_INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\s+(\S+)\s*([^/<\n]*)", re.MULTILINE)
_BRANCH = re.compile(r"b(\.\w+)?|[ct]bn?z")
_STACK_SLOT = re.compile(r"\[(sp|x29)(, #[^]]+)?\]")
_ROW = "{:<13} {:<18} {:<24} {:<12} {:>13} {:>4} {:>7}"
_DESCRIBE = "import gpuacc; print(gpuacc.devices()[0].profile.to_json())"
_BUILD = """
import sys, pyopencl
program = pyopencl.Program(pyopencl.create_some_context(False), sys.stdin.read())
program.build(sys.argv[1:]).binaries
"""
"""Asking for the binaries has PoCL leave each kernel's machine code in its cache."""


def float_gemm() -> Network:
    network = Network()
    x = network.input("x", TensorInfo((_ROWS, _DEPTH)))
    weights = network.constant(np.ones((_COLUMNS, _DEPTH), np.float32))
    network.output("y", network.add(FullyConnected(), x, weights))
    return network


def byte_gemm() -> Network:
    network = Network()
    x = network.input("x", TensorInfo((_ROWS, _DEPTH), np.int8, Quantization(0.03, -7)))
    weights = network.constant(np.ones((_COLUMNS, _DEPTH), np.int8), Quantization(0.02, 0))
    network.output("y", network.add(FullyConnected(output=Quantization(0.5, 3)), x, weights))
    return network


def packed_gemm(type_name: str, rows: int) -> Network:
    """Returns a GEMM over weights of one of GGUF's types."""
    [kind] = (kind for kind in TYPES.values() if kind.name == type_name)
    size = _COLUMNS * _DEPTH // kind.block * kind.layout.itemsize
    weights = kind.read(np.ones(size, np.uint8), (_COLUMNS, _DEPTH))
    assert isinstance(weights, PackedWeights)
    codes, scales, *tables = weights.parts
    network = Network()
    x = network.input("x", TensorInfo((rows, _DEPTH)))
    parts = map(network.constant, (codes, scales.astype(np.float32), *tables))
    layer = BlockFullyConnected(format=weights.format, may_round_input=True)
    network.output("y", network.add(layer, x, *parts))
    return network


@dataclass(frozen=True)
class Work:
    network: Callable[[], Network]
    bar: int = 0
    """The least multiply-adds in a cycle on a Neoverse N1."""


WORK = {
    "float32 GEMM": Work(float_gemm),
    "8-bit GEMM": Work(byte_gemm, bar=22),
    "Q4_0 GEMV": Work(partial(packed_gemm, "Q4_0", 1), bar=8),
    "Q4_0 GEMM": Work(partial(packed_gemm, "Q4_0", _ROWS), bar=14),
    **{
        f"{name} {kind}": Work(partial(packed_gemm, name, rows))
        for name in ("Q4_K", "Q6_K", "Q8_0", "IQ4_NL")
        for kind, rows in (("GEMV", 1), ("GEMM", _ROWS))
    },
}
_USUAL_WORK = list(WORK)[:4]


@dataclass(frozen=True)
class Loop:
    instructions: list[tuple[str, str]]
    """Each instruction's name and operands, without the branches."""

    def multiply_adds(self, is_float: bool) -> int:
        counts = _FLOAT_MULTIPLY_ADDS if is_float else _MULTIPLY_ADDS
        return sum(counts.get(name, 0) for name, _ in self.instructions)

    @property
    def spills(self) -> int:
        """Counts accesses to fixed places on the stack. A private array's place moves on."""
        return sum(bool(_STACK_SLOT.search(operands)) for _, operands in self.instructions)

    @property
    def assembly(self) -> str:
        lines = (f"{name} {operands}" for name, operands in self.instructions)
        return "\n".join(["loop:", *lines, "b.ne loop", ""])


def inner_loops(listing: str) -> Iterator[Loop]:
    """Yields the loops of a disassembly that hold no call, and no branch but their exits."""
    code = [(int(at, 16), name, rest.strip()) for at, name, rest in _INSTRUCTION.findall(listing)]
    for end, name, operands in code:
        if _BRANCH.fullmatch(name) and (start := int(operands.split()[-1], 16)) < end:
            body = [(name, operands) for at, name, operands in code if start <= at < end]
            body = [each for each in body if not _is_exit(*each, range(start, end + 1))]
            if not any(_BRANCH.fullmatch(name) or name == "bl" for name, _ in body):
                yield Loop(body)


def _is_exit(name: str, operands: str, loop: range) -> bool:
    is_conditional = name != "b" and _BRANCH.fullmatch(name)
    return bool(is_conditional) and int(operands.split()[-1], 16) not in loop


def listings(arm: Arm, profile: DeviceProfile, kernels: list[Kernel]) -> list[str]:
    """Has Arm's PoCL compile the kernels, and returns their disassemblies."""
    source = program_source({kernel.name: kernel.code for kernel in kernels}.values())
    with tempfile.TemporaryDirectory() as cache:
        build = [*arm.python(), "-c", _BUILD, *build_options(profile, ())]
        arm.run(build, source, POCL_CACHE_DIR=cache, PYOPENCL_NO_CACHE="1")
        disassemble = [*arm.llvm("llvm-objdump"), "--disassemble", "--no-show-raw-insn"]
        libraries = (next(Path(cache).rglob(f"{kernel.name}.so")) for kernel in kernels)
        return [arm.run([*disassemble, str(library)]) for library in libraries]


def cycles(arm: Arm, loop: Loop) -> float:
    command = [*arm.llvm("llvm-mca"), "-mtriple=aarch64", f"-mcpu={arm.name}"]
    report = arm.run([*command, f"-iterations={_ITERATIONS}"], loop.assembly)
    [total] = re.findall(r"Total Cycles:\s+(\d+)", report)
    return int(total) / _ITERATIONS


def estimate(arm: Arm, names: list[str], prints_loops: bool) -> bool:
    """Prints a row for each piece of work, and returns whether all are good enough."""
    profile = DeviceProfile.from_json(arm.run([*arm.python(), "-c", _DESCRIBE]))
    plans = (Plan.of(WORK[name].network(), Target(profile, for_cpu=True)) for name in names)
    kernels = [next(k for k in plan.kernels if k.name.startswith("gem")) for plan in plans]
    is_good = True
    for name, kernel, listing in zip(names, kernels, listings(arm, profile, kernels), strict=True):
        dot = getattr(kernel.schedule, "dot", "")
        count = partial(Loop.multiply_adds, is_float=not dot)
        loop = max(inner_loops(listing), key=count)
        rate = count(loop) / cycles(arm, loop)
        bar = WORK[name].bar if arm.name == "neoverse-n1" else 0
        label = kernel.name.rpartition("_")[0]
        cells = arm.name, name, label, dot or "fmla", f"{rate:.1f}", bar or "", loop.spills
        print(_ROW.format(*cells), flush=True)
        if prints_loops:
            print(loop.assembly)
        is_good &= rate >= bar and not loop.spills
    return is_good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processor", action="append", choices=PROCESSORS, help="default: all")
    parser.add_argument("--work", action="append", choices=WORK, help=f"default: {_USUAL_WORK}")
    parser.add_argument("--loops", action="store_true", help="print each loop's instructions")
    options = parser.parse_args()
    processors, wheel = [*map(Arm, options.processor or PROCESSORS)], built_wheel()
    for arm in processors:
        arm.prepare(wheel)
    print(
        _ROW.format("Processor", "Work", "Kernel", "Instruction", "Multiply-adds", "Bar", "Spills")
    )
    results = [estimate(arm, options.work or _USUAL_WORK, options.loops) for arm in processors]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
