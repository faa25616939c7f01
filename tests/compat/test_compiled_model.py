"""Each script runs on LiteRT's `CompiledModel` and on ours, and must see the same things."""

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert

from gpuacc.compat import CompiledModel
from gpuacc.compat.tensor_buffer import TensorBuffer
from tests.support.tflite_control import binary
from tests.support.tflite_models import TfliteModel


def script(model, buffer_class):
    (key,) = signatures = model.get_signature_list()
    yield signatures, model.get_signature_by_index(0), model.get_num_signatures()
    yield [model.get_signature_index(name) for name in (key, "", "unknown")]
    yield model.get_input_tensor_details(key), model.get_output_buffer_requirements(1)

    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(np.float32([5, 7]))
    inputs[1].write(np.float32([1, 2]))
    model.run_by_index(0, inputs, outputs)
    yield [(y.get_tensor_details(), y.read(2, np.float32).tolist()) for y in outputs]
    with pytest.raises(RuntimeError):
        inputs[0].write(np.zeros(100, np.float32))
    with pytest.raises(RuntimeError):
        model.create_input_buffer_by_name(key, "unknown")
    with pytest.raises(RuntimeError):
        model.resize_input_tensor(0, [3, 2])

    (first, second), names = signatures[key].values()
    model.resize_input_tensor_by_name(key, first, [3, 2], strict=False)
    yield model.get_output_tensor_details(key)
    named = {name: model.create_output_buffer_by_name(key, name) for name in names}
    rows = model.create_input_buffer_by_name(key, first)
    rows.write(np.arange(6, dtype=np.float32))
    shared = buffer_class.create_from_host_memory(np.float32([3, 4]))
    model.run_by_name(key, {first: rows, second: shared}, named)
    yield {name: y.read(6, np.float32).tolist() for name, y in named.items()}


@pytest.mark.parametrize("has_signature", [False, True])
def test_a_script_sees_the_same(has_signature):
    m = TfliteModel()
    x, y = m.input((2,), "float32"), m.input((2,), "float32")
    results = {"q": binary(m, "Sub", x, y), "b": binary(m, "Add", x, y)}
    for index in results.values():
        m.graph.tensors[index].shape = [2]
    if has_signature:
        m.signature("key", {"z": x, "a": y}, results)
    theirs = script(litert.CompiledModel.from_buffer(m.content()), litert.TensorBuffer)
    with CompiledModel.from_buffer(m.content(), backends=["CpuRef"]) as model:
        assert list(script(model, TensorBuffer)) == list(theirs)
        assert not model.is_fully_accelerated()


def test_a_file_that_is_no_model():
    with pytest.raises(RuntimeError, match="not a TFLite or ONNX model"):
        CompiledModel.from_buffer(b"no model")
