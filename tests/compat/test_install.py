"""One script prints the same on the real packages and, through `install`, on gpuacc."""

import inspect

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

from gpuacc import InputError, UnsupportedError
from gpuacc.backends.base import DeviceArray
from gpuacc.compat import InferenceSession, install
from gpuacc.compat.ort_options import SessionOptions
from tests.support.machine import ROOT, device_for, python
from tests.support.onnx_models import parsed

SCRIPT = """
import sys, threading
import numpy as np
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf, NoSuchFile

def raises(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        print("raised", error.__name__)

path, x = sys.argv[1], np.float32([[1, 2]])
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
ort.set_default_logger_severity(4)
s = ort.InferenceSession(path, options, [("CPUExecutionProvider", {})], unknown_keyword=[])
print(s.get_providers(), s.get_provider_options(), s._model_path == path)
print([(a.name, a.type, a.shape) for a in s.get_inputs() + s.get_overridable_initializers()])
print(s.run(None, {"x": [[1, 2]]}), s.run(["y"], {"x": x, "bias": -x[0]}), s.run([], {"x": x}))
value = ort.OrtValue.ortvalue_from_numpy(x)
(y,) = s.run_with_ort_values(None, {"x": value})
print(y.numpy(), y.shape(), y.data_type(), y.element_type(), y.device_name(), y.is_tensor())

binding, filled = s.io_binding(), np.zeros_like(x)
binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
binding.bind_output("y", "cpu", 0, np.float32, x.shape, filled.ctypes.data)
value.update_inplace(x * 3)
s.run_with_iobinding(binding)
print(filled, binding.copy_outputs_to_cpu())

done = threading.Event()
options.intra_op_num_threads = 2
options.add_initializer("scale", kept := ort.OrtValue.ortvalue_from_numpy(np.float32([7, 8])))
options.add_free_dimension_override_by_name("n", 1)
other = ort.InferenceSession(open(path, "rb").read(), options)
other.run_async(["y"], {"x": x}, lambda *given: (print(given), done.set()), "mine")
done.wait()
print(other.get_inputs()[0].shape)

stop = ort.RunOptions()
stop.terminate = True
raises(Fail, s.run, None, {"x": x}, stop)
raises(ValueError, s.run, None, {})
raises(InvalidArgument, s.run, None, {"x": x[0]})
raises(InvalidArgument, s.run, ["z"], {"x": x})
raises(NoSuchFile, ort.InferenceSession, path + "x")
raises(InvalidProtobuf, ort.InferenceSession, b"no model")

device = ort.OrtDevice.make("cpu", 0)
print(device.device_id(), device.device_type(), device.device_vendor_id(), device.device_mem_type())
memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType(1), 0, ort.OrtMemType.DEFAULT)
ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
print(memory.name, int(memory.allocator_type), [m.name for m in s.get_input_memory_infos()])
print(ort.get_ep_devices()[0].ep_name, np.from_dlpack(y), ort.OrtValue.from_dlpack(x).numpy())

kernels = OpResolverType.BUILTIN_REF
lite = Interpreter(sys.argv[2], experimental_op_resolver_type=kernels)
lite.allocate_tensors()
(first,) = lite.get_input_details()
lite.set_tensor(first["index"], np.ones(first["shape"], first["dtype"]))
lite.invoke()
print(lite.get_tensor(lite.get_output_details()[0]["index"]))
print(ort.InferenceSession.__module__[:6], Interpreter.__module__[:6])
"""


@pytest.fixture
def path(tmp_path):
    text = (
        "(float[n, 2] x, float[2] bias) => (float[n, 2] y) { z = Mul(x, scale) y = Add(z, bias) }"
    )
    model = onnx.ModelProto.FromString(parsed(text))
    model.graph.initializer.extend(from_array(np.float32([2, 5]), n) for n in ("scale", "bias"))
    onnx.save(model, tmp_path / "affine.onnx")
    return tmp_path / "affine.onnx"


def test_a_script_runs_unchanged(path, models):
    (script := path.with_name("script.py")).write_text(SCRIPT)
    arguments = script, path, models / "micro_speech_int8.tflite"
    real, ours = python(*arguments), python("-m", "gpuacc.compat", *arguments)
    assert (real.returncode, ours.returncode) == (0, 0), real.stderr + ours.stderr
    *lines, origins = ours.stdout.splitlines()
    assert lines == real.stdout.splitlines()[:-1]
    assert (origins, ours.stdout.count("raised")) == ("gpuacc gpuacc", 6)
    assert ours.stderr.count("gpuacc: models run on") == 1


def test_every_name_of_onnx_runtime_is_there():
    members = inspect.getmembers(onnxruntime, lambda value: not inspect.ismodule(value))
    names = [name for name, _ in members if name[0] != "_" and name != "import_capi_exception"]
    code = f"""
import gpuacc.compat, pytest
gpuacc.compat.install()
import onnxruntime
assert not (missing := set({names}) - set(dir(onnxruntime))), missing
with pytest.raises(gpuacc.UnsupportedError, match="SparseTensor"):
    onnxruntime.SparseTensor.sparse_coo_from_numpy
"""
    done = python("-c", code)
    assert done.returncode == 0, done.stderr


WORKERS = """
import multiprocessing, subprocess, sys

def work(path):
    import onnxruntime, sitecustomize
    return onnxruntime.InferenceSession(path).model.backends[0].name, sitecustomize.OWNER

if __name__ == "__main__":
    import gpuacc.compat
    gpuacc.compat.install(backends=["CpuRef"], keep_float32=frozenset(), progress=print)
    for _ in range(2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(*pool.apply(work, sys.argv[1:]), flush=True)
    code = "from tflite_runtime.interpreter import Interpreter as I; print(I.default_options)"
    subprocess.run([sys.executable, "-c", code], check=True)
"""


def test_a_module_and_its_children(path, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'user'")
    done = python("-m", "gpuacc.compat", "-m", "workers", path, PYTHONPATH=str(tmp_path))
    options = "{'backends': ['CpuRef'], 'keep_float32': []}"
    assert done.stdout.splitlines() == ["CpuRef user", "CpuRef user", options], done.stderr
    assert done.stderr == "gpuacc: models run on CpuRef (NumPy)\n"


def test_a_module_that_does_not_exist():
    done = python("-m", "gpuacc.compat", "-m", "no_such_module")
    assert (done.returncode, done.stderr.split(": ")[-1]) == (1, "No module named no_such_module\n")


def test_it_needs_no_real_package_and_keeps_the_tools_of_one(path):
    code = f"""
import gpuacc.compat
gpuacc.compat.install(backends=["CpuRef"])
from tflite_runtime.interpreter import load_delegate
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, TensorBuffer
assert CompiledModel.default_options == {{"backends": ["CpuRef"]}}
from onnxruntime.quantization import quantize_dynamic
import onnxruntime
session = onnxruntime.InferenceSession({str(path)!r})
print(session.model.backends[0].name, load_delegate("libedgetpu.so.1").library)
"""
    done = python("-c", code, cwd=ROOT)
    assert done.stdout == "CpuRef libedgetpu.so.1\n", done.stderr


def test_a_bound_output_stays_on_the_device_and_can_be_fed_back(path):
    session = InferenceSession(path, backends=["CpuAcc"], device=device_for("CpuAcc"))
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([[0, 0]]))
    binding.bind_output("y", "cuda")
    for _ in range(2):
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        binding.bind_ortvalue_input("x", y)
    assert isinstance(y.value, DeviceArray)
    assert y.numpy().tolist() == [[6, 30]]


def test_what_cannot_be_honoured_is_refused(path):
    with pytest.raises(UnsupportedError, match="optimized_model_filepath"):
        InferenceSession(path, SessionOptions(optimized_model_filepath="out.onnx"))
    with pytest.raises(UnsupportedError, match="custom operators"):
        SessionOptions().register_custom_ops_library("ops.so")
    with pytest.raises(InputError, match="'cuda'"):
        InferenceSession(path).io_binding().bind_input("x", "cuda", 0, np.float32, (1, 2), 64)
    with pytest.raises(TypeError, match="backend"):
        install(backend="CpuRef")
