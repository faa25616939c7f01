"""A new input shape reuses kernels and weights."""

import linecache

import numpy as np
import pytest

from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.programs import programs_of
from tests.support.cases import assert_close
from tests.support.machine import device_for, load
from tests.support.onnx_models import OnnxModel, assert_agrees, onnx_runtime_outputs
from tests.support.schedules import has_cpu_kernels

WIDTH, HEADS = 32, 2


def encoder_block():
    """As exporters spell it: attention, then layer normalization and GELU in small operators."""
    m = OnnxModel(opset=13)
    x = m.fed(np.zeros((1, 1, WIDTH), np.float32), shape=(1, "length", WIDTH))

    def number(value):
        return m.constant(value, np.float32)

    def dense(x):
        return m.node("Add", m.node("MatMul", x, m.weights(WIDTH, WIDTH)), m.weights(WIDTH))

    def heads(order):
        split = m.node("Reshape", dense(x), m.constant([0, 0, HEADS, -1]))
        return m.node("Transpose", split, perm=order)

    scores = m.node("Div", m.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), number(128))
    mixed = m.node("MatMul", m.node("Softmax", scores), heads([0, 2, 1, 3]))
    joined = m.node("Reshape", m.node("Transpose", mixed, perm=[0, 2, 1, 3]), m.node("Shape", x))
    y = m.node("Add", dense(joined), x)
    centred = m.node("Sub", y, m.node("ReduceMean", y, axes=[-1]))
    variance = m.node("ReduceMean", m.node("Pow", centred, number(2)), axes=[-1])
    y = m.node("Div", centred, m.node("Sqrt", m.node("Add", variance, number(1e-5))))
    y = dense(m.node("Add", m.node("Mul", y, m.weights(WIDTH)), m.weights(WIDTH)))
    gate = m.node("Add", m.node("Erf", m.node("Div", y, number(2**0.5))), number(1))
    m.case("Mul", m.node("Mul", y, gate), number(0.5))
    return m.content()


def run_and_check(model, content, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert_close(
        *model.run(x).values(), *onnx_runtime_outputs(content, {"x0": x}), str(shape), 5e-5
    )


def test_a_new_length_compiles_nothing(backend):
    content, compiler = encoder_block(), programs_of(device_for(backend))
    model = load(content, backend)
    for length in (40, 64):
        run_and_check(model, content, (1, length, WIDTH))
    assert model.launches <= 10
    compiled, uploads = compiler.compiled, {*model.executables[0]._uploads.values()}
    for length in (8, 9, 17, 32, 33, 47, 48, 96, 127):
        run_and_check(model, content, (1, length, WIDTH))
        assert {*model.executables[0]._uploads.values()} == uploads
    assert compiler.compiled == compiled
    for length in (1, 3):
        run_and_check(model, content, (1, length, WIDTH))


def test_a_new_image_size_compiles_nothing(backend):
    m = OnnxModel()
    x = m.fed(np.zeros((1, 3, 1, 1), np.float32), shape=("batch", 3, "height", "width"))
    x = m.node("Relu", m.node("Conv", x, m.weights(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    x = m.node("Conv", x, m.weights(8, 1, 3, 3), pads=[1] * 4, group=8)
    m.case("GlobalAveragePool", m.node("MaxPool", x, kernel_shape=[2, 2]))
    model, compiler = load(m.content(), backend), programs_of(device_for(backend))
    for shape in ((2, 3, 20, 20), (3, 3, 31, 24)):
        run_and_check(model, m.content(), shape)
    compiled = compiler.compiled
    for shape in ((2, 3, 32, 32), (3, 3, 17, 29), (3, 3, 26, 19)):
        run_and_check(model, m.content(), shape)
    assert compiler.compiled == compiled


@pytest.mark.large
def test_new_shapes_plan_nothing_and_hold_no_more_memory(backend, monkeypatch):
    content = encoder_block()
    model = load(content, backend)
    for length in (300, 299):
        run_and_check(model, content, (1, length, WIDTH))
    monkeypatch.setattr(Plan, "of", lambda *_: pytest.fail("a shape was planned"))
    (executor,), lines = model.executables, set(linecache.cache)
    buffers = executor._allocator.scratch
    for length in range(8, 298, 17):
        model.run(np.zeros((1, length, WIDTH), np.float32))
    assert model.executables == [executor]
    assert executor._allocator.scratch is buffers
    assert set(linecache.cache) <= lines


def test_every_batch_size_uses_one_copy_of_the_weights(backend):
    m = OnnxModel()
    x = m.fed(np.zeros((1, 300), np.float32), shape=("batch", 300))
    m.case("MatMul", x, m.weights(300, 400))
    model, uploads = load(m.content(), backend), set()
    for batch in (1, 2, 3, 9, 70, 1000):
        run_and_check(model, m.content(), (batch, 300))
        uploads |= {*model.executables[0]._uploads.values()}
    assert len(uploads) == 1


def test_a_product_of_two_matrices_of_any_sizes_is_compiled_once(backend):
    m = OnnxModel()
    x = m.fed(np.zeros(1, np.float32), ("rows", "columns"))
    m.case("MatMul", m.node("MatMul", x, m.node("Transpose", x)), x)
    model, compiled = load(m.content(), backend), []
    for shape in ((9, 10), (60, 41), (17, 93), (64, 32), (9, 8), (8, 131)):
        run_and_check(model, m.content(), shape)
        compiled.append(model.executables)
    assert compiled[1] == compiled[2] == compiled[3]


def test_sizes_that_were_equal_may_differ_later(any_backend):
    m = OnnxModel()
    x = m.fed(np.zeros((1, 1), np.float32), shape=("n", "n"))
    m.case("MatMul", x, m.node("Transpose", x))
    model = load(m.content(), any_backend)
    for shape in ((9, 9), (10, 10), (10, 11), (11, 11)):
        run_and_check(model, m.content(), shape)


def test_a_query_meets_a_growing_cache_where_it_lies():
    m = OnnxModel()
    query, keys = m.input(1, 3, 1, 32), m.fed(np.zeros(1, np.float32), (1, 3, "length", 32))
    turned = m.node("Transpose", keys, perm=[0, 1, 3, 2])
    m.case("MatMul", query, m.node("Mul", turned, m.constant(0.3, np.float32)))
    caches = (m.random.standard_normal((1, 3, n, 32), np.float32) for n in (1, 9, 10, 45))
    model = assert_agrees(m.content(), "CpuAcc", *(m.feeds | {keys: x} for x in caches))
    assert model.launches == (1 if has_cpu_kernels() else 2)  # A GPU splits the keys.
