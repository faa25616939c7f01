"""Drivers that refuse, forks and Ctrl-C."""

import os
import signal
import subprocess
import sys

import pyopencl
import pytest

from gpuacc import DeviceError
from gpuacc.layers import Convolution2d
from tests.support.cases import Cases
from tests.support.faults import RELU
from tests.support.machine import ROOT, device_for, load, python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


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
    too_many = (2**20, 1, 1)
    monkeypatch.setattr(
        pyopencl, "enqueue_nd_range_kernel", lambda q, k, *_: enqueue(q, k, too_many, too_many)
    )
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
