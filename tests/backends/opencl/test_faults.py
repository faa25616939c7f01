"""Damaged caches, drivers that refuse, forks and Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pyopencl
import pytest

from gpuacc import Device, DeviceError
from gpuacc.devices import cache
from gpuacc.layers import Convolution2d
from tests.support.cases import Cases
from tests.support.machine import ROOT, device_for, limited_device, load, python

RELU = """
import numpy, gpuacc
from tests.support.machine import load
net = gpuacc.Network()
net.output("y", net.add(gpuacc.layers.Activation("relu"), net.input("x", gpuacc.TensorInfo([2]))))
model, x = load(net, "CpuAcc"), numpy.float32([-1, 2])
print(model.run(x)["y"], flush=True)
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.mark.parametrize("setting", ["GPUACC_CACHE_DIR", "XDG_CACHE_HOME"])
def test_a_cache_that_is_cut_short_is_rebuilt(tmp_path, monkeypatch, setting):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.delenv("GPUACC_CACHE_DIR", raising=False)

    def run():
        assert python("-c", RELU, **{setting: str(tmp_path)}).stdout == "[0. 2.]\n"
        files = (path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size)
        return {path: path.stat().st_mtime_ns for path in files}

    first = run()
    assert first
    assert run() == first, "the second process compiles nothing"
    for path in first:
        os.truncate(path, path.stat().st_size // 2)
    run()


def test_processes_share_a_cache_and_may_be_killed_in_it(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", RELU]
    with subprocess.Popen(command, cwd=ROOT) as doomed:
        while doomed.poll() is None and not any(tmp_path.rglob("*.bc")):
            time.sleep(0.001)
        doomed.kill()
    both = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0].strip() for process in both] == [b"[0. 2.]"] * 2


def test_programs_that_are_long_unused_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"GPUACC_CACHE_DIR": str(tmp_path)})
    for days in range(105):
        (mark := tmp_path / "pocl" / "AA" / str(days) / "last_accessed").parent.mkdir(parents=True)
        mark.touch()
        os.utime(mark, (0, time.time() - days * 24 * 3600))
    cache.settle_driver_caches()
    assert {int(path.name) for path in (tmp_path / "pocl" / "AA").iterdir()} == set(range(100))


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    done = python("-c", RELU, GPUACC_CACHE_DIR=folder, XDG_CACHE_HOME=folder)
    assert done.stdout == "[0. 2.]\n"


def test_a_driver_is_not_given_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"GPUACC_CACHE_DIR": str(tmp_path)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    cache.settle_driver_caches()
    assert not os.environ["POCL_CACHE_DIR"].startswith(str(tmp_path))


def test_binaries_are_kept_for_a_driver_with_no_cache(tmp_path, monkeypatch):
    device, built, program = device_for("CpuAcc"), [], pyopencl.Program
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pyopencl.characterize, "has_src_build_cache", lambda _: None)
    monkeypatch.setattr(pyopencl, "Program", lambda *a: built.append(len(a)) or program(*a))

    def origin(on=device):
        assert on.build("__kernel void one(__global int *x) { *x = 1; }").kernel_names == "one"
        return {2: "source", 3: "binary"}[built.pop()]

    assert [origin(), origin()] == ["source", "binary"]
    (path,) = (cache.cache_folder() / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\xaa")
    assert [origin(), origin()] == ["source", "binary"]
    updated = Device(0, limited_device(driver_version="next").profile, device.handle)
    assert origin(updated) == "source"


def convolution():
    t = Cases()
    t.case(Convolution2d(), t.input((1, 40, 40, 16)), t.constant((64, 1, 1, 16)))
    return t


def test_running_out_of_device_memory_says_what_to_try(monkeypatch):
    buffer = pyopencl.Buffer
    monkeypatch.setattr(
        pyopencl, "Buffer", lambda context, flags, *_, **__: buffer(context, flags, 2**60)
    )
    with pytest.raises(DeviceError, match="smaller batch"):
        load(convolution().net, "GpuAcc")


def test_a_device_that_fails_in_a_run_says_what_to_try(monkeypatch):
    t = convolution()
    model, enqueue = load(t.net, "GpuAcc"), pyopencl.enqueue_nd_range_kernel
    stranger = pyopencl.CommandQueue(pyopencl.Context([device_for("GpuAcc").handle]))
    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", lambda _, *a: enqueue(stranger, *a))
    with pytest.raises(DeviceError, match=r"failed to run the model.*load the model again"):
        model.run(t.feeds)


@posix_only
def test_use_after_fork_is_an_error():
    child = """
import os, signal, sys
model.submit(x).result()
if os.fork():
    os.wait()
    sys.exit(print(model.run(x)["y"]))
signal.alarm(20)
for use in (model.run, model.submit, lambda _: load(net, "CpuAcc")):
    try:
        use(x)
    except gpuacc.GpuAccError as error:
        print("after fork" in str(error), flush=True)
os._exit(0)
"""
    assert python("-c", RELU + child).stdout == "[0. 2.]\nTrue\nTrue\nTrue\n[0. 2.]\n"


@posix_only
def test_ctrl_c_stops_a_command_quietly(models):
    script = """
import signal
from gpuacc import Model, cli
signal.signal(signal.SIGINT, signal.default_int_handler)
run = Model.run
def announced(*arguments):
    Model.run = run
    print(flush=True)
Model.run = announced
cli.main()
"""
    device = str(device_for("GpuAcc").index)
    bench = [
        "bench",
        models / "mnist.onnx",
        "--backends=GpuAcc",
        "--device",
        device,
        "--runs=10000000",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, *bench], cwd=ROOT, **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            _, complaints = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, complaints.strip()) == (130, b"")
