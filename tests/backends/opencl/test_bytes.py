"""Quantized ONNX models stay in 8 bits, and their products reach the dot instructions."""

from dataclasses import replace

import numpy as np
import pytest

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.devices import DeviceType
from gpuacc.frontends import open_model
from tests.support.cases import assert_close, random_array
from tests.support.machine import gpu_profile, load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs
from tests.support.plans import plans_of

GPU = OpenClBackend("GpuAcc", gpu_profile(extensions=("cl_khr_integer_dot_product",)))
VNNI = replace(gpu_profile(), type=DeviceType.CPU, vector_width=16, cpu_features=("AVX512VNNI",))
CPU = OpenClBackend("CpuAcc", VNNI)


class Qdq(OnnxModel):
    """Its tensors are floats that have been through 8 bits, as a quantizer leaves them."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.middle = dtype, 128 * (dtype == "uint8")

    def grid(self, scale=0.04, zero=-9):
        return self.constant(scale, np.float32), self.constant(self.middle + zero, self.dtype)

    def real(self, *shape):
        return self.node("DequantizeLinear", self.input(*shape, dtype=self.dtype), *self.grid())

    def through(self, kind, *inputs, grid=(), **attributes):
        quants = self.node(
            "QuantizeLinear", self.node(kind, *inputs, **attributes), *self.grid(*grid)
        )
        return self.node("DequantizeLinear", quants, *self.grid(*grid))

    def bytes(self, *shape):
        # Seven bits, since ONNX Runtime's kernels for AVX2 saturate on pairs of larger products.
        return self.constant(random_array(self.random, shape, "int8") // 2)

    def filters(self, *shape, axis=None):
        scales = self.random.uniform(0.002, 0.004, () if axis is None else shape[axis])
        scale = self.constant(scales, np.float32)
        return self.node("DequantizeLinear", self.bytes(*shape), scale, axis=axis or 0)

    def result(self, x):
        self.case("QuantizeLinear", x, *self.grid(0.11, 3), dtype=self.dtype)

    def kernels(self, backend):
        source = open_model(self.content())
        (plan,) = plans_of(source.build(source.usual_shapes), backend)
        return plan.kernels

    def check_exactly(self, backend):
        ours, judged = (load(self.content(), b).run(self.feeds) for b in (backend, "CpuRef"))
        theirs = onnx_runtime_outputs(self.content(), self.feeds)
        for (name, expected), outside in zip(judged.items(), theirs, strict=True):
            assert len(np.unique(expected)) > 9
            assert_close(ours[name], expected, name)
            # It sums dequantized floats, so a value near a tie may fall on the other side.
            assert np.mean(expected != outside) <= 0.01 * (expected.itemsize == 1), name


def products(m):
    """One of each format."""
    image, rows = m.input(1, 8, 6, 19, dtype=m.dtype), m.input(2, 20, 24, dtype=m.dtype)
    weights, pads = (m.constant(0.003, np.float32), m.constant(0, np.int8)), [1, 2, 0, 1]
    for axis in (None, 0):
        m.result(m.node("Conv", m.real(1, 8, 6, 19), m.filters(9, 8, 3, 3, axis=axis), pads=pads))
    m.result(
        m.node("ConvTranspose", m.real(1, 8, 5, 5), m.filters(8, 4, 2, 2, axis=1), strides=[2, 2])
    )
    m.result(m.node("Gemm", m.real(20, 24), m.filters(10, 24, axis=0), transB=1))
    m.result(m.node("MatMul", m.real(20, 24), m.filters(24, 10, axis=1)))
    m.result(m.node("MatMul", m.real(2, 20, 12), m.real(2, 12, 21)))
    for kind, x, shape in (("Conv", image, (9, 8, 3, 3)), ("MatMul", rows, (24, 10))):
        m.case(f"QLinear{kind}", x, *m.grid(), m.bytes(*shape), *weights, *m.grid(), dtype=m.dtype)
    for kind, x, shape in (("Conv", (1, 8, 6, 19), (9, 8, 3, 3)), ("MatMul", (20, 24), (24, 10))):
        m.node("DynamicQuantizeLinear", m.input(*x))
        outputs = m.graph.node[-1].output
        outputs.extend([f"{kind}_scale", f"{kind}_zero"])
        options = {"pads": pads} if kind == "Conv" else {}
        m.case(f"{kind}Integer", outputs[0], m.bytes(*shape), outputs[2], dtype="int32", **options)
    return m


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("backend", "path"), [(GPU, "dot_khronos"), (CPU, "vnni")], ids=["GPU", "CPU"]
)
def test_every_format_gets_a_dot_kernel(dtype, backend, path):
    m = products(Qdq(dtype))
    heavy = [k for k in m.kernels(backend) if k.name.startswith(("conv", "gemm", "matmul"))]
    assert [path in k.schedule.fast_paths for k in heavy] == [True] * len(m.graph.output)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_every_format_gives_the_references_bytes(backend, dtype):
    products(Qdq(dtype)).check_exactly(backend)


def detector_block(m):
    def convolved(x, *shape):
        y = m.through(
            "Conv", x, m.filters(*shape, axis=0), pads=[shape[2] // 2] * 4, grid=(0.07, 5)
        )
        return m.through("Mul", y, m.through("Sigmoid", y, grid=(1 / 255, -128)), grid=(0.03, -99))

    x = convolved(m.real(1, 8, 6, 7), 32, 8, 3, 3)
    pooled = m.through("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, grid=(0.03, -99))
    added = m.through("Add", x, convolved(x, 32, 32, 1, 1), grid=(0.05, -80))
    joined = m.through("Concat", x, pooled, added, axis=1)
    larger = m.through("Resize", joined, "", m.constant([1, 1, 2, 2], np.float32))
    m.result(m.node("Flatten", m.node("Tanh", larger)))
    return m


@pytest.mark.parametrize("backend", [GPU, CPU], ids=["GPU", "CPU"])
def test_what_lies_between_products_is_stored_in_bytes_and_has_no_exponential(backend):
    kernels = detector_block(Qdq("uint8")).kernels(backend)
    assert {kernel.tensors[0].info.dtype.name for kernel in kernels} == {"uint8"}
    assert len(kernels) <= 7
    assert not any(word in k.source for k in kernels for word in ("exponential", "tangent"))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_tables_and_moves_give_the_references_bytes(backend, dtype):
    m = detector_block(Qdq(dtype))
    every = m.fed(np.arange(-128, 128 + 5).astype(dtype))
    x = m.node("DequantizeLinear", every, *m.grid())
    m.result(m.node("Div", m.node("Gelu", x), m.node("Abs", m.through("Neg", x, grid=(0.3, 0)))))
    m.result(m.node("Mul", x, m.weights(261)))  # No table holds a factor for each element.
    m.check_exactly(backend)
