"""`submit` keeps several runs under way, in order, and within a bound."""

import threading

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.runtime.staging import Staging
from gpuacc.runtime import pipeline
from tests.support.machine import load
from tests.support.onnx_models import parsed

LOOKUP = """(float[5, 8] x, int64[2] at) => (float[5, 8] y, float[2, 8] rows, float[5, 8] same) {
    y = Softmax(x)  rows = Gather(x, at)  same = Identity(x)
}"""
SOFTMAX = "(float[5, 8] x) => (float[5, 8] y) { y = Softmax(x) }"


def test_results_keep_their_order_and_errors_their_future(any_backend):
    model, reference = (load(parsed(LOOKUP), name) for name in (any_backend, "CpuRef"))
    random, x, jobs = np.random.default_rng(0), np.empty((5, 8), "f"), []
    for number in range(40):
        x[...], at = random.standard_normal(x.shape), np.array([0, 9 if number == 7 else 4])
        jobs.append((model.submit([x, at]), [x.copy(), at]))
    with pytest.raises(gpuacc.InputError, match="out of range"):
        jobs.pop(7)[0].result()
    for future, feeds in jobs:
        for name, expected in reference.run(feeds).items():
            np.testing.assert_allclose(future.result()[name], expected, rtol=1e-5)


def test_later_runs_are_launched_while_one_is_fetched_and_then_submit_waits(monkeypatch):
    model, launched, may_fetch = load(parsed(SOFTMAX), "GpuAcc"), [], threading.Event()
    all_launched, collector = threading.Event(), Staging.collector

    def held_back(staging):
        launched.append(collect := collector(staging))
        if len(launched) == pipeline.MOST_WAITING:
            all_launched.set()
        return lambda results: may_fetch.wait() and collect(results)

    monkeypatch.setattr(Staging, "collector", held_back)
    x = np.ones((5, 8), "f")
    try:
        futures = [model.submit(x) for _ in range(pipeline.MOST_WAITING)]
        assert all_launched.wait(60)
        (one_more := threading.Thread(target=model.submit, args=(x,))).start()
        one_more.join(0.2)
        assert one_more.is_alive() and not any(future.done() for future in futures)
    finally:
        may_fetch.set()
    one_more.join()
    assert all((future.result()["y"] == 0.125).all() for future in futures)


def test_a_callback_may_submit_to_a_full_queue():
    model, x, futures = load(parsed(SOFTMAX), "CpuRef"), np.ones((5, 8), "f"), []
    is_done = threading.Event()

    def submit_many(_):
        futures.extend(model.submit(x) for _ in range(2 * pipeline.MOST_WAITING))
        is_done.set()

    for _ in range(3):
        model.submit(x).add_done_callback(submit_many)
    assert is_done.wait(60)
    assert futures[0].result(60)["y"].shape == (5, 8)
