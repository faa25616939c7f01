"""Makes any driver divide as Intel's GPUs and Adreno do: by multiplying with a reciprocal."""

import re
from dataclasses import replace

import gpuacc
from gpuacc.backends.opencl.runtime import programs

# Each `a / b` becomes `a * inverse(b) / divisor(b)`, of which one does the work, by the type of b.
_FLOATS = "FACTORS({0}, ({0})(1) / b, ({0})(1))"
_OTHERS = "FACTORS({0}, ({0})(1), b)"
_PRELUDE = "\n".join(
    [
        "#define FACTORS(T, inverse, divisor) \\",
        "__attribute__((overloadable)) static T rough_inverse(T b) { return inverse; } \\",
        "__attribute__((overloadable)) static T rough_divisor(T b) { return divisor; }",
        *(
            (_FLOATS if scalar == "float" else _OTHERS).format(scalar + width)
            for scalar in ("float", "int", "uint", "long", "ulong")
            for width in ("", "2", "4", "8", "16")
        ),
        "#ifdef cl_khr_fp64",
        *(_OTHERS.format(f"double{width}") for width in ("", "2", "4", "8", "16")),
        "#endif\n",
    ]
)
_CAST = re.compile(r"\(u?(int|long|float|double)\d*\)")
_WORD = re.compile(r"[\w.]+")


def divide_roughly(monkeypatch):
    """Devices also say that their division is not correctly rounded."""
    build = gpuacc.Device.build

    def rough_build(device, source, *options):
        return build(device, _with_reciprocals(source), *options)

    for device in gpuacc.devices():
        monkeypatch.setattr(device, "profile", replace(device.profile, exact_division=False))
        # The programs that were built before divide properly.
        for name, empty in vars(programs.Programs(device)).items():
            monkeypatch.setattr(programs.programs_of(device), name, empty)
    monkeypatch.setattr(gpuacc.Device, "build", rough_build)


def _with_reciprocals(source):
    source = re.sub(r"//.*", "", source)
    for found in reversed(list(re.finditer(" / ", source))):
        end = _end_of_operand(source, found.end())
        b = source[found.end() : end]
        if not b.isdecimal():
            rough = f" * rough_inverse({b}) / rough_divisor({b})"
            source = source[: found.start()] + rough + source[end:]
    return _PRELUDE + source if "rough_inverse" in source else source


def _end_of_operand(source, at):
    if cast := _CAST.match(source, at):
        at = cast.end()
    if word := _WORD.match(source, at):
        at = word.end()
    depth = 0
    while depth or source[at] in "([":
        depth += (source[at] in "([") - (source[at] in ")]")
        at += 1
    return at
