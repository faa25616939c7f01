"""Subgraphs, functions, and what a file leaves open until it runs."""

import numpy as np
import onnx
import pytest

from gpuacc import InputError, ModelError, UnsupportedError
from gpuacc.module import control
from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, assert_agrees, onnx_runtime_outputs, parsed

X = np.arange(-2, 4, dtype=np.float32).reshape(2, 3)

BRANCHES = """(float[2, 3] x) => (float[2, N] y) {
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value_float = 0.0> ()
    is_positive = Greater (total, zero)
    y = If (is_positive) <
        then_branch = a () => (float[2, 6] both) { both = Concat <axis = 1> (x, x) },
        else_branch = b () => (float[2, 3] shifted) { shifted = Sub (x, total) }>
}"""
DOUBLING = """(int64 most, bool go, float[2, 3] x) => (float[2, 3] y, float[N] totals) {
    y, totals = Loop (most, go, x) <body = step (int64 i, bool going, float[2, 3] old)
        => (bool again, float[2, 3] new, float total) <float limit = {20}> {
        new = Add (old, old)
        total = ReduceSum <keepdims = 0> (new)
        again = Less (total, limit)
    }>
}"""


def test_each_run_takes_its_own_branch(any_backend):
    assert_agrees(parsed(BRANCHES), any_backend, *({"x": x} for x in (X, -X, 2 * X)))


def test_loop_ends_by_its_count_or_its_condition(any_backend):
    runs = [(9, True, X), (2, True, X), (9, False, X), (9, True, 3 * X), (9, True, X)]
    feeds = ({"most": np.array(most), "go": np.array(go), "x": x} for most, go, x in runs)
    assert_agrees(parsed(DOUBLING), any_backend, *feeds)


def test_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr(control, "MOST_ITERATIONS", 5)
    with pytest.raises(InputError, match=r"loop .* more than 5 iterations"):
        load(parsed(DOUBLING), "CpuRef").run([2**62, True, 0 * X])


def test_scan_along_any_axis_and_direction():
    text = """(float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] sums) {
        last, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] old, float[2] item) => (float[2] new, float[2] seen) {
                new = Add (old, item)
                seen = Identity (new)
            }>
    }"""
    assert_agrees(parsed(text), "CpuRef", {"start": np.ones(2, np.float32), "x": X})


def test_own_functions_with_attributes_defaults_and_omitted_inputs():
    text = """(float[2, 3] x) => (float[2, 3] y, float[2, 3] z) <float top = {1}> {
        y = own.Outer <slope = 0.5> (x, top)
        z = own.Inner (x)
    }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Outer <slope> (x, top) => (y) { y = own.Inner <leak: float = @slope> (x, top) }
    <domain: "own", opset_import: ["": 21]>
    Inner <leak: float = 0.25> (x, top) => (y) {
        z = LeakyRelu <alpha: float = @leak> (x)
        y = Clip (z, , top)
    }"""
    y, z = load(parsed(text), "CpuRef").run(X).values()
    assert y.tolist() == [[-1, -0.5, 0], [1, 1, 1]]
    assert z.tolist() == [[-0.5, -0.25, 0], [1, 2, 3]]


def test_function_that_calls_itself():
    text = """(float[1] x) => (float[1] y) { y = own.Again (x) }
    <domain: "own", opset_import: ["own": 1]> Again (x) => (y) { y = own.Again (x) }"""
    with pytest.raises(ModelError, match="nest over"):
        load(parsed(text), "CpuRef")


def test_unknown_operators_of_subgraphs_and_functions_are_named_together():
    text = BRANCHES.replace("Sub (", "own.Wrapper (").replace("Concat <axis = 1>", "StringConcat")
    text += """<domain: "own", opset_import: ["": 21]> Wrapper (a, b) => (y) { y = x.Odd (a) }
    <domain: "own", opset_import: ["": 21]> Unused (a) => (y) { y = x.Other (a) }"""
    with pytest.raises(UnsupportedError, match=r"operators: StringConcat \(1x\), x.Odd \(1x\)$"):
        load(parsed(text), "CpuRef")


def test_unknown_attribute_of_an_expanded_operator():
    with pytest.raises(UnsupportedError, match=r"Selu.*attribute delta"):
        load(parsed("(float[1] x) => (float[1] y) { y = Selu <delta = 1.0> (x) }"), "CpuRef")


def test_attribute_of_the_wrong_type():
    with pytest.raises(ModelError, match=r"Elu.*attribute alpha has the wrong type"):
        load(parsed('(float[1] x) => (float[1] y) { y = Elu <alpha = "one"> (x) }'), "CpuRef")


def test_input_of_undeclared_rank():
    content = parsed("(float[] x) => (float[] y) { y = Transpose (x) }")
    model = load(content, "CpuRef")
    assert str(model.inputs["x"]) == "float32[...]"
    for x in (X, X[0, 0], X.reshape(1, 2, 1, 3)):
        assert_close(model.run({"x": x})["y"], np.asarray(x).T)
    assert load(content, "CpuRef", shapes={"x": (4, 5, 6)}).inputs["x"].shape == (4, 5, 6)


def test_sizes_that_depend_on_the_data(any_backend):
    text = """(float[2, 3] x) => (int64[2, N] places, float[N] found) {
        above = Relu (x)
        places = NonZero (above)
        rows = Transpose (places)
        found = GatherND (x, rows)
    }"""
    assert_agrees(parsed(text), any_backend, *({"x": x} for x in (X, 1 - X, 0 * X)))


def test_sparse_initializer():
    model = onnx.load_from_string(parsed("(float[2, 3] x) => (float[2, 3] y) { y = Add (x, s) }"))
    values = onnx.numpy_helper.from_array(np.array([5, 7], np.float32), "s")
    places = onnx.numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, (2, 3)))
    assert_agrees(model.SerializeToString(), "CpuRef", {"x": X})


def test_external_data_stays_within_the_models_folder(tmp_path):
    model = onnx.load_from_string(parsed("() => (float[1] y) <float[1] w = {0}> { y = Neg (w) }"))
    (weights,) = model.graph.initializer
    weights.raw_data = b"0000"
    onnx.external_data_helper.set_external_data(weights, "../secret")
    (tmp_path / "secret").write_bytes(b"1234")
    (tmp_path / "model").mkdir()
    (path := tmp_path / "model" / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="external data"):
        load(path, "CpuRef")


def test_noise_is_normal_and_new_in_each_run(backend):
    content = parsed("""(float[20000] x) => (float[20000] a, float[20000] b) {
        a = RandomNormalLike (x)
        b = RandomNormal <shape = [20000], mean = 3.0, scale = 2.0> ()
    }""")
    model, x = load(content, backend), np.zeros(20000)
    (a, b), (next_a, _) = model.run(x).values(), model.run(x).values()
    draws = np.array([a, (b - 3) / 2, next_a])
    np.testing.assert_allclose(np.cov(draws), np.eye(3), atol=0.04)
    quantiles = np.quantile(draws, [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.05)
    assert_close(a, load(content, "CpuRef").run(x)["a"])
    model.reset_state()
    assert np.array_equal(model.run(x)["a"], a)


def test_nodes_out_of_order_in_graphs_subgraphs_and_functions():
    text = BRANCHES.replace("shifted = Sub (x, total)", "s = own.F (late) shifted = Sub (s, total)")
    text = text.replace("total = R", "late = Neg (x) total = R")
    text += '<domain: "own", opset_import: ["": 21]> F (a) => (c) { b = Abs (a) c = Add (a, b) }'
    model = onnx.load_from_string(parsed(text))
    for nodes in (
        model.graph.node[-1].attribute[1].g.node,
        model.graph.node,
        model.functions[0].node,
    ):
        nodes.reverse()
    for x in (X, -X):
        (expected,) = onnx_runtime_outputs(parsed(text), {"x": x})
        assert_close(load(model.SerializeToString(), "CpuRef").run(x)["y"], expected)


def test_cycle():
    with pytest.raises(ModelError, match="cycle"):
        load(parsed("(float[1] x) => (float[1] y) { y = Add (x, z) z = Neg (y) }"), "CpuRef")


def test_optional_outputs_that_nothing_reads():
    m = OnnxModel()
    x = m.input(1, 2, 4)
    m.case("SkipLayerNormalization", x, x, m.weights(4), domain="com.microsoft")
    m.graph.node[0].output.extend(["mean", "deviation", "sum"])
    m.case("Neg", "sum")
    m.check("CpuRef")


def test_more_outputs_ask_an_old_batch_normalization_for_the_batchs_statistics():
    m = OnnxModel(9)
    m.case("BatchNormalization", m.input(4, 3, 2), *(m.weights(3) for _ in range(4)))
    m.graph.node[0].output.extend("abcd")
    m.check("CpuRef")
