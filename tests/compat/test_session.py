"""One script, against ONNX Runtime and against us."""

import numpy as np
import onnx
import onnxruntime
import onnxruntime.backend
import pytest

import gpuacc
from tests.support.cases import assert_close
from tests.support.machine import python
from tests.support.onnx_models import parsed

TEXT = """(float[batch, 3] x, int64[?] picks) => (float[batch, 3] y, double[batch, count] z) {
    y = Softmax (x)
    picked = Gather <axis = 1> (y, picks)
    z = Cast <to = 11> (picked)
}"""
FEEDS = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), "picks": np.array([2, 0])}


def session_script(library, path, **options):
    session = library.InferenceSession(path, providers=["CPUExecutionProvider"], **options)
    ends = [(end.name, end.type, end.shape) for end in session.get_inputs() + session.get_outputs()]
    about = session.get_modelmeta()
    facts = ends, about.graph_name, about.custom_metadata_map
    return facts, session.run(None, FEEDS) + session.run(["z", "y"], FEEDS)


def test_inference_session(tmp_path):
    model = onnx.load_from_string(parsed(TEXT))
    onnx.helper.set_model_props(model, {"labels": "a b c"})
    onnx.save(model, path := tmp_path / "m.onnx")
    facts, expected = session_script(onnxruntime, path)
    for source in (path, str(path), path.read_bytes()):
        our_facts, actual = session_script(gpuacc.compat, source, backends=["CpuRef"])
        assert our_facts == facts
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted, tolerance=1e-6)


def test_inference_session_names_what_is_wrong(models):
    with pytest.raises(gpuacc.InputError, match="no output is named 'w'"):
        gpuacc.compat.InferenceSession(parsed(TEXT), backends=["CpuRef"]).run(["w"], FEEDS)
    with pytest.raises(gpuacc.ModelError, match="takes an ONNX model"):
        gpuacc.compat.InferenceSession(models / "kws_int8.tflite")


def backend_script(backend, **options):
    model, inputs = onnx.load_from_string(parsed(TEXT)), list(FEEDS.values())
    del model.opset_import[1:]  # ONNX Runtime skips the test over a domain that it does not know.
    assert backend.supports_device("CPU") and backend.is_compatible(model)
    prepared = backend.prepare(model, "CPU", **options)
    return [*prepared.run(inputs), *backend.run(model, inputs, **options)]


def test_backend():
    actual = backend_script(gpuacc.onnx_backend, backends=["CpuRef"])
    for result, wanted in zip(actual, backend_script(onnxruntime.backend), strict=True):
        assert_close(result, wanted, tolerance=1e-6)


def test_backend_runs_a_node_and_knows_what_it_cannot():
    node = onnx.helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0)
    results = gpuacc.onnx_backend.run_node(node, [FEEDS["x"]], backends=["CpuRef"])
    assert results["best"].tolist() == results[0].tolist() == [2, 2]
    assert not gpuacc.onnx_backend.supports_device("no such device")
    odd = onnx.load_from_string(parsed(TEXT.replace("Softmax", "own.Odd")))
    assert not gpuacc.onnx_backend.is_compatible(odd)


def test_both_come_with_a_plain_import():
    script = "import gpuacc; gpuacc.onnx_backend.prepare, gpuacc.compat.InferenceSession"
    assert python("-c", script).returncode == 0
