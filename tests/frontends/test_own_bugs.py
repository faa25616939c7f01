"""A fault of gpuacc's own is not blamed on the model, and is not lost."""

import numpy as np
import pytest

from gpuacc import GpuAccWarning, ModelError
from gpuacc.frontends.onnx.operators import CONVERTERS
from gpuacc.graph.sizes import varies
from gpuacc.runtime.compiler import Compiler
from tests.support.machine import load
from tests.support.onnx_models import parsed

NEGATION = parsed("(float[n] x) => (float[n] y) { y = Neg(x) }")


def fail_to_convert(monkeypatch, is_failing):
    real = CONVERTERS["Neg"]

    def convert(op):
        if is_failing(op[0].shape):
            raise TypeError("planted")
        return real(op)

    monkeypatch.setitem(CONVERTERS, "Neg", convert)


def test_a_converter_that_fails_does_not_call_the_file_damaged(monkeypatch):
    fail_to_convert(monkeypatch, lambda shape: True)
    with pytest.raises(ModelError, match=r"\(Neg\).*TypeError: planted.*bug in gpuacc") as caught:
        load(NEGATION, "CpuRef").run(np.ones(3))
    assert "damaged" not in str(caught.value)


def test_a_model_runs_though_a_converter_fails_on_symbolic_sizes(monkeypatch):
    fail_to_convert(monkeypatch, lambda shape: varies(*shape))
    model = load(NEGATION, "CpuRef")
    for length in (2, 3, 4):
        with pytest.warns(GpuAccWarning, match="planted"):
            assert model.run(np.ones(length))["y"].tolist() == [-1] * length


def test_a_stop_iteration_does_not_end_the_caller_s_loop(monkeypatch):
    model = load(NEGATION, "CpuRef")
    monkeypatch.setattr(Compiler, "variant", lambda *_: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(map(model.run, [np.ones(2)]))
