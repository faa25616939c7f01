from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuacc import InputError, ModelError, Network, TensorInfo
from gpuacc.layers import Activation, ElementwiseBinary, Reshape
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, parsed

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def difference(dtype="float32"):
    net = Network()
    a, b = (net.input(name, TensorInfo((2, 3), dtype)) for name in "ab")
    net.output("y", net.add(ElementwiseBinary("sub"), a, b))
    return net


def test_inputs_by_name_or_in_order_and_in_any_memory_layout(any_backend):
    model = load(difference(), any_backend)
    frozen = X.copy()
    frozen.flags.writeable = False
    variants = (
        np.asfortranarray(X),
        X.astype(">f4"),
        X.repeat(2, 1)[:, ::2],
        X.astype(float),
        frozen,
    )
    for x in variants:
        assert np.array_equal(model.run({"b": -X, "a": x})["y"], 2 * X)
        assert np.array_equal(model.run([-X, x])["y"], -2 * X)


@pytest.mark.parametrize(
    ("inputs", "pattern"),
    [
        ([X, X.T], r"'b' has shape \[3, 2\], but the model takes float32\[2, 3\]"),
        ([X, X.astype(np.uint8)], "'b' has type uint8, but the model takes float32"),
        (X, "1 inputs were given"),
        ({"a": X}, "no value was given for input 'b'"),
        ({"a": X, "b": X, "c": X}, "no input is named 'c'"),
        ([X, [[1.0], [1.0, 2.0]]], "not an array"),
    ],
)
def test_wrong_inputs(inputs, pattern):
    with pytest.raises(InputError, match=pattern):
        load(difference(), "CpuRef").run(inputs)


def test_integers_are_converted_only_if_they_fit():
    model, ones = load(difference("uint8"), "CpuRef"), np.ones((2, 3), np.int64)
    assert model.run([255 * ones, ones])["y"].max() == 254
    with pytest.raises(InputError, match="256, which do not fit"):
        model.run([256 * ones, ones])


def test_outputs_belong_to_the_caller(any_backend):
    net = Network()
    x = net.input("x", TensorInfo((2, 3)))
    relu = net.add(Activation("relu"), x)
    constant = net.add(Activation("abs"), net.constant(X))
    results = {
        "same": x,
        "view": net.add(Reshape((6,)), x),
        "relu": relu,
        "again": relu,
        "constant": constant,
    }
    for name, tensor in results.items():
        net.output(name, tensor)
    model, given = load(net, any_backend), X.copy()
    for _ in range(2):
        outputs = model.run(given)
        assert list(outputs) == list(results)
        for output, expected in zip(
            outputs.values(), (X, X.ravel(), X.clip(0), X.clip(0), abs(X)), strict=True
        ):
            assert np.array_equal(output, expected)
            output[...] = 99


def test_threads_get_their_own_results(backend):
    model = load(difference(), backend)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: model.run([X + n, X])["y"], range(400)))
    assert all(np.all(result == n) for n, result in enumerate(results))


def test_submit_copies_its_inputs_and_close_waits(backend):
    frame, futures = X.copy(), []
    with load(difference(), backend) as model:
        for _ in range(20):
            futures.append(model.submit([frame, X]))
            frame += 1
    assert [future.result()["y"].max() for future in futures] == list(range(20))
    assert model.device_bytes == 0
    for call in (model.run, model.submit):
        with pytest.raises(InputError, match="closed"):
            call([X, X])


def test_dynamic_dimensions_take_whatever_comes(any_backend):
    m = OnnxModel()
    m.case("Relu", m.fed(X, shape=("batch", 3)))
    model = load(m.content(), any_backend)
    assert model.inputs["x0"].shape == (None, 3)
    assert model.placement == []
    for x in (X, X[:1], X[:0], X):
        assert np.array_equal(model.run(x)["Relu_0"], x.clip(0))
    assert [(row.name, row.kind, row.backend) for row in model.placement] == [
        ("Relu_0", "Activation", any_backend)
    ]
    assert load(m.content(), "CpuRef", shapes={"x0": (5, 3)}).outputs["Relu_0"].shape == (5, 3)


def test_shapes_replace_the_fixed_sizes_of_a_dynamic_input(any_backend):
    content = parsed("(float[n, 4] x) => (float[n, m] y) { y = Relu(x) }")
    model = load(content, any_backend, shapes={"x": (1, 3)})
    for x in (X[:1], X):
        assert np.array_equal(model.run(x)["y"], x.clip(0))
    with pytest.raises(InputError, match=r"takes float32\[\?, 3\]"):
        model.run(np.ones((1, 4), np.float32))


def test_progress_counts_kernels(backend):
    calls = []
    load(difference(), backend, progress=lambda *call: calls.append(call))
    assert calls == [(0, 1), (1, 1)]


def test_the_builder_refuses_what_cannot_be():
    net = difference()
    with pytest.raises(ModelError, match="element counts differ: input 6, output 7"):
        net.add(Reshape((7,)), net.inputs["a"])
    with pytest.raises(ModelError, match="another network"):
        net.add(Activation("relu"), difference().inputs["a"])
    with pytest.raises(ModelError, match="no output"):
        load(Network(), "CpuRef")
