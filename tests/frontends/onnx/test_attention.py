"""The operators of language models, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from gpuacc import InputError
from tests.support.cases import assert_close
from tests.support.decoders import CONTRIB
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, declared, onnx_runtime_outputs


def with_outputs(m, count):
    """Makes the last node's further outputs the model's."""
    for n in range(count):
        m.graph.node[-1].output.append(name := f"{m.graph.node[-1].name}_{n}")
        m.graph.output.append(declared(name, "float32", None))


def grouped(new, past, lasts, total, is_packed=False, extra=(), **options):
    m, batch = OnnxModel(), len(lasts)
    qkv = (
        [m.input(batch, new, 128), "", ""]
        if is_packed
        else [m.input(batch, new, n) for n in (64, 32, 32)]
    )
    pasts = [m.input(batch, 2, past, 16) for _ in "kv"]
    lengths = m.fed(np.int32(lasts)), m.fed(np.array(total, "i4"))
    tables = [m.weights(12, 8) for _ in "cs"]
    more = [m.fed(values) if values is not None else "" for values in extra]
    options |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **CONTRIB}
    m.case("GroupQueryAttention", *qkv, *pasts, *lengths, *tables, *more, **options)
    with_outputs(m, 2)
    return m


@pytest.mark.parametrize(
    "m",
    [
        grouped(5, 0, [4], 5, is_packed=True, local_window_size=3),
        grouped(3, 4, [6], 7, rotary_interleaved=1, softcap=2.0, scale=0.5),
        grouped(1, 6, [6, 6], 7, local_window_size=2),
        grouped(1, 6, [3, 6], 7, local_window_size=2),
        grouped(1, 9, [3, 5], 6),
        grouped(
            1,
            4,
            [4],
            5,
            extra=(np.array([[9]]), np.linspace(-2, 2, 20, dtype="f4").reshape(1, 4, 1, 5)),
        ),
    ],
    ids=["prompt", "second prompt", "step", "uneven texts", "room to spare", "positions and bias"],
)
def test_group_query_attention(m, reference):
    m.check(reference)


@pytest.mark.parametrize(
    ("new", "capacity", "lasts", "resident"),
    [(7, 3, [6], [3]), (2, 5, [3], [4]), (4, 5, [10], [5]), (1, 5, [5, 1, 9], [3, 2, 4])],
    ids=["long prompt", "not yet full", "second prompt", "uneven texts"],
)
def test_a_sliding_window_cache_evicts_as_onnx_runtimes(new, capacity, lasts, resident, reference):
    m = grouped(new, capacity, lasts, max(lasts) + 1, local_window_size=3, sliding_window_cache=1)
    y, *caches = load(m.content(), reference).run(m.feeds).values()
    expected, *expected_caches = onnx_runtime_outputs(m.content(), m.feeds)
    assert_close(y, expected)
    for cache, wanted in zip(caches, expected_caches, strict=True):
        assert cache.shape == wanted.shape
        for text, rows in enumerate(resident):  # The other rows are unspecified.
            assert_close(cache[text, :, :rows], wanted[text, :, :rows])


def test_heads_are_normalized_before_they_are_rotated(reference):
    gains = np.random.default_rng(0).uniform(0.5, 2, (2, 16)).astype("f4")
    m = grouped(3, 4, [6], 7, extra=[None] * 5 + [*gains], qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    # ONNX Runtime's CPU provider lacks these inputs, so it gets heads that are normalized already.
    plain = grouped(3, 4, [6], 7)
    for name, gain, epsilon in zip(("x0", "x1"), gains, (0.5, 2), strict=True):
        heads = m.feeds[name].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain
        plain.feeds[name] = heads.reshape(1, 3, -1)
    results = load(m.content(), reference).run(m.feeds).values()
    for pair in zip(results, onnx_runtime_outputs(plain.content(), plain.feeds), strict=True):
        assert_close(*pair)


def test_causal_convolution_with_a_state(reference):
    m = OnnxModel()
    x, weights = m.input(2, 6, 3), m.weights(6, 1, 3)
    m.case("CausalConvWithState", x, weights, **CONTRIB)
    with_outputs(m, 1)
    options = {"activation": "silu", "dilation": 2, **CONTRIB}
    m.case("CausalConvWithState", x, weights, m.weights(6), m.input(2, 6, 4), **options)
    with_outputs(m, 1)
    m.check(reference)


def test_lengths_outside_the_cache_stop_the_run():
    m = grouped(1, 4, [9], 5)
    with pytest.raises(InputError, match="last position is out of range"):
        load(m.content(), "CpuRef").run(m.feeds)


def test_attention_with_a_past(reference):
    m = OnnxModel()
    qkv, pasts = [m.input(2, 3, 8) for _ in "qkv"], [m.input(2, 2, 4, 4) for _ in "kv"]
    options = {"num_heads": 2, "unidirectional": 1, **CONTRIB}
    m.case("MultiHeadAttention", *qkv, m.weights(24), "", "", *pasts, **options)
    with_outputs(m, 2)
    m.case(
        "Attention", qkv[0], m.weights(8, 24), m.weights(24), "", m.input(2, 2, 2, 4, 4), **options
    )
    with_outputs(m, 1)
    m.check(reference)


def test_rotary_embedding(reference):
    m = OnnxModel()
    tables, places = [m.weights(9, 4) for _ in "cs"], m.fed(np.array([[1, 8, 2], [0, 0, 5]]))
    m.case("RotaryEmbedding", m.input(2, 3, 16), places, *tables, **CONTRIB)
    m.case(
        "RotaryEmbedding",
        m.input(2, 5, 3, 8),
        m.fed(np.array([4])),
        *tables,
        interleaved=1,
        **CONTRIB,
    )
    partly = {"num_heads": 2, "rotary_embedding_dim": 8, **CONTRIB}
    m.case("RotaryEmbedding", m.input(2, 3, 24), places, *tables, **partly)
    m.check(reference)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_blocks_of_dequantize_linear_stay_packed(dtype, reference):
    m, limits = OnnxModel(), ml_dtypes.iinfo(dtype)

    def integers(*shape):
        return m.constant(m.random.integers(limits.min, limits.max + 1, shape).astype(dtype))

    matrix = m.node(
        "DequantizeLinear", integers(40, 6), m.weights(3, 6), integers(3, 6), axis=0, block_size=16
    )
    m.case("MatMul", m.input(2, 40), matrix)
    table = m.node("DequantizeLinear", integers(7, 32), m.weights(7, 1), axis=1, block_size=32)
    m.case("Gather", table, m.fed(np.array([[6, -2]])))
    rows = m.check(reference).placement
    assert [row.kind for row in rows if "Connected" in row.kind or "Blocks" in row.kind] == [
        "BlockFullyConnected",
        "DequantizeBlocks",
    ]


def test_gather_block_quantized(reference):
    m = OnnxModel()
    indices, options = m.fed(np.array([[4, 0, -1]])), {"block_size": 16, **CONTRIB}
    packed, zeros = (m.constant(m.random.integers(0, 256, (5, n)), "u1") for n in (24, 2))
    m.case("GatherBlockQuantized", packed, indices, m.weights(5, 3), zeros, **options)
    m.case("GatherBlockQuantized", packed, indices, m.weights(5, 2), bits=8, **options)
    nibbles = m.constant(m.random.integers(-8, 8, (5, 32)).astype(ml_dtypes.int4))
    m.case("GatherBlockQuantized", nibbles, indices, m.weights(5, 2), **options)
    m.check(reference)
