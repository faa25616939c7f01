"""Reads what each compiler prints about one kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruction:
    text: str
    slots: int = 1
    """The issue slots that the instruction takes, including repeats and idle slots after it."""
    multiplies: int = 0
    """The slots that multiply floats or take a dot or matrix product. Addresses do not count."""
    target: int | None = None
    """The index of the instruction that this one may jump to."""


@dataclass(frozen=True)
class Counts:
    spills: int
    scratch_bytes: int
    occupancy: float
    """The share of a compute unit's maximum work-items for which it has enough registers."""
    loop: Sequence[Instruction] = ()
    """The innermost loop that has the most dot instructions, or else the most multiplies."""
    has_dot: bool | None = False
    """Whether the kernel has an 8-bit dot product instruction, or `None` if that is unknown."""

    @property
    def slots_per_multiply(self) -> float | None:
        multiplies = _multiplies(self.loop)
        return sum(i.slots for i in self.loop) / multiplies if multiplies else None

    @property
    def slots_per_dot_term(self) -> float | None:
        """The loop's slots for each multiply-add of its dot instructions, which make four each."""
        dots = _dots(self.loop)
        return sum(i.slots for i in self.loop) / (4 * dots) if dots else None


def inner_loop(code: Sequence[Instruction]) -> Sequence[Instruction]:
    # Jumps back to one place are one loop, which ends at the last of them.
    ends = {i.target: at for at, i in enumerate(code) if i.target is not None and i.target <= at}
    innermost = (
        code[start : end + 1]
        for start, end in ends.items()
        if not any(start < other <= ends[other] <= end for other in ends)
    )
    return max(innermost, key=lambda loop: (_dots(loop), _multiplies(loop)), default=())


def _multiplies(code: Iterable[Instruction]) -> int:
    return sum(i.multiplies for i in code)


def _dots(code: Iterable[Instruction]) -> int:
    return _multiplies(i for i in code if re.search("IDP|dp4a|v_dot4", i.text))


def _last(pattern: str, listing: str) -> str:
    """Returns the last match. Mesa builds each kernel twice, and normally launches the second."""
    if not (found := re.findall(pattern, listing)):
        raise ValueError(f"the compiler's listing has no {pattern!r}")
    return str(found[-1])


def _number(pattern: str, listing: str) -> int:
    return int(_last(pattern, listing))


def _labelled(lines: Iterable[str], label: str, jump: str) -> list[tuple[str, int | None]]:
    """Returns each instruction with its jump target. `label` and `jump` capture a label's name."""
    texts: list[str] = []
    places = {}
    for line in filter(None, map(str.strip, lines)):
        if found := re.match(f"{label}:", line):
            places[found[1]] = len(texts)
        else:
            texts.append(line)
    jumps = (re.search(jump, text) for text in texts)
    return [(text, places.get(j[1]) if j else None) for text, j in zip(texts, jumps, strict=True)]


def mali(listing: str, scratch_bytes: int) -> Counts:
    texts = re.findall(r"(?m)^   ([A-Z].*)", listing.rpartition("\n}")[2])
    code = []
    for at, text in enumerate(texts):
        offset = re.match(r"BRANCH.*offset:(-?\d+)", text)
        multiplies = bool(re.match(r"FMA\.|IDP", text))
        code.append(Instruction(text, 1, multiplies, at + 1 + int(offset[1]) if offset else None))
    spills, threads = _number(r"(\d+):\d+ spills", listing), _number(r"(\d+) threads", listing)
    has_dot = any(text.startswith("IDP") for text in texts)
    return Counts(spills, scratch_bytes, threads / 2, inner_loop(code), has_dot)


def adreno(listing: str, scratch_bytes: int) -> Counts:
    native = listing.replace("MESA: info: ", "").rpartition("Native code")[2]
    lines = (line for line in native.splitlines()[1:] if not line.startswith(("@", ";")))
    code = []
    for text, target in _labelled(lines, r"(l\d+)", r"#(l\d+)"):
        repeats, idle = (sum(map(int, re.findall(rf"\({n}(\d)\)", text))) for n in ("rpt", "nop"))
        multiplies = bool(re.search(r"\b(mad\.f|mul\.f|dp4acc)", text))
        code.append(Instruction(text, 1 + repeats + idle, multiplies * (1 + repeats), target))
    stores = sum(bool(re.search(r"\bstp\.", i.text)) for i in code)
    waves = _number(r"(\d+) max_waves", listing)
    return Counts(stores, scratch_bytes, waves / 16, inner_loop(code), "dp4acc" in native)


def apple(listing: str, scratch_bytes: int) -> Counts:
    # Each listing of machine code starts at address 0. A preamble's follows the kernel's own.
    parts = re.split(r"(?m)^(?= +0: )", listing.rpartition("shader: MESA_SHADER")[2])
    lines = re.findall(r"(?m)^ *([0-9a-f]+): [0-9a-f]+ +(.*)", parts[1])
    places = {int(address, 16): at for at, (address, _) in enumerate(lines)}
    code = []
    for address, text in lines:
        offset = re.match(r"jmp_\w+ +(-?\d+)", text)
        target = places.get(int(address, 16) + int(offset[1])) if offset else None
        code.append(Instruction(text, 1, bool(re.match("[fh]?fma|[fh]mul", text)), target))
    spills, threads = _number(r"(\d+):\d+ spills", listing), _number(r"(\d+) threads", listing)
    scratch_bytes += _number(r"(\d+) scratch", listing)  # This driver leaves it out of the query.
    return Counts(spills, scratch_bytes, threads / 1024, inner_loop(code))


def _amd_counts(assembly: str, spills: int, scratch_bytes: int, occupancy: float) -> Counts:
    lines = (line.partition(";")[0] for line in assembly.splitlines())
    kept = (line for line in lines if re.match(r"\t[a-z]| ?(\.L)?BB", line))
    # From RDNA 3 on, one slot may hold two instructions.
    multiply = r"\bv_(?:(?:pk_|dual_)?(?:fmac?|ma[cd]|mul)(?:_mix)?_f|dot|wmma)"
    code = [
        Instruction(text, 1, len(re.findall(multiply, text)), target)
        for text, target in _labelled(kept, r"(?:\.L)?(BB\w+)", r"branch\w* (?:\.L)?(BB\w+)")
    ]
    return Counts(
        spills,
        scratch_bytes,
        occupancy,
        inner_loop(code),
        bool(re.search("v_dot4|v_wmma_i32", assembly)),
    )


def amd_mesa(listing: str, scratch_bytes: int, most_waves: int = 10) -> Counts:
    spills = _number(r"Spilled VGPRs: (\d+)", listing) + _number(r"Spilled SGPRs: (\d+)", listing)
    waves = _number(r"Max Waves: (\d+)", listing)
    return _amd_counts(listing.rpartition("BB0:")[2], spills, scratch_bytes, waves / most_waves)


def amd_llvm(listing: str, most_waves: int = 10) -> Counts:
    spills = sum(_number(rf"\.{kind}gpr_spill_count: +(\d+)", listing) for kind in "vs")
    scratch, waves = (
        _number(rf"; {name}: (\d+)", listing) for name in ("ScratchSize", "Occupancy")
    )
    return _amd_counts(listing, spills, scratch, waves / most_waves)


def intel(listing: str) -> Counts:
    """Reads a kernel's `.ze_info` and assembly. A thread has 8, 16 or 32 work-items."""
    lines = listing.partition("\nL0:")[2].splitlines()
    code = [
        Instruction(text, 1, bool(re.search(r"\b(mad|mul) .*:h?f\b|\bdp4a |\bdpas", text)), target)
        for text, target in _labelled(lines, r"(L\d+)", r"\b(?:jmpi|while|goto\.b)\b.*\b(L\d+)")
    ]
    spilled, private = (
        sum(map(int, re.findall(rf"{name}_size: +(\d+)", listing))) for name in ("spill", "private")
    )
    width = _number(r"simd_size: +(\d+)", listing)
    has_dot = bool(re.search(r"dp4a|dpas.*:u?b\b", listing))
    return Counts(spilled // 32, spilled + private, width / 32, inner_loop(code), has_dot)


def nvidia(listing: str) -> Counts:
    """Reads the output of `ptxas -v`, which has no assembly."""
    spilled = _number(r"(\d+) bytes spill stores", listing)
    registers = _number(r"Used (\d+) registers", listing)
    scratch = _number(r"(\d+) bytes stack frame", listing)
    return Counts(spilled // 4, scratch, min(65536 / registers / 1536, 1), has_dot=None)
