"""Graphs that depend on their data, and state that carries over."""

from typing import ClassVar

import numpy as np
import pytest

from gpuacc import InputError, TensorInfo
from gpuacc.frontends.source import Source
from gpuacc.graph import Tensor
from gpuacc.graph.evaluate import value_of
from gpuacc.layers import Activation, Cast, ElementwiseBinary, Reduce
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

ADD = ElementwiseBinary("add")


class Doubling(Source):
    """Doubles |x| until its sum reaches 100, then adds |x|."""

    def __init__(self):
        self.inputs, self.outputs, self.traces = {"x": TensorInfo((2,))}, {"y": TensorInfo((2,))}, 0

    def trace(self, network, inputs):
        self.traces += 1
        size = network.add(Activation("abs"), inputs["x"], name="size")
        y = network.add(ADD, size, size)
        while True:
            room = network.add(Activation("linear", -1, 100), network.add(Reduce("sum", (0,)), y))
            goes_on = network.add(Cast(bool), network.add(Activation("relu"), room))
            if not value_of(network, goes_on, keep=[y]):
                return {"y": network.add(ADD, y, size)}
            y = network.add(ADD, y, y)


def test_a_loop_runs_as_long_as_its_data_says(any_backend):
    source = Doubling()
    model = load(source, any_backend)
    for _ in range(3):
        traces = source.traces
        for x, expected in (([1, -2], [65, 130]), ([-30, 40], [90, 120]), ([10, 10], [90, 90])):
            assert model.run(np.float32(x))["y"].tolist() == expected
    assert source.traces == traces
    assert {row.backend for row in model.placement} == {any_backend}


def test_one_network_needs_the_data():
    with pytest.raises(InputError, match="depends on the values"):
        Doubling().build({"x": (2,)})
    network = Doubling().build({"x": (2,)}, {"x": np.float32([10, 10])})
    assert load(network, "CpuRef").run(np.float32([1, 2]))["y"].tolist() == [9, 18]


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


def test_a_stage_is_not_used_after_one_that_hands_on_too_little():
    """As happens when another thread compiles the later stages anew in the middle of a run."""
    model, x = load(Doubling(), "CpuRef"), np.float32([10, 10])
    ((path, first),) = model._stages._known._kept.items()
    for _ in range(3):
        model.run(x)
    model._stages.keep(path, first)
    assert model.run(x)["y"].tolist() == [90, 90]
