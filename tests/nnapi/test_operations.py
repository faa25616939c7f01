"""Variations that the vectors lack, against NumPy and LiteRT."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.cases import assert_close, random_array
from tests.support.nnapi_models import results_of
from tests.support.tflite_models import TfliteModel, litert_outputs

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("kind", "operands", "expected"),
    [
        ("BATCH_MATMUL", (X, X + 1, True, False), X.mT @ (X + 1)),
        ("MIRROR_PAD", (X[0], [[1, 0], [2, 1]], 0), np.pad(X[0], [[1, 0], [2, 1]], "reflect")),
        ("MIRROR_PAD", (X[0], [[1, 0], [2, 1]], 1), np.pad(X[0], [[1, 0], [2, 1]], "symmetric")),
        ("PACK", (1, X, -X), np.stack([X, -X], 1)),
        ("REVERSE", (X, [1]), X[:, ::-1]),
        ("DIV", (np.int32([7, -7, 7, 1]), np.int32([2, 2, -2, 0]), 0), np.int32([3, -4, -4, 0])),
        ("REDUCE_SUM", (X, [0, -1, 1], False), X.sum().reshape(1)),
    ],
)
def test_against_numpy(kind, operands, expected):
    assert_close(*results_of("CpuRef", kind, *operands), expected)


def test_a_cast_to_quantized_values_saturates():
    (quants,) = results_of("CpuRef", "CAST", np.int32([-1, 7, 256]), outputs=["uint8"])
    assert_array_equal(quants, [0, 7, 255])


def test_signed_quantized_values_are_resized_at_exact_positions():
    """A long row, along which LiteRT's fixed-point positions drift by many steps."""
    row = np.resize(np.int8([-100, 100]), (1, 1, 200, 1))
    (result,) = results_of("CpuRef", "RESIZE_BILINEAR", row, 600, 1)
    expected = np.interp(np.arange(600) / 3, np.arange(200), row.ravel())
    assert abs(result.ravel() - expected).max() <= 1


@pytest.mark.parametrize("count", [1, 2, 37])
def test_hashtable_lookup_finds_every_key(any_backend, count):
    keys, wanted = np.arange(count, dtype=np.int32) * 2, np.arange(-1, 2 * count, dtype=np.int32)
    values = np.float32(np.stack([keys + 1, -keys], 1))
    outputs = ["float32", "uint8"]
    rows, hits = results_of(any_backend, "HASHTABLE_LOOKUP", wanted, keys, values, outputs=outputs)
    assert_array_equal(hits, wanted % 2 == 0)
    assert_array_equal(rows, np.stack([wanted + 1, -wanted], 1) * hits[:, None])


@pytest.mark.parametrize("length", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 300])
def test_projections_hash_keys_of_every_length_as_litert_does(length):
    model = TfliteModel()
    seeds, weights = (random_array(model.random, shape, "float32") for shape in ((3, 20), (5,)))
    rows = random_array(model.random, (5, length), "uint8")
    inputs = [model.fed(values) for values in (seeds, rows, weights)]
    model.op("LSH_PROJECTION", inputs, "int32", options="LSHProjectionOptions", type=2)
    actual = results_of("CpuRef", "LSH_PROJECTION", seeds, rows, weights, 2, outputs=["int32"])
    assert_array_equal(actual, litert_outputs(model.content(), model.feeds))


def test_samples_follow_their_seeds_and_skip_logits_that_are_not_finite():
    def drawn(seed):
        operands = np.float32([[0, -np.inf, np.nan, 0, np.inf]]), 50, np.int32([seed, -1])
        return results_of("CpuRef", "RANDOM_MULTINOMIAL", *operands, outputs=["int32"])[0]

    assert set(drawn(1).flat) == {0, 3}
    assert (drawn(1) == drawn(1)).all() and (drawn(1) != drawn(2)).any()
