"""How an export finds its OpenCL library, on phones and boards that are made of mock libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.export.harness import SANITIZED, SANITIZER_OPTIONS
from tests.export.test_library import FEEDS, SQUARE, for_profile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the libraries are Linux's")
CPU, GPU = 2, 4


class System:
    """A folder of libraries. Its loader hides the machine's own, and at first has no platform."""

    def __init__(self, export, folder):
        self._export, self.folder = export, folder
        (folder / "libOpenCL.so").symlink_to("libOpenCL.so.1")
        self.add("libOpenCL.so.1", platforms=0)

    def add(self, name, *switches, platforms=1, kind=GPU):
        macros = [f'NAME="{name}"', f"PLATFORMS={platforms}", f"TYPE={kind}", *switches]
        source = Path(__file__).with_name("mock_driver.c")
        command = ["cc", "-shared", "-fPIC", *(f"-D{macro}" for macro in macros), source]
        subprocess.run([*command, "-o", self.folder / name], check=True)

    def run(self, *options, version="OpenCL 3.0 v1.g6p0"):
        """Returns the lines that the libraries printed, and then the program's complaint."""
        command = [self._export / "run", *options, self._export / "x", self.folder / "y"]
        settings = {"LD_LIBRARY_PATH": str(self.folder), "MOCK_VERSION": version}
        settings = os.environ | settings | {"ASAN_OPTIONS": SANITIZER_OPTIONS}
        done = subprocess.run(command, capture_output=True, text=True, env=settings)
        lines = (done.stdout + done.stderr).splitlines()
        return [line for line in lines if not line.startswith("output")]


@pytest.fixture(scope="module")
def for_mali(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mali")
    for_profile(SQUARE, folder)
    FEEDS["x"].tofile(folder / "x")
    subprocess.run(["make", "-C", folder, f"CFLAGS={SANITIZED}"], check=True)
    return folder


@pytest.fixture
def system(for_mali, tmp_path):
    return System(for_mali, tmp_path)


@pytest.mark.parametrize("name", ["libOpenCL-pixel.so", "libOpenCL-car.so"])
def test_a_library_that_hands_out_its_functions_once_it_is_enabled(system, name):
    system.add(name, "IS_PIXEL")
    assert system.run() == [f"{name}: from source"]


def test_a_loader_with_no_platform_is_passed_over(system):
    assert system.run() == ["run: no OpenCL device was found"]
    system.add("libmali.so.1")
    assert system.run() == ["libmali.so.1: from source"]


def test_a_gpu_in_a_later_library_comes_before_the_loaders_cpu(system):
    system.add("libOpenCL.so.1", kind=CPU)
    assert system.run() == ["libOpenCL.so.1: from source"]
    system.add("libmali.so")
    assert system.run() == ["libmali.so: from source"]
    assert system.run("--device", "libOpenCL") == ["libOpenCL.so.1: from source"]


def test_a_device_that_fails_is_tried_once_and_then_the_next_library(system):
    system.add("libOpenCL.so.1", "IS_BROKEN")
    failure = "run: clCreateContext failed with status -2 on Mock"
    assert system.run() == ["libOpenCL.so.1: no context", failure]
    system.add("libmali.so")
    assert system.run() == ["libOpenCL.so.1: no context", "libmali.so: from source"]


def test_without_a_whole_library_the_advice_names_the_manifests_entries(system):
    system.add("libOpenCL.so.1", "clGetDeviceIDs=renamed")
    (complaint,) = system.run()
    assert "libOpenCL.so, libOpenCL-pixel.so and libOpenCL-car.so in the manifest" in complaint


def test_a_new_release_of_a_driver_with_the_same_version_compiles_again(system):
    system.add("libmali.so")
    versions = ["OpenCL 3.0 v1.g6p0", "OpenCL 3.0 v1.g6p0", "OpenCL 3.0 v1.g13p0"]
    printed = [system.run("--cache", system.folder, version=version) for version in versions]
    assert printed == [[f"libmali.so: from {what}"] for what in ("source", "a binary", "source")]
