"""ONNX's RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import gpuacc
from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, declared

STEPS, BATCH, DEPTH, UNITS = 4, 3, 5, 6
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(m, kind, *, lengths=None, bare=False, layout=0, **attributes):
    count, rows = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[kind] * UNITS

    def weights(*shape):
        return m.constant(random_array(m.random, (count, *shape), "float32") / 3)

    x = m.input(*((BATCH, STEPS) if layout else (STEPS, BATCH)), DEPTH)
    inputs = [x, weights(rows, DEPTH), weights(rows, UNITS)]
    states = 2 if kind == "LSTM" else 1
    if not bare:
        inputs += [weights(2 * rows), m.fed(np.int32(lengths)) if lengths else ""]
        shape = (BATCH, count) if layout else (count, BATCH)
        inputs += [m.input(*shape, UNITS) for _ in range(states)]
        inputs += [weights(3 * UNITS)] if kind == "LSTM" else []
    outputs = [f"{kind} {len(m.graph.node)} output {i}" for i in range(1 + states)]
    node = helper.make_node(kind, inputs, outputs, hidden_size=UNITS, layout=layout, **attributes)
    m.graph.node.append(node)
    m.graph.output.extend(declared(name, "float32", None) for name in outputs)


@pytest.mark.parametrize("backend", ["CpuRef", "GpuAcc"])
def test_each_cell(backend):
    m = OnnxModel()
    recurrent(m, "RNN", direction="reverse", clip=0.8)
    recurrent(m, "GRU", direction="reverse", lengths=[4, 1, 3])
    recurrent(m, "GRU", linear_before_reset=1, bare=True)
    recurrent(m, "LSTM", direction="bidirectional", lengths=[2, 4, 3])
    recurrent(m, "LSTM", input_forget=1)
    m.check(backend)


@pytest.mark.parametrize("kind", GATES)
def test_attributes(kind):
    m, count = OnnxModel(), {"RNN": 1, "GRU": 2, "LSTM": 3}[kind]
    for direction in ("forward", "reverse", "bidirectional"):
        recurrent(m, kind, direction=direction, bare=True)
        recurrent(m, kind, direction=direction, clip=0.5, lengths=[3, 0, 4])
    for name in ("Relu", "Sigmoid", "Softsign", "Softplus"):
        recurrent(m, kind, activations=["Sigmoid", "Tanh", name][-count:])
    for name in ("Affine", "ScaledTanh", "HardSigmoid", "LeakyRelu", "Elu", "ThresholdedRelu"):
        values = {"activation_alpha": [0.3, 0.7] * count, "activation_beta": [1.4, 0.9] * count}
        values["clip"] = 1.0  # Gates without a bound would blow up.
        recurrent(m, kind, activations=[name] * 2 * count, direction="bidirectional", **values)
    m.check("CpuRef")


@pytest.mark.parametrize("kind", GATES)
def test_batch_major_layout(kind):
    """ONNX Runtime does not run it."""
    m = OnnxModel()
    recurrent(m, kind, layout=1, bare=True)
    expected = ReferenceEvaluator(m.proto()).run(None, m.feeds)
    for actual, wanted in zip(
        load(m.content(), "CpuRef").run(m.feeds).values(), expected, strict=False
    ):
        assert_close(actual, wanted)


def test_an_unknown_activation_is_refused():
    m = OnnxModel()
    recurrent(m, "RNN", activations=["Cosine"])
    with pytest.raises(gpuacc.UnsupportedError, match="Cosine"):
        load(m.content(), "CpuRef")
