"""An exported model gives what the Python runtime gives."""

import re

import numpy as np
import pytest

from tests.export.harness import Exported, assert_same
from tests.runtime.test_control import DOUBLING, GROWING
from tests.support.machine import exhaustive, load, samples
from tests.support.onnx_models import parsed
from tools.feeds import sample_feeds

USUAL = {"mnist.onnx": "GpuAcc", "kws_int8.tflite": "CpuAcc", "keyword_svdf_int8.tflite": "CpuAcc"}
SAMPLES = sorted(
    path.name for path in samples("models").iterdir() if path.suffix in (".onnx", ".tflite")
)
ENCODER = """(int64[batch, length] ids, float[9, 8] table) => (float[batch, length, 8] y) {
    x = Gather(table, ids)  keys = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, keys)
    weights = Softmax(scores)  y = MatMul(weights, x)
}"""
BRANCHING = """(bool c, float[n] x) => (float[?] y) {
    y = If(c) <then_branch = yes () => (float[?] a) { a = Concat<axis = 0>(x, x) },
        else_branch = no () => (float[?] b) { b = Neg(x) }>
}"""
MARKED = "(float[200] x) => (int64[1, ?] y) { places = NonZero(x)  y = Neg(places) }"


@pytest.mark.parametrize(
    ("name", "kernels"),
    [*USUAL.items(), *(exhaustive(name, "CpuAcc") for name in SAMPLES if name not in USUAL)],
)
def test_sample_with_its_state_carried_over(models, name, kernels, tmp_path):
    feeds, model = sample_feeds(models / name), load(models / name, kernels)
    expected = [model.run(feeds) for _ in range(3)][-1]
    exported = Exported(models / name, feeds, kernels, tmp_path)
    assert_same(exported.run(feeds, "--runs", "3"), expected)


def test_sizes_that_it_was_not_exported_with_and_invalid_data(tmp_path):
    def feeds(*shape):
        random = np.random.default_rng(0)
        return {"ids": random.integers(0, 9, shape), "table": random.random((9, 8), np.float32)}

    content = parsed(ENCODER)
    exported, model = Exported(content, feeds(1, 20), "CpuAcc", tmp_path), load(content, "CpuRef")
    for shape in [(1, 1), (1, 131), (4, 11), (7, 1), (1, 0), (0, 3)]:
        assert_same(exported.run(feeds(*shape)), model.run(feeds(*shape)))
    assert "layer 'x': an index is out" in exported.failure(
        feeds(1, 2) | {"ids": np.int64([[0, 9]])}
    )
    assert "axis 1 of input 1" in exported.failure(feeds(1, 2) | {"table": np.ones((9, 7), "f")})


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (DOUBLING, [np.float32([1, -2])], [np.float32([0.001, 0])]),
        (GROWING, [np.array(3), np.ones((1, 3), "f")], [np.array(40), np.ones((1, 3), "f")]),
        (BRANCHING, [np.array(True), np.ones(5, "f")], [np.array(False), np.ones(9, "f")]),
        (MARKED, [np.zeros(200, "f")], [np.arange(200, dtype="f")]),
    ],
    ids=["while", "growing", "if", "a size from the data"],
)
def test_control_flow(text, first, second, tmp_path):
    model = load(content := parsed(text), "CpuRef")
    first, second = (dict(zip(model.inputs, values, strict=True)) for values in (first, second))
    exported = Exported(content, first, "CpuAcc", tmp_path)
    for feeds in (first, second):
        assert_same(exported.run(feeds), model.run(feeds))


def test_sizes_that_the_model_refuses_get_its_reason(tmp_path):
    def feeds(rows, columns):
        return {"a": np.ones((rows, 4), "f"), "b": np.ones((columns, 4), "f")}

    content = parsed("(float[n, 4] a, float[m, 4] b) => (float[?, 4] y) { y = Add(a, b) }")
    exported, model = Exported(content, feeds(9, 9), "GpuAcc", tmp_path), load(content, "CpuRef")
    for sizes in [(3, 3), (1, 5), (5, 1), (0, 0)]:
        assert_same(exported.run(feeds(*sizes)), model.run(feeds(*sizes)))
    assert re.search("does not take such sizes: .*cannot broadcast", exported.failure(feeds(3, 4)))
