"""Every row of the table of processors' instructions gives CpuRef's answers.

Where the processor lacks an instruction that the compiler would emit, the test skips. Another
architecture's instruction runs in its portable form, which tests all but the assembly.
"""

import platform
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from gpuacc import Quantization
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.codegen.library import library_of
from gpuacc.backends.opencl.compiler.families.gemm.instructions import BLOCK_DOTS, BYTE_DOTS
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.selftest import checks
from gpuacc.devices import DeviceType
from gpuacc.layers import BlockFullyConnected, Convolution2d, FullyConnected
from gpuacc.module.kernels import program_source
from gpuacc.quant.formats.ggml import Ggml
from tests.support.cases import I8, U8, Cases, assert_close
from tests.support.kernel_cases import SAME, block_case, expansions, gemms
from tests.support.machine import device_for, exhaustive, gpu_profile
from tests.support.schedules import has_cpu_kernels, run_with
from tests.support.sweeps import ResizableNetwork, opened
from tools.conformance.symbolic import TracedModel

_AVX2, _AVX512 = ("SSSE3", "AVX2"), ("SSSE3", "AVX2", "AVX512BW")
PROCESSORS = {
    "Celeron N4020": (4, ("SSSE3",), "pmaddwd", {"pmaddubsw", "pmaddwd"}),
    "Haswell": (8, _AVX2, "pmaddwd", {"pmaddubsw", "pmaddwd"}),
    "Alder Lake": (8, (*_AVX2, "AVXVNNI"), "avx_vnni", {"avx_vnni"}),
    "Skylake-X": (16, _AVX512, "pmaddwd", {"pmaddubsw", "pmaddwd"}),
    "Zen 4": (16, (*_AVX512, "AVX512VNNI"), "vnni", {"vnni"}),
    "Cortex-A72": (4, ("ASIMD",), "neon", {"smlal", "neon"}),
    "Cortex-A76": (4, ("ASIMD", "ASIMDDP"), "sdot", {"sdot"}),
    "Cortex-X2": (4, ("ASIMD", "ASIMDDP", "I8MM"), "smmla", {"smmla", "sdot"}),
}
"""Lanes, features, and the instructions that 8-bit tensors and packed weights get."""
ARM = [name for name in PROCESSORS if name.startswith("Cortex")]
RUN = [
    name if name in ("Haswell", "Alder Lake", "Cortex-A72", "Cortex-X2") else exhaustive(name)
    for name in PROCESSORS
]
_LEVELS = (-128, -104, -83, -65, -49, -35, -22, -10, 0, 13, 25, 38, 53, 69, 89, 127)


def profile_of(name):
    lanes, features, _, _ = PROCESSORS[name]
    return gpu_profile(type=DeviceType.CPU, vector_width=lanes, cpu_features=features)


def dots_of(kernels):
    return {k.schedule.dot for k in kernels if hasattr(k.schedule, "dot")}


def claims_of(name):
    lanes, features, _, _ = PROCESSORS[name]
    is_native = (name in ARM) == (platform.machine().lower() in ("aarch64", "arm64"))
    if is_native and not {*features} <= {*device_for("CpuAcc").profile.cpu_features}:
        pytest.skip("the processor lacks the instruction")
    if not has_cpu_kernels():
        pytest.skip("this driver's CpuAcc has a GPU's kernels")
    return {"vector_width": lanes, "cpu_features": features}


def run_as(name, t):
    return run_with(t, "CpuAcc", **claims_of(name))


def byte_cases():
    """Has windows that are gathered and totalled, read in place, and gathered in runs."""
    t = Cases()
    x = t.input((1, 3, 5, 22), "uint8", U8)
    t.weighted(Convolution2d, x, (18, 2, 3, 11), groups=2, padding=SAME, stride=(1, 2))
    t.weighted(Convolution2d, t.input((1, 3, 7, 3), "int8", I8), (5, 3, 3, 3), padding=SAME)
    # Two products of the lowest values overflow 16 bits.
    extremes = np.int8([[-128], [127], [-128]]).repeat(40, 1)
    layer = FullyConnected(output=Quantization(6000, 0))
    weights = t.net.constant(extremes, Quantization(1, 0))
    t.case(layer, t.fed(extremes, Quantization(1, 0)), weights)
    return t


def packed_case(t, form, rows):
    """The first rows and columns have the largest levels and inputs, which fill 16-bit sums."""
    x = t.random.integers(-127, 128, (rows, 64)).astype("f4")
    x[:, ::16], x[0] = 127, 127
    x[1:2] = -127
    codes = t.random.integers(0, 256, (13, 2, 4 * form.bits), "u1")
    high_bits = t.random.integers(0, 2**32, (13, 2 * form.high_bits), "u4")
    codes[0], codes[1], high_bits[0] = 255, 0, 2**32 - 1
    tables = [t.constant((13, 2)), *([t.net.constant(high_bits)] if form.high_bits else [])]
    layer = BlockFullyConnected(format=form, may_round_input=True)
    t.case(layer, t.fed(x), t.net.constant(codes), *tables)


def packed_cases():
    t = Cases()
    packed_case(t, Ggml(4, zero=8), rows=1)
    packed_case(t, Ggml(4, zero=32, high_bits=2), rows=3)
    packed_case(t, Ggml(4, levels=_LEVELS), rows=1)
    packed_case(t, Ggml(8, zero=128), rows=3)
    return t


@pytest.mark.parametrize("name", RUN)
def test_8_bit_tensors(name):
    assert dots_of(run_as(name, byte_cases())) == {PROCESSORS[name][2]}


@pytest.mark.parametrize("name", RUN)
def test_packed_weights(name):
    kernels = run_as(name, packed_cases())
    assert dots_of(kernels) == PROCESSORS[name][3]
    assert any("byte_shuffles" in kernel.schedule.fast_paths for kernel in kernels)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PROCESSORS)
def test_larger_and_fused_layers(name):
    for t in (gemms("uint8"), gemms("int8"), expansions("int8", I8), expansions("uint8", U8)):
        assert dots_of(run_as(name, t)) == {PROCESSORS[name][2]}
    t = Cases()
    x = t.input((7, 21), "uint8", U8)
    t.weighted(FullyConnected, x, (9, 21), as_inputs=True)
    for rows in (1, 2, 11):
        block_case(t, rows, 53, 3)
        block_case(t, rows, 18, 2, size=64, bits=8, zeros=True)
        block_case(t, rows, 7, 3, size=16, bits=2, zeros=True)
    assert dots_of(run_as(name, t)) >= PROCESSORS[name][3]


@pytest.mark.parametrize("sizes", ["computed", exhaustive("open")])
def test_pairs_of_rows_serve_any_count_of_rows(sizes):
    t, device = Cases(), device_for("CpuAcc")
    t.weighted(FullyConnected, t.input((5, 24), "int8", I8), (9, 24))
    block_case(t, rows=5, units=9, blocks=1)
    backend = OpenClBackend("CpuAcc", replace(device.profile, **claims_of("Cortex-X2")), device)
    source = ResizableNetwork(t.net)
    model, reference = (TracedModel(source, b, sizes) for b in ([backend], opened("CpuRef")))
    for count in (5, 0, 1, 2, 7, 11):
        feeds = {name: np.resize(x, (count, x.shape[1])) for name, x in t.feeds.items()}
        for actual, expected in zip(model.run(feeds), reference.run(feeds), strict=True):
            assert_close(actual, expected)


def planned_dots(profile, t, allows=lambda path: True):
    return dots_of(Plan.of(t.net, Target(profile, for_cpu=True, allows=allows)).kernels)


def test_the_processors_cover_the_table():
    _, _, for_bytes, for_blocks = zip(*PROCESSORS.values(), strict=True)
    assert {*for_bytes} == {*BYTE_DOTS}
    assert {"parts"}.union(*for_blocks) == {*BLOCK_DOTS}


@pytest.mark.parametrize("name", ["Haswell", "Alder Lake", "Cortex-X2"])
def test_the_self_test_has_a_case_for_each_instruction(name):
    _, _, for_bytes, for_blocks = PROCESSORS[name]
    paths = {for_bytes, "byte_shuffles", *(f"dot_{dot}" for dot in for_blocks)}
    assert paths <= checks.offered("CpuAcc", profile_of(name)).keys()


def test_an_instruction_that_fails_gives_way_to_the_next():
    profile, failed = profile_of("Cortex-X2"), {"dot_smlal"}
    for best, next_best in (("smmla", "sdot"), ("sdot", "neon"), ("neon", "")):
        failed |= {best, f"dot_{best}"}
        for t in (byte_cases(), packed_cases()):
            assert planned_dots(profile, t, lambda path, bad=failed: path not in bad) == {next_best}


def test_a_vectors_width_alone_offers_no_instruction():
    sandy_bridge = replace(profile_of("Haswell"), cpu_features=("SSSE3",))
    unknown = replace(profile_of("Cortex-A72"), cpu_features=())
    assert planned_dots(sandy_bridge, byte_cases()) == planned_dots(unknown, packed_cases()) == {""}


def test_a_profile_from_before_the_table_keeps_its_instructions():
    profile = replace(profile_of("Haswell"), cpu_features=())
    assert planned_dots(profile, byte_cases()) == {"pmaddwd"}


def compiled_for_arm(source, *options):
    """Returns what Clang 15 prints for this OpenCL C."""
    if not shutil.which("clang-15"):
        pytest.skip("clang-15 is not installed")
    command = ["clang-15", "--target=aarch64-linux-gnu", "-x", "cl", "-cl-std=CL1.2", *options, "-"]
    return subprocess.check_output(command, input=source, text=True)


def test_arm_converts_vectors_of_float16_whole_and_without_assembly():
    """PoCL 5 and 6 abort on assembly in a kernel whose work-group has several work-items."""
    body = "void triple(__global half *x) { vstore_half16(3 * vload_half16(1, x), 0, x); }"
    source = "\n".join([*library_of(body), body])
    listing = compiled_for_arm(source, "-DPOCL_DEVICE_ADDRESS_BITS=64", "-O2", "-S", "-o", "-")
    assert (listing.count("fcvtl"), listing.count("fcvtn"), listing.count("//APP")) == (4, 4, 0)


@pytest.mark.parametrize("name", ARM)
def test_llvm_15_assembles_arms_instructions(name, tmp_path):
    """Debian 12's PoCL has that version, which knows fewer of the assembler's directives."""
    t = byte_cases()
    packed_case(t, Ggml(4, levels=_LEVELS), rows=2)
    kernels = Plan.of(t.net, Target(profile_of(name), for_cpu=True)).kernels
    # A driver would make ordinary functions of the kernels.
    macros = ["-D__kernel=", "-Dreqd_work_group_size(x,y,z)=used"]
    source = program_source(kernel.code for kernel in kernels)
    compiled_for_arm(source, *macros, "-c", "-o", tmp_path / "kernels.o")
    assert {"neon": "sadalp"}.get(dot := PROCESSORS[name][2], dot) + " %0.4s" in source
