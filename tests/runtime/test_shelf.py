"""A model keeps the plans of many shapes, and the working memory of a few."""

import linecache

import numpy as np

from gpuacc.runtime import shelf
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel


def doubling(backend):
    m = OnnxModel()
    x = m.fed(np.zeros(1, np.float32), shape=("length",))
    m.case("Add", x, x)
    return load(m.content(), backend)


def run(model, length):
    """Gives what ran."""
    x = np.arange(length, dtype=np.float32)
    np.testing.assert_array_equal(*model.run(x).values(), 2 * x)
    return model.executables[0]


def test_a_known_shape_is_not_planned_again_and_few_hold_memory(backend):
    model, lengths = doubling(backend), (*range(9, 40), 300_000)
    replays = [run(model, length) for length in lengths]
    assert [run(model, length) for length in lengths] == replays
    assert [executor._space is not None for executor in replays] == [False] * 28 + [True] * 4


def test_the_oldest_plans_go(backend, monkeypatch):
    monkeypatch.setattr(shelf, "_STAGES_KEPT", 8)
    model = doubling(backend)
    replays = {length: run(model, length) for length in range(9, 20)}
    assert run(model, 12) is replays[12]
    assert run(model, 11) is not replays[11]


def test_plans_leave_no_generated_python_behind(backend):
    model = doubling(backend)
    run(model, 9)
    before = set(linecache.cache)
    for length in range(10, 20):
        run(model, length)
    assert set(linecache.cache) <= before
