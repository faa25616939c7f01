"""Finding a processor's vector instructions."""

import platform
import sys
from pathlib import Path

import pytest

from gpuacc.devices.processor import cpu_features, linux_features


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("processor\t: 0\nflags\t\t: avx2 avx_vnni\nvmx flags\t: ept\n", ["AVXVNNI"]),
        ("flags\t\t: avx2 avx512_vnni avx_vnni_int8\n", []),
        ("BogoMIPS\t: 48.00\nFeatures\t: fp asimd asimddp i8mm\n", ["I8MM"]),
        ("Features\t: fp asimd svei8mm\n", []),
        ("", []),
    ],
)
def test_linuxs_flags_are_whole_words(tmp_path, text, features):
    (tmp_path / "cpuinfo").write_text(text)
    assert linux_features(tmp_path / "cpuinfo") == features


def test_a_system_that_hides_the_flags_has_none(tmp_path):
    assert linux_features(tmp_path / "cpuinfo") == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a processor's flags")
def test_this_processors_features_are_those_that_linux_lists():
    if platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("gpuacc knows no instructions of this architecture")
    flags = {flag.replace("_", "").upper() for flag in Path("/proc/cpuinfo").read_text().split()}
    known = {"SSSE3", "AVX2", "AVX512BW", "AVX512VNNI", "AVXVNNI", "ASIMD", "ASIMDDP", "I8MM"}
    assert {*cpu_features()} == flags & known
