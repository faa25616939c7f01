"""Checks kernels against CpuRef. Many cases share one network, since compiling is what is slow."""

import numpy as np

import gpuacc
from gpuacc import Quantization, TensorInfo
from gpuacc.graph import Tensor
from tests.support.machine import load

U8 = Quantization(0.043, 119)
I8 = Quantization(0.031, -7)
_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3}


def assert_close(actual, expected, name="", tolerance=None):
    """Integers are equal. Floats are within a tolerance of themselves, or of a typical value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    tolerance = tolerance or _TOLERANCES[expected.dtype.name]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = expected[np.isfinite(expected)]
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=name)


def relative_l2(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def random_array(random, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind not in "iu":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    limits = np.iinfo(dtype)
    return np.asarray(
        random.integers(max(limits.min, -(2**15)), min(limits.max, 2**15), shape, endpoint=True)
    ).astype(dtype)


class Cases:
    def __init__(self, seed=0):
        self.net, self.feeds, self.random = gpuacc.Network(), {}, np.random.default_rng(seed)
        self.add = self.net.add

    def fed(self, values, quantization=None):
        """An input that is given these values at run time."""
        values, name = np.asarray(values), f"x{len(self.feeds)}"
        self.feeds[name] = values
        return self.net.input(name, TensorInfo(values.shape, values.dtype, quantization))

    def input(self, shape, dtype="float32", quantization=None):
        return self.fed(random_array(self.random, shape, dtype), quantization)

    def constant(self, shape, dtype="float32", quantization=None):
        return self.net.constant(random_array(self.random, shape, dtype), quantization)

    def case(self, layer, *inputs):
        """Applies a layer, and has its results checked."""
        outputs = self.net.add_node(layer, inputs).outputs
        for tensor in outputs:
            described = ", ".join(str(x.info) for x in inputs)
            self.net.output(f"{len(self.net.outputs)}: {layer} on {described}", tensor)
        return outputs[0] if len(outputs) == 1 else outputs

    def weighted(self, layer_class, x, shape, *, per_channel=False, as_inputs=False, **options):
        """A convolution or a product with a bias, scaled so that few quantized values saturate."""
        make, dtype = self.input if as_inputs else self.constant, x.info.dtype
        filters = shape[layer_class.filter_axis]
        if not x.info.quantization:
            return self.case(layer_class(**options), x, make(shape, dtype), make((filters,), dtype))
        scales = self.random.uniform(0.01, 0.02, filters if per_channel else 1)
        qparams = Quantization(scales, 131 if dtype == np.uint8 else 0, layer_class.filter_axis)
        output = Quantization(
            0.09 * np.sqrt(np.prod(shape) / filters), x.info.qparams.zero_point + 3
        )
        layer = layer_class(output=output, **options)
        return self.case(layer, x, make(shape, dtype, qparams), make((filters,), "int32"))

    def expected(self):
        return load(self.net, "CpuRef").run(self.feeds)

    def check(self, backend, tolerance=None, **options):
        assert all(
            isinstance(t, Tensor) and not t.is_static
            for t in self.net.outputs.values()
            if t.info.size
        )
        model = load(self.net, backend, **options)
        actual = model.run(self.feeds)
        for name, expected in self.expected().items():
            assert_close(actual[name], expected, name, tolerance)
        return model
