"""The operators of ONNX Runtime's dynamic and weight-only quantizers, against it."""

import itertools

import numpy as np
import pytest

from tests.support.cases import assert_close, random_array, relative_l2
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs

OWN = {"domain": "com.microsoft"}


def quants(m, *shape, dtype="uint8"):
    """Of 7 bits, since ONNX Runtime's sums of two products can saturate on older CPUs."""
    return np.asarray(random_array(m.random, shape, dtype) // 2)


def scales(m, *shape):
    return np.asarray(m.random.uniform(0.002, 0.006, shape), np.float32)


def test_products_and_attention(any_backend):
    m = OnnxModel()
    x, mask = m.input(2, 5, 12), m.fed(np.int32([5, 3]))
    a, a_scale, a_zero = m.fed(quants(m, 2, 5, 12)), m.fed(scales(m)), m.fed(quants(m))
    for dtype, each in (("uint8", ()), ("int8", (36,))):
        b, zero = (m.constant(quants(m, *shape, dtype=dtype)) for shape in ((12, 36), each))
        scale, bias = m.constant(scales(m, *each)), m.weights(36)
        m.case("DynamicQuantizeMatMul", x, b, scale, zero, bias, **OWN)
        m.case("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, bias, **OWN)
        m.case("QAttention", a, b, bias, a_scale, scale, mask, a_zero, zero, num_heads=3, **OWN)
    m.case("DynamicQuantizeMatMul", x, b, scale, **OWN)
    m.case("MatMulIntegerToFloat", a, b, a_scale, scale, **OWN)
    m.check(any_backend)


def test_embedding(any_backend):
    m = OnnxModel()
    words, segments = (m.fed(m.random.integers(0, n, (2, 5), np.int32)) for n in (9, 2))
    tables = [m.constant(quants(m, *shape)) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    parameters = [m.constant(make(m)) for make in (scales, quants) for _ in tables]
    m.case("QEmbedLayerNormalization", words, segments, *tables, "", *parameters, **OWN)
    m.graph.node[-1].output.append("counts")
    m.check(any_backend)


@pytest.mark.parametrize("each", [(), (24,)])
def test_lstm(any_backend, each):
    m = OnnxModel()
    x, bias, matrices, parameters, reals = m.input(4, 3, 5), m.weights(2, 48), [], [], []
    for depth in (5, 6):
        matrix, scale = quants(m, 2, depth, 24), scales(m, 2, *each)
        zero = np.full(scale.shape, 58 + depth, np.uint8)
        real = (np.float32(matrix) - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)
        matrices.append(m.constant(matrix))
        parameters += [m.constant(scale), m.constant(zero)]
        reals.append(m.constant(real.swapaxes(1, 2)))
    options = {"hidden_size": 6, "direction": "bidirectional"}
    m.case("DynamicQuantizeLSTM", x, *matrices, bias, *[""] * 4, *parameters, **options, **OWN)
    m.case("LSTM", x, *reals, bias, **options)
    actual, _ = load(m.content(), any_backend).run(m.feeds).values()
    rounded, unrounded = onnx_runtime_outputs(m.content(), m.feeds)
    assert_close(actual, unrounded)
    assert relative_l2(actual, rounded) < 1e-2


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_in_blocks(any_backend, bits):
    m, columns = OnnxModel(), 6
    for (depth, blocks), has_zeros in itertools.product(((32, 2), (40, 3)), (False, True)):
        packed, zeros = (
            m.constant(random_array(m.random, (columns, *shape), "uint8"))
            for shape in ((blocks, 2 * bits), (-(-blocks * bits // 8),))
        )
        inputs = [m.input(2, 3, depth), packed, m.constant(scales(m, columns, blocks))]
        inputs += [zeros, "", m.weights(columns)] * has_zeros
        m.case("MatMulNBits", *inputs, K=depth, N=columns, bits=bits, block_size=16, **OWN)
    m.check(any_backend)
