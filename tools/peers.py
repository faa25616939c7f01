"""Other engines, each behind one call from host arrays to host arrays."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from gpuacc import Device
from gpuacc.devices import DeviceType
from gpuacc.graph import Array

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    suffix: str
    start: Callable[[Path, Device], Runner]
    precision: str = "fp32"
    """A peer in "fp16" takes part only when gpuacc is timed in float16 too."""
    needs_cpu: bool = False
    """Whether the peer takes part only when gpuacc's device is a CPU."""

    def takes(self, path: Path, device: Device) -> bool:
        fits = path.suffix == self.suffix and (device.type == DeviceType.CPU or not self.needs_cpu)
        return fits and find_spec(self.module) is not None


class Unavailable(Exception):
    """A peer is installed, but cannot run this model here."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def onnx_runtime_session(model: Path | bytes, optimizes: bool = True) -> Any:
    """Opens a session. With `optimizes`, a QDQ model's sums saturate on x86 without VNNI."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = cores(), 3
    if not optimizes:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def onnx_runtime(model: Path | bytes, device: Device | None = None) -> Runner:
    return session_runner(onnx_runtime_session(model))


def openvino(path: Path) -> Runner:
    """Returns an OpenVINO runner in float32. Its default is bfloat16 where the processor has it."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report our use.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda arrays: list(request.infer(list(arrays), share_inputs=True).values())


def session_runner(session: Any) -> Runner:
    names = [given.name for given in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays, strict=True))))


def litert(path: Path, device: Device | None = None, reference: bool = False) -> Runner:
    """Returns a LiteRT runner with XNNPACK, or with `reference` its reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    return interpreter_runner(
        Interpreter(str(path), num_threads=cores(), experimental_op_resolver_type=resolver)
    )


def interpreter_runner(interpreter: Any) -> Runner:
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: Sequence[Array]) -> list[Array]:
        for details, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in outputs]

    return run


def tinygrad_on(device: Device) -> Any:
    """Imports tinygrad, set up for this OpenCL device."""
    os.environ["DEV"] = "CL"
    # The loader that pyopencl has loaded sees the same drivers; the system may have none.
    maps = Path("/proc/self/maps")
    if maps.exists() and (loader := re.search(r"/\S*libOpenCL\S*", maps.read_text())):
        os.environ.setdefault("OPENCL_PATH", loader[0])
    import tinygrad

    if (theirs := tinygrad.Device["CL"].device_name.strip()) != device.name:
        raise Unavailable(f"it chose another device, {theirs}")
    return tinygrad


def tinygrad_opencl(path: Path, device: Device) -> Runner:
    tinygrad = tinygrad_on(device)
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(path)

    def forward(*tensors: Any) -> list[Any]:
        results = runner(dict(zip(runner.graph_inputs, tensors, strict=True)))
        return [result.realize() for result in results.values()]

    jitted = tinygrad.TinyJit(forward, prune=True)
    return lambda arrays: [
        y.numpy() for y in jitted(*(tinygrad.Tensor(x).realize() for x in arrays))
    ]


def pytorch_cuda(
    path: Path, device: Device, dtype: str = "float32", replays: bool = False
) -> Runner:
    """Returns a runner with cuDNN's search and without TF32. It `replays` a CUDA graph if asked."""
    import torch

    from tools.cuda_graph import Replayer
    from tools.eager import eager_runner, forward_of

    if not torch.cuda.is_available():
        raise Unavailable("there is no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    forward = forward_of(path, "cuda", getattr(torch, dtype))
    return Replayer(forward) if replays else eager_runner(forward, "cuda")


def pytorch_cpu(path: Path, device: Device) -> Runner:
    import torch

    from tools.eager import eager_runner, forward_of

    return eager_runner(forward_of(path, "cpu", torch.float32), "cpu")


PEERS = (
    Peer("ONNX Runtime", "onnxruntime", ".onnx", onnx_runtime),
    Peer("LiteRT (XNNPACK)", "ai_edge_litert", ".tflite", litert),
    Peer("tinygrad (OpenCL)", "tinygrad", ".onnx", tinygrad_opencl),
    Peer("PyTorch (CUDA)", "torch", ".onnx", pytorch_cuda),
    Peer(
        "PyTorch (CUDA, float16)", "torch", ".onnx", partial(pytorch_cuda, dtype="float16"), "fp16"
    ),
    Peer("PyTorch (CUDA graphs)", "torch", ".onnx", partial(pytorch_cuda, replays=True)),
    Peer("PyTorch (CPU)", "torch", ".onnx", pytorch_cpu, needs_cpu=True),
)
