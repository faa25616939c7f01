"""Kernels write their results into the concatenations, splits and transposes after them."""

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.linking import link
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.layers import (
    Activation,
    Concat,
    Convolution2d,
    DepthToSpace,
    ElementwiseBinary,
    Pooling2d,
    Reshape,
    Reverse,
    Splitter,
    Transpose,
)
from gpuacc.module.kernels import Access, BufferArgument
from tests.support.cases import Cases
from tests.support.faults import idle, plant
from tests.support.machine import device_for, python
from tests.support.onnx_models import assert_agrees, parsed
from tests.support.schedules import has_cpu_kernels


def branches(channels=16):
    """One branch is also read by another, and the last has no kernel but the concatenation's."""
    t = Cases()
    x = t.input((1, 5, 7, 8))
    first = t.add(Convolution2d(), x, t.constant((channels, 1, 1, 8)), name="first")
    second = t.add(Pooling2d("max", (1, 1)), first, name="second")
    third = t.add(Reverse((1,)), t.input((1, 5, 7, 16)))
    t.case(
        Activation("tanh"), t.add(Pooling2d("max", (2, 2)), t.case(Concat(3), first, second, third))
    )
    return t


def writes(t, backend):
    """The count of places that each kernel writes."""
    checker = gpuacc.layer_support(backend, device_for(backend))
    dispatches = link(Plan.of(t.net, checker.target), backend).dispatches
    buffers = ([a for a in d.arguments if isinstance(a, BufferArgument)] for d in dispatches)
    return [sum(Access.WRITE in argument.access for argument in each) for each in buffers]


def test_a_kernel_writes_a_part_and_its_own_tensor(backend):
    t = branches()
    t.check(backend)
    assert writes(t, backend) == [2, 1, 1, 1]


def test_runs_that_are_no_whole_vectors_keep_the_concatenations_kernel(backend):
    assert writes(branches(channels=5), backend) == [1, 1, 1, 1]


def test_heads_that_are_flattened_and_joined_need_only_offsets(backend):
    t = Cases()
    x = t.input((1, 3, 3, 8))
    heads = (t.add(Convolution2d(), x, t.constant((n, 1, 1, 8))) for n in (5, 21))
    t.case(Concat(1), *(t.add(Reshape((1, -1)), head) for head in heads))
    assert t.check(backend).launches == 2


def test_offsets_and_runs_may_vary(backend):
    content = parsed("""(float[n, m] a, float[k, m] b) => (float[?, m] y) {
        c = Softmax(a)  d = Softmax(b)  y = Concat<axis = 0>(c, d)
    }""")
    random = np.random.default_rng(0)
    runs = [
        {"a": random.random((n, m), np.float32), "b": random.random((k, m), np.float32)}
        for n, k, m in ((9, 12, 21), (11, 8, 37), (30, 10, 16))
    ]
    assert assert_agrees(content, backend, *runs).launches == 2


@pytest.mark.parametrize("layer", [None, "second"])
def test_compare_judges_each_part_alone(monkeypatch, tmp_path, layer):
    t = branches()
    if layer:
        plant(monkeypatch, layer, idle)
    report = gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc"))
    assert [row.name for row in report.layers if not row.ok] == [layer] * bool(layer)


def split(t, x, *sizes):
    return t.net.add_node(Splitter(axis=3, sizes=sizes), [x]).outputs


def split_and_joined():
    """As in YOLO's blocks: both halves are concatenated, and the second is also worked on."""
    t = Cases()
    x = t.add(Convolution2d(), t.input((2, 3, 5, 8)), t.constant((32, 1, 1, 8)), name="first")
    kept, used = split(t, x, 16, 16)
    pooled = t.add(Pooling2d("max", (1, 1)), used, name="second")
    t.case(Pooling2d("max", (2, 2)), t.add(Concat(3), kept, used, pooled))
    return t


def test_a_split_is_written_by_the_kernel_before_it(backend):
    t = split_and_joined()
    t.check(backend)
    assert writes(t, backend) == [2, 1, 1]


def test_slices_go_to_outputs_and_into_concatenations(backend):
    t = Cases()
    x = t.add(Convolution2d(), t.input((1, 3, 5, 8)), t.constant((80, 1, 1, 8)))
    first, _, third, fourth = split(t, x, 16, 16, 32, 16)
    t.case(Concat(3), fourth, t.add(Pooling2d("max", (1, 1)), first))
    t.net.output("third", third)
    t.check(backend)
    assert writes(t, backend) == [3, 1]


def test_a_slice_of_a_concatenation_reads_its_operands(backend):
    t = Cases()
    levels = [t.add(Concat(3), t.input((1, n, n, 3)), t.input((1, n, n, 5))) for n in (2, 3)]
    planes = (t.add(Reshape((1, 8, -1)), t.add(Transpose((0, 3, 1, 2)), x)) for x in levels)
    joined = t.add(Concat(2), *planes)
    for part in t.net.add_node(Splitter(axis=1, sizes=(3, 5)), [joined]).outputs:
        t.case(Activation("tanh"), part)
    assert t.check(backend).launches == 2


def test_a_kernel_stores_its_result_transposed(backend):
    t = Cases()
    x = t.add(Convolution2d(), t.input((2, 3, 5, 8)), t.constant((64, 1, 1, 8)), t.constant((64,)))
    larger = t.add(DepthToSpace(2), t.add(Activation("relu"), x))
    t.case(ElementwiseBinary("mul"), larger, t.input((2, 6, 1, 16)))
    few = t.add(Convolution2d(), t.input((2, 3, 5, 8)), t.constant((3, 1, 1, 8)))
    t.case(Transpose((0, 3, 1, 2)), few)
    # A CPU transposes rows that short in its registers instead.
    assert t.check(backend).launches == 2 + (backend == "CpuAcc" and has_cpu_kernels())


@pytest.mark.parametrize("layer", [None, "first", "second"])
def test_compare_judges_a_kernel_that_writes_slices(monkeypatch, layer):
    t = split_and_joined()
    if layer:
        plant(monkeypatch, layer, idle)
    report = gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc"))
    assert {row.name for row in report.layers if not row.ok} == {layer} - {None}


def test_the_repro_replays_a_kernel_that_writes_a_slice(monkeypatch, tmp_path):
    t = split_and_joined()
    plant(monkeypatch, "first", idle)
    gpuacc.compare(t.net, t.feeds, device=device_for("GpuAcc")).save_repro(tmp_path)
    kernel, replay = tmp_path / "kernel.cl", (tmp_path / "replay.py", device_for("GpuAcc").name)
    assert python(*replay).returncode == 1
    kernel.write_text(kernel.read_text().replace("{\nreturn;\n", "{\n"))
    assert python(*replay).returncode == 0
