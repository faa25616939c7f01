"""A symbolic size may be 1 or 0, where it is computed from other sizes."""

import numpy as np
import pytest

from tests.support.machine import exhaustive
from tests.support.onnx_models import assert_agrees, parsed

MASKED_ATTENTION = """
(float[b,4,t,8] q, float[b,4,p,8] past, float[b,n] mask) => (float[b,4,t,8] y)
<int64[2] middle = {%s}> {
    k = Concat<axis=2>(past, q)
    batch = Shape<end=1>(q)
    keys = Shape<start=2, end=3>(k)
    shape = Concat<axis=0>(batch, middle, keys)
    bias = Reshape(mask, shape)
    transposed = Transpose<perm=[0,1,3,2]>(k)
    scores = MatMul(q, transposed)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    y = MatMul(weights, k)
}"""


@pytest.mark.parametrize(
    ("middle", "queries"),
    [("-1, 1", 1), *(exhaustive(*row) for row in (("-1, 1", 9), ("1, -1", 2), ("1, -1", 9)))],
)
def test_a_mask_repeats_along_an_axis_that_is_computed_to_be_one(backend, middle, queries):
    random = np.random.default_rng(0)

    def feeds(past):
        return {
            "q": random.standard_normal((2, 4, queries, 8), np.float32) / 3,
            "past": random.standard_normal((2, 4, past, 8), np.float32) / 3,
            "mask": random.choice(np.float32([0, -1e4]), (2, past + queries), p=(0.7, 0.3)),
        }

    assert_agrees(parsed(MASKED_ATTENTION % middle), backend, *map(feeds, (10, 11, 13)))
