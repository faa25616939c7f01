"""Results that stay on the device, and feed another run."""

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.runtime.arrays import BufferArray
from tests.support.machine import load
from tests.support.onnx_models import parsed

TWO = parsed(
    "(float[n] x) => (float[n] twice, float[n] same) { twice = Add(x, x)  same = Identity(x) }"
)
X = np.arange(5, dtype=np.float32)


def test_only_the_named_outputs_stay(any_backend):
    results = load(TWO, any_backend).run(X, on_device=["twice"])
    assert isinstance(results["twice"], gpuacc.DeviceArray)
    assert (results["twice"].shape, results["twice"].dtype) == ((5,), np.float32)
    assert np.array_equal(np.asarray(results["twice"]), 2 * X)
    assert isinstance(results["same"], np.ndarray)


def test_one_model_feeds_another_without_the_host(backend, monkeypatch):
    models, y = [load(TWO, backend), load(TWO, backend)], X
    with monkeypatch.context() as patch:
        patch.setattr(BufferArray, "read", lambda _: pytest.fail("a result came to the host"))
        for model in models * 3:
            y = model.run(y, on_device=["twice", "same"])["twice"]
    assert np.array_equal(load(TWO, "CpuRef").run(y)["same"], 64 * X)


def test_a_result_outlives_later_runs_its_input_and_its_model(any_backend):
    model, x = load(TWO, any_backend), X.copy()
    kept = model.run(x, on_device=["twice", "same"])
    x[:] = 0
    for length in (5, 5000, 0):
        model.run(np.ones(length), on_device=["twice", "same"])
    model.close()
    assert np.array_equal([*map(np.asarray, kept.values())], [2 * X, X])


def test_an_unknown_name_is_refused():
    with pytest.raises(gpuacc.InputError, match="no output is named 'thrice'"):
        load(TWO, "CpuRef").run(X, on_device=["thrice"])
