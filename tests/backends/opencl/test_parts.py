"""Kernels write their results into the concatenations that follow them."""

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.linking import link
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.layers import Activation, Concat, Convolution2d, Pooling2d, Reshape, Reverse
from gpuacc.module.kernels import Access, BufferArgument
from tests.support.cases import Cases
from tests.support.faults import idle, plant
from tests.support.machine import device_for
from tests.support.onnx_models import assert_agrees, parsed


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
