"""One loaded model meets many shapes. A lost guard would show as a wrong answer."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as states

from tests.support.machine import exhaustive, load
from tests.support.random_graphs import RandomGraph

# Primes, the graphs' constants, and the edges of buckets and vectors. Few, so that they coincide.
SIZES = (1, 2, 3, 4, 4, 5, 7, 8, 9, 11, 13, 16, 17)
REFUSALS = (states.Fail, states.InvalidArgument, states.RuntimeException)
_MOST_DRAWS = 2000


def runs(random):
    """Each run changes a few of the last one's sizes, so that its variant is often tried."""
    sizes = random.choice(SIZES[5:], 5)
    for _ in range(_MOST_DRAWS):
        changed = random.random(5) < 0.4
        sizes = np.where(changed, random.choice(SIZES, 5), sizes)
        a, b, c, d, e = sizes * (random.random(5) > 0.03)
        yield [random.standard_normal(shape, np.float32) for shape in ((a, b, c), (d, e, 4))]


def check_runs(seed, backend, length, count):
    """Compares `count` runs whose results are not all empty, and the empty ones between them."""
    graph = RandomGraph(seed, length)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    oracle = onnxruntime.InferenceSession(graph.content(), settings)
    model, compared = load(graph.content(), backend), 0
    for inputs in runs(graph.random):
        # ONNX Runtime's LSTM aborts the process on an empty input.
        if "op_recurrent" in graph.used and not inputs[1].size:
            continue
        try:
            expected = oracle.run(None, dict(zip(graph.feeds, inputs, strict=True)))
        except REFUSALS:
            continue
        results = model.run(inputs).values()
        for name, result, wanted in zip(graph.used, results, expected, strict=True):
            where = f"{name} of seed {seed} on {[x.shape for x in inputs]}"
            assert result.shape == wanted.shape, where
            # Sums may cancel, so errors are judged against the inputs' size as well.
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(result, wanted, 0, 2e-4 * scale, err_msg=where)
        compared += any(wanted.size for wanted in expected)
        if compared == count:
            return
    pytest.fail(f"ONNX Runtime ran seed {seed} only {compared} times")


@pytest.mark.parametrize("first", [*range(0, 60, 20), *map(exhaustive, range(60, 1000, 20))])
def test_translation_keeps_its_guards(first):
    for seed in range(first, first + 20):
        check_runs(seed, "CpuRef", 5, 16)


@pytest.mark.parametrize("seed", [0, *map(exhaustive, (5, *range(100, 166)))])
def test_kernels_keep_their_guards(backend, seed):
    check_runs(seed, backend, 4, 8)
