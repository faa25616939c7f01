"""What the C library checks, how it links, and what an export may overwrite."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from onnx import ModelProto

from gpuacc import InputError, UnsupportedError
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.policy import planning_backends
from gpuacc.devices import device_profile
from gpuacc.export import export, library_name
from gpuacc.export.syntax import evaluation, string_pieces
from gpuacc.frontends import open_model
from tests.export.harness import SANITIZED, SANITIZER_OPTIONS, WARNINGS, Exported
from tests.support.cases import Cases
from tests.support.kernel_cases import block_case
from tests.support.machine import device_for, python, without_drivers
from tests.support.onnx_models import parsed

SQUARE = parsed("(float[3] x) => (float[3] y) { y = Mul(x, x) }")
FEEDS = {"x": np.float32([1, -2, 3])}
APP = r"""
#include <stdio.h>
#include "first/net.h"
#include "second/other.h"
int main(void) {
    const float x[] = {1, -2, 3};
    const gpuacc_tensor input = {.data = x, .bytes = sizeof x}, cut = {.data = x, .bytes = 4}, *a, *b;
    net_model *first;
    other_model *second;
    if (net_create(&(gpuacc_options){.weights_path = "first/net.weights"}, &first, NULL)) return 1;
    if (other_create(&(gpuacc_options){.weights_path = "second/other.weights"}, &second, NULL)) return 2;
    if (net_run(first, &cut, &a, NULL) != GPUACC_BAD_ARGUMENT) return 3;
    if (net_run(first, &input, &a, NULL) || other_run(second, a, &b, NULL)) return 4;
    printf("%g %s", ((const float *)b->data)[1], other_description.inputs[0].name);
    net_destroy(first);
    other_destroy(second);
    return 0;
}
"""  # noqa: E501


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    return Exported(SQUARE, FEEDS, "CpuAcc", tmp_path_factory.mktemp("app") / "first")


def for_profile(content, folder, feeds=FEEDS, profile="mali-g610"):
    (backend,) = planning_backends(["GpuAcc"], device_profile(profile), "fp32", ())
    export(open_model(content), feeds, backend, folder, "net")


def test_an_export_for_an_adreno_has_one_kernel_in_each_program(tmp_path):
    for_profile(SQUARE, tmp_path, profile="adreno-830")
    source = (tmp_path / "net.c").read_text()
    kernels, programs = (
        re.search(rf"\.{n}_count = (\d+)", source)[1] for n in ("kernel", "program")
    )
    assert int(kernels) == int(programs) > 2


def test_two_models_link_into_one_app_and_names_stay_text(square):
    name, app = '*/*/ "%s\\n??/\n#error é', square.folder.parent
    model = ModelProto.FromString(parsed("(float[3] x) => (float[3] y) { y = Neg(x) }"))
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    Exported(model.SerializeToString(), {name: FEEDS["x"]}, "CpuAcc", app / "second", "other")
    (app / "app.c").write_text(APP)
    libraries = ["first/libnet.a", "second/libother.a", "-ldl"]
    subprocess.run(["cc", *SANITIZED.split(), "app.c", *libraries], cwd=app, check=True)
    command = ["env", f"ASAN_OPTIONS={SANITIZER_OPTIONS}", "./a.out"]
    assert subprocess.check_output(command, cwd=app).decode() == f"-4 {name}"
    header = (app / "second/other.h").read_text("ascii")
    listed = re.findall(r"(Input|Output) 0, (.*): float32\[3\]", header)
    assert [(role, json.loads(text)) for role, text in listed] == [("Input", name), ("Output", "y")]


def test_damaged_weights_are_refused(square, tmp_path):
    whole, path = (square.folder / "net.weights").read_bytes(), tmp_path / "weights"
    for content in (whole[:-4], whole[:9] + bytes([whole[9] ^ 1]) + whole[10:]):
        path.write_bytes(content)
        assert "the weights are damaged" in square.failure(FEEDS, "--weights", path)
    path.write_bytes(b"")
    assert "it is empty" in square.failure(FEEDS, "--weights", path)
    assert "cannot read" in square.failure(FEEDS, "--weights", tmp_path / "none")


def test_with_no_driver_there_is_a_message(square, tmp_path):
    assert "no OpenCL device" in square.failure(FEEDS, **without_drivers(tmp_path))


def test_programs_are_cached_and_a_damaged_one_is_built_again(square, tmp_path):
    square.run(FEEDS, "--cache", tmp_path)
    (path,) = tmp_path.iterdir()
    inode = path.stat().st_ino
    assert square.run(FEEDS, "--cache", tmp_path)["y"].tolist() == [1, 4, 9]
    assert path.stat().st_ino == inode
    path.write_bytes(path.read_bytes()[:100])
    assert square.run(FEEDS, "--cache", tmp_path)["y"].tolist() == [1, 4, 9]
    assert path.stat().st_size > 100


def test_a_device_that_computes_wrongly_is_refused(tmp_path):
    exported = Exported(SQUARE, FEEDS, "CpuAcc", tmp_path, flags="")
    assert exported.run(FEEDS, GPUACC_TRUST_DEVICE="")["y"].tolist() == [1, 4, 9]
    source = tmp_path / "net.c"
    source.write_text(source.read_text().replace("get_global_id(0)", "(get_global_id(0) + 1)"))
    subprocess.run(["make", "-C", tmp_path, "CFLAGS="], check=True)
    assert "failed the self-test" in exported.failure(FEEDS, GPUACC_TRUST_DEVICE="")


def test_a_processor_that_lacks_an_instruction_is_refused(tmp_path):
    device = device_for("CpuAcc")
    is_arm = "ASIMD" in device.profile.cpu_features
    other = replace(device.profile, cpu_features=("AVXVNNI" if is_arm else "ASIMDDP",))
    backend = OpenClBackend("CpuAcc", replace(other, vector_width=4), device)
    t = Cases()
    block_case(t, rows=1, units=8, blocks=1)
    export(open_model(t.net), t.feeds, backend, tmp_path, "net")
    subprocess.run(["make", "-C", tmp_path, "CFLAGS="], check=True)
    t.feeds["x0"].tofile(tmp_path / "x")
    command = [tmp_path / "run", "--device", device.profile.name, tmp_path / "x", tmp_path / "y"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "the instructions for 8-bit products" in done.stderr


def test_arguments_are_set_once(tmp_path):
    exported = Exported(SQUARE, FEEDS, "CpuAcc", tmp_path, flags="")
    source = tmp_path / "gpuacc_device.h"
    logged = "#define CL(name, ...) TRY((puts(#name), checked(r, r->cl.name(__VA_ARGS__), #name)))"
    source.write_text(re.sub(r"#define CL\(.*", logged, source.read_text()))
    subprocess.run(["make", "-C", tmp_path, "CFLAGS="], check=True)
    few, many = (exported.start(FEEDS, "--runs", runs).stdout for runs in ("2", "9"))
    assert many.count("EnqueueNDRangeKernel") == few.count("EnqueueNDRangeKernel") + 7
    assert many.count("SetKernelArg") == few.count("SetKernelArg") > 0


def test_a_profile_needs_no_device(models, tmp_path):
    command = ["-m", "gpuacc", "export", models / "mnist.onnx", "--profile", "adreno-730"]
    done = python(*command, "--output", tmp_path / "out", **without_drivers(tmp_path))
    assert done.returncode == 0, done.stderr
    assert "mnist_create" in (tmp_path / "out/mnist.h").read_text()


@pytest.mark.parametrize(
    ("system", "compiler", "program"),
    [("Linux", "cc", "run"), ("Windows", "x86_64-w64-mingw32-gcc", "run.exe")],
)
def test_cmake_builds_the_program_beside_its_weights(tmp_path, system, compiler, program):
    if not (shutil.which("cmake") and shutil.which(compiler)):
        pytest.skip(f"it needs cmake and {compiler}")
    for_profile(SQUARE, tmp_path)
    settings = {"SYSTEM_NAME": system, "C_COMPILER": compiler, "C_FLAGS": WARNINGS}
    options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
    assert {program, "net.weights"} <= {path.name for path in (tmp_path / "build").iterdir()}


def test_literals_stay_within_what_msvc_reads():
    pieces = string_pieces("a" * 5000 + "\n" + "b" * 4000)
    assert [*pieces] == [f'"{"a" * 4095}"', f'"{"a" * 905}\\n"\n""', f'"{"b" * 4000}"']
    assert evaluation([-5, -(2**31)])[1] == ["-5", "-2147483648LL"]


def test_a_layer_with_no_kernel_is_refused_by_name(tmp_path):
    content = parsed("(double[3] x) => (double[3] odd) { odd = Exp(x) }")
    with pytest.raises(UnsupportedError, match="'odd'"):
        for_profile(content, tmp_path / "out", {"x": np.ones(3)})
    assert not (tmp_path / "out").exists()


def test_only_its_own_files_are_replaced(tmp_path):
    for_profile(SQUARE, tmp_path)
    for_profile(SQUARE, tmp_path, profile="adreno-730")
    (tmp_path / "Makefile").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="Makefile"):
        for_profile(SQUARE, tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_any_file_gives_a_name_for_c():
    stems = ("YOLO v8.1", "3d", "run", "模型")
    assert [*map(library_name, stems)] == ["yolo_v8_1", "model_3d", "model_run", "model"]
