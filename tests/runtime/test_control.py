"""Graphs that depend on their data, loops, and state that carries over."""

import gc
import signal
from typing import ClassVar

import numpy as np
import pytest

from gpuacc import InputError, TensorInfo
from gpuacc.frontends import open_model
from gpuacc.frontends.source import Source
from gpuacc.graph import Tensor
from gpuacc.layers import ElementwiseBinary
from gpuacc.module import control
from gpuacc.runtime.compiler import Compiler
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, assert_agrees, parsed

ADD = ElementwiseBinary("add")
DOUBLING = """(float[2] x) => (float[2] y) {
    size = Abs(x)  yes = Constant<value = bool {1}>()
    last = Loop("", yes, size) <body = step (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
        b = Add(a, a)  total = ReduceSum<keepdims = 0>(b)
        limit = Constant<value_float = 100.0>()  d = Less(total, limit)
    }>
    y = Add(last, size)
}"""
GROWING = """(int64 n, float[1, 3] x) => (float[?, 3] y, float[?] sums) {
    y, sums = Loop(n, "", x) <body = step (int64 i, bool c, float[?, 3] a)
        => (bool d, float[?, 3] b, float total) {
        d = Identity(c)  row = Tanh(x)  b = Concat<axis = 0>(a, row)
        total = ReduceSum<keepdims = 0>(b)
    }>
}"""


def compile_nothing(monkeypatch):
    monkeypatch.setattr(Compiler, "variant", lambda *_: pytest.fail("a variant was compiled"))


def test_a_loop_runs_as_long_as_its_data_says(any_backend, monkeypatch):
    model = load(parsed(DOUBLING), any_backend)
    compile_nothing(monkeypatch)
    for x, expected in (([1, -2], [65, 130]), ([-30, 40], [90, 120]), ([10, 10], [90, 90])):
        assert model.run(np.float32(x))["y"].tolist() == expected
    assert {row.backend for row in model.placement} == {any_backend}


def test_a_carried_value_may_grow(any_backend, monkeypatch):
    x = np.float32([[1, 2, 3]])
    runs = [{"n": np.array(n), "x": x} for n in (0, 1, 12, 3, 13)]
    model = assert_agrees(parsed(GROWING), any_backend, *runs)
    compile_nothing(monkeypatch)
    assert model.run({"n": 300, "x": x})["y"].shape == (301, 3)


def test_every_ctrl_c_stops_a_loop_and_the_model_goes_on(any_backend, monkeypatch):
    """They come at many points, since one that came in a finalizer would be lost."""
    monkeypatch.setattr(control, "MOST_ITERATIONS", 20_000)
    model = load(parsed(DOUBLING), any_backend)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # A collection runs other libraries' hooks and finalizers, which lose them too.
    try:
        for delay in np.linspace(0.001, 0.002, 200):
            assert model.run(np.float32([10, 10]))["y"].tolist() == [90, 90]
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                model.run(np.zeros(2, np.float32))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        gc.enable()


def test_a_shape_that_depends_on_the_data_needs_it():
    source = open_model(parsed("(float[2] x) => (int64[1, ?] y) { y = NonZero(x) }"))
    with pytest.raises(InputError, match="depends on the values"):
        source.build({"x": (2,)})
    assert source.build({"x": (2,)}, {"x": np.float32([0, 3])}).outputs["y"].shape == (1, 1)


def test_a_shape_given_as_an_input(any_backend):
    m, x = OnnxModel(), np.arange(-6, 6, dtype=np.float32)
    m.case("Relu", m.node("Reshape", m.fed(x), m.fed(np.int64([3, 4]))))
    model = load(m.content(), any_backend)
    for shape in ([3, 4], [2, 6], [3, 4]):
        assert np.array_equal(model.run([x, np.int64(shape)])["Relu_1"], x.clip(0).reshape(shape))


class Counter(Source):
    inputs: ClassVar = {"step": TensorInfo((), "int32")}
    outputs: ClassVar = {"before": TensorInfo((), "int32")}
    variables: ClassVar = {"count": np.array(10, np.int32)}

    def trace(self, network, inputs):
        after = network.add(ADD, inputs["count"], inputs["step"])
        return {"before": inputs["count"], "count": network.add(ADD, after, Tensor.of(np.int32(1)))}


def test_variables_carry_over_until_they_are_reset(any_backend):
    model = load(Counter(), any_backend)
    assert [model.run(np.int32(2)) for _ in range(3)] == [{"before": n} for n in (10, 13, 16)]
    model.reset_state()
    assert model.run(np.int32(2)) == {"before": 10}
