"""Each script runs on LiteRT's `Interpreter` and on ours, and must see the same things."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import gpuacc
from tests.support.cases import assert_close, random_array
from tests.support.machine import device_for, python
from tests.support.tflite_control import binary, handle, with_variables
from tests.support.tflite_models import TfliteModel

REFERENCE = {"experimental_op_resolver_type": litert.OpResolverType.BUILTIN_REF}


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert_close(ours, theirs)
    else:
        assert ours == theirs


def run_on_both(script, backend="CpuRef"):
    device = None if backend == "CpuRef" else device_for(backend)
    ours = partial(gpuacc.compat.Interpreter, backends=[backend], device=device, **REFERENCE)
    assert_same(list(script(ours)), list(script(partial(litert.Interpreter, **REFERENCE))))


def raised(call, *arguments, **options):
    with pytest.raises((ValueError, RuntimeError)) as caught:
        call(*arguments, **options)
    return isinstance(caught.value, ValueError)


def fill(interpreter, seed=0):
    for details in interpreter.get_input_details():
        values = random_array(np.random.default_rng(seed), details["shape"], details["dtype"])
        interpreter.set_tensor(details["index"], values)


def results(interpreter):
    interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def doubler():
    m = TfliteModel()
    x = m.input((1, 3), "float32")
    m.graph.tensors[x].shapeSignature = [-1, 3]
    binary(m, "Add", binary(m, "Mul", x, m.constant(np.float32([1, 2, 3]))), x)
    del m.graph.outputs[0]
    return m


def test_the_usual_script(models, reference_and_kernels):
    def script(Interpreter):
        interpreter = Interpreter(model_path=str(models / "kws_int8.tflite"), num_threads=2)
        interpreter.allocate_tensors()
        yield interpreter.get_input_details(), interpreter.get_output_details()
        # The file has 35 tensors, and LiteRT lists its scratch tensors after them.
        yield interpreter.get_tensor_details()[:35], interpreter.get_signature_list()
        fill(interpreter)
        yield results(interpreter)

    run_on_both(script, reference_and_kernels)


def test_resizing_and_filling_in_place():
    def script(Interpreter):
        interpreter = Interpreter(model_content=doubler().content())
        for shape, strict in (([4, 3], True), ([2, 1], False), ([2, 2, 3], False), ([1, 3], False)):
            interpreter.resize_tensor_input(0, shape, strict)
            interpreter.allocate_tensors()
            yield interpreter.get_input_details(), interpreter.get_output_details()
            interpreter.tensor(0)()[...] = np.arange(shape[-1])
            yield results(interpreter), interpreter.tensor(3)().copy(), interpreter.get_tensor(1)

    run_on_both(script)


def test_mistakes_raise_the_same_kinds_of_error(tmp_path):
    def script(Interpreter):
        yield raised(Interpreter), raised(Interpreter, model_path=str(tmp_path / "absent"))
        yield raised(Interpreter, model_content=b"no model")
        interpreter = Interpreter(model_content=doubler().content())
        yield raised(interpreter.invoke), raised(interpreter.get_tensor, 3)
        interpreter.allocate_tensors()
        yield raised(interpreter.set_tensor, 0, np.zeros((1, 3)))
        yield raised(interpreter.set_tensor, 0, np.zeros((2, 3), np.float32))
        yield raised(interpreter.get_tensor, 99), raised(interpreter.get_signature_runner)
        yield raised(interpreter.resize_tensor_input, 0, [1, 4], strict=True)
        interpreter.resize_tensor_input(0, [2, 3])
        yield raised(interpreter.invoke)

    run_on_both(script)


def test_inner_tensors_are_kept_on_request():
    def script(Interpreter):
        content = doubler().content()
        interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
        interpreter.allocate_tensors()
        fill(interpreter)
        yield results(interpreter), interpreter.get_tensor(2)

    run_on_both(script)


def test_variable_tensors(models):
    def script(Interpreter):
        interpreter = Interpreter(model_path=str(models / "mnist_lstm_int8.tflite"))
        interpreter.allocate_tensors()
        for seed in range(3):
            fill(interpreter, seed)
            yield results(interpreter)
            if seed == 1:
                interpreter.reset_all_variables()

    run_on_both(script)


def test_signatures_share_their_variables():
    m = with_variables(v=np.float32([1, 2]))
    x, value = m.input((2,), "float32"), m.op("READ_VARIABLE", [handle(m, "v")], "float32")
    m.graph.tensors[value].shape = [2]
    m.signature("scale", {"x": x}, {"y": binary(m, "Mul", x, value), "factor": value})
    setter = m.subgraph()
    given = setter.input((2,), "float32")
    setter.ops("ASSIGN_VARIABLE", [handle(setter, "v"), given], [])
    setter.signature("set", {"value": given}, {"sum": binary(setter, "Add", given, given)})

    def script(Interpreter):
        interpreter = Interpreter(model_content=m.content())
        scale, assign = map(interpreter.get_signature_runner, ("scale", "set"))
        yield interpreter.get_signature_list(), interpreter.num_subgraphs()
        yield scale.get_input_details(), scale(x=np.float32([3, 4]))
        yield assign(value=np.float32([5, 6])), scale(x=np.float32([[1, 1], [2, 2]]))
        yield scale.get_output_details(), raised(scale, z=np.float32([3, 4]))

    run_on_both(script)


def test_it_is_there_after_a_plain_import_without_onnx():
    script = "import sys, gpuacc; gpuacc.compat.Interpreter; assert 'onnx' not in sys.modules"
    assert python("-c", script).returncode == 0
