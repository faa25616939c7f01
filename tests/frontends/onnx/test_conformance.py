"""The node tests of the `onnx` package. `make conformance` runs them all in kernels."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.support.float_types import retyped
from tests.support.machine import OPENCL_BACKENDS, device_for, load
from tests.support.node_cases import REFUSED_CASES, node_cases
from tests.support.sweeps import opened
from tools.conformance.onnx import (
    CRASHED,
    DRAWN,
    REFUSED,
    ROUNDED,
    WHOLLY,
    WRONG,
    outcome,
    symbolic_outcome,
)

# One for each converter that composes layers, where no other test runs it in kernels.
SAMPLE = (
    "attention_4d_causal_fp16_expanded",
    "attention_4d_gqa_causal",
    "bitcast_float32_to_int32",
    "col2im_pads",
    "det_nd",
    "dft_irfft",
    "isinf_negative",
    "logsoftmax_small_log_probability_float32_axis_1_expanded",
    "lppool_2d_dilations",
    "maxunpool_export_with_output_shape",
    "onehot_negative_indices",
    "reduce_log_sum_exp_keepdims_random",
    "reversesequence_time",
    "scatter_elements_with_negative_indices",
    "tensorscatter_circular",
    "triu_neg",
    "unique_sorted_with_axis",
)
# Operators that come from their schemas' bodies, with and without a look at the inputs' types.
SYMBOLIC_SAMPLE = ("mish", "center_crop_pad_crop_axes_chw", "nllloss_NCd1")
INVERSE_TRANSFORMS = ("test_dft_inverse", "test_dft_inverse_opset19")


@pytest.fixture(scope="module")
def cases():
    return node_cases()


def test_every_case_passes_or_is_refused(cases):
    found = defaultdict(dict)
    for name, case in cases.items():
        result, reason = outcome(case, ["CpuRef"])
        found[result][name] = reason
    assert not found[WRONG] and not found[CRASHED]
    assert found[ROUNDED].keys() <= set(INVERSE_TRANSFORMS)
    assert all(name.startswith("test_bernoulli") for name in found[DRAWN])
    assert found[REFUSED].keys() == {f"test_{name}" for name in REFUSED_CASES}


@pytest.mark.parametrize("name", SAMPLE)
def test_in_kernels(cases, name):
    assert outcome(cases[f"test_{name}"], ["GpuAcc"], device_for("GpuAcc")) == (WHOLLY, "")


@pytest.mark.parametrize("sizes", ["open", "computed"])
def test_each_operator_with_symbolic_sizes(cases, sizes):
    """Half of the operators take each kind of size, in the first of their cases."""
    first = {}
    for name, case in cases.items():
        if name.removeprefix("test_") not in REFUSED_CASES and len(case.model.graph.node) == 1:
            first.setdefault(case.model.graph.node[0].op_type, case)
    chosen, compared = list(first.values())[sizes == "open" :: 2], Counter()
    resizings = ("near", "one", "zero")
    for case in chosen:
        result, reason = symbolic_outcome(case, opened("CpuRef"), sizes, resizings, compared)
        assert result in (WHOLLY, DRAWN), (case.name, reason)
    assert min(compared[resizing] for resizing in resizings) > 0.7 * len(chosen) > 60


@pytest.mark.parametrize("name", SYMBOLIC_SAMPLE)
def test_in_kernels_with_symbolic_sizes(cases, name):
    compared, backend = Counter(), OPENCL_BACKENDS[SYMBOLIC_SAMPLE.index(name) % 2]
    result = symbolic_outcome(cases[f"test_{name}"], opened(backend), "open", ["near"], compared)
    assert (result, compared) == ((WHOLLY, ""), {"near": 1})


@pytest.mark.parametrize("name", INVERSE_TRANSFORMS)
def test_inverse_transforms_miss_only_where_the_true_answer_does(cases, name, any_backend):
    """The cases expect the errors of NumPy's float32 FFT, so that the true answer fails them."""
    case = cases[name]
    ((inputs, (expected,)),) = case.data_sets
    spectrum = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    truth = np.stack([spectrum.real, spectrum.imag], -1)
    (actual,) = load(case.model.SerializeToString(), any_backend).run(list(inputs)).values()
    np.testing.assert_allclose(actual, truth, case.rtol, case.atol)
    if any_backend == "CpuRef":  # Kernels sum in float32, as the cases did.
        assert np.abs(actual - truth).max() <= np.abs(expected - truth).max()
    ours, true = (np.isclose(y, expected, case.rtol, case.atol) for y in (actual, truth))
    assert np.array_equal(ours, true)


@pytest.mark.parametrize("where", ["CpuRef", pytest.param("GpuAcc", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("name", "tolerance"), [("FLOAT16", 4e-3), ("BFLOAT16", 3e-2), ("DOUBLE", 1e-5)]
)
def test_each_operator_in_each_float_type(cases, name, tolerance, where):
    """Against CpuRef on the same numbers in float32, which the cases themselves check."""
    seen = {"BitCast"}  # Its two types must be of one size.
    for case in cases.values():
        kind = case.model.graph.node[0].op_type
        if kind in seen or case.name.removeprefix("test_") in REFUSED_CASES:
            continue
        if not ((other := retyped(case, name)) and (single := retyped(case, "FLOAT"))):
            continue
        seen.add(kind)
        same = [x.astype(y.dtype) for x, y in zip(other[1], single[1], strict=True)]
        expected = load(single[0].SerializeToString(), "CpuRef").run(same)
        for key, actual in load(other[0].SerializeToString(), where).run(other[1]).items():
            with np.errstate(over="ignore"):
                wanted = expected[key].astype(actual.dtype).astype(np.float64)
            slack = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(
                actual.astype(np.float64), wanted, 0, slack, err_msg=case.name
            )
    assert len(seen) > 100
